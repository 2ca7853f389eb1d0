//! Slow and silent clients, and what they cost the runners beside them.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use hyper::StatusCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Bench;
use super::crowd::encode;
use crate::gitlab::{GitLab, Tag};
use crate::measure::{self, Usage, millis};
use crate::net::{Client, full};
use crate::process::{Pod, require_descriptors};
use crate::report::{Readings, number, percentile};
use crate::rig::{Backend, Proxy};
use crate::wait;
use crate::{Token, runner_tokens};

const SLOW_CLIENTS: usize = 5_000;
const HONEST_RUNNERS: usize = 600;
/// The honest runners arrive over 12 s, which spans Paddock's timeouts for slow clients.
const HONEST_GAP: Duration = Duration::from_millis(20);
const HONEST_TIMEOUT: Duration = Duration::from_secs(5);
const PARKED_FOR: Duration = Duration::from_millis(100);
const DRIP: Duration = Duration::from_secs(1);

struct Siege {
    name: &'static str,
    slow_clients: usize,
    connection_limit: Option<usize>,
}

pub async fn beside_runners(bench: &Bench) -> Result<Readings> {
    let (slow, honest) = (bench.scaled(SLOW_CLIENTS), bench.scaled(HONEST_RUNNERS));
    require_descriptors(slow + honest, 1)?;
    let title = format!(
        "{} honest runners beside {} slow or silent clients",
        number(honest as f64),
        number(slow as f64)
    );
    let mut readings = Readings::new(title, "Slow clients");
    let siege = |name, slow_clients, connection_limit| Siege {
        name,
        slow_clients,
        connection_limit,
    };
    for siege in [
        siege("None", 0, None),
        siege("Within the connection limit", slow, None),
        siege("Twice the connection limit", slow, Some(slow.div_ceil(2))),
    ] {
        readings.record(siege.name, &siege.run(bench, honest).await?);
    }
    Ok(readings)
}

impl Siege {
    async fn run(&self, bench: &Bench, honest: usize) -> Result<Vec<(&'static str, f64)>> {
        let backend = Backend::start(Default::default()).await?;
        let gitlab = &backend.gitlab;
        gitlab.register(runner_tokens(honest), Tag::default());
        let limit = self
            .connection_limit
            .map(|limit| format!("limits.connections = {limit}"));
        let config = format!("threads = 1\n{}", limit.unwrap_or_default());
        let paddock = Pod::launch(&bench.paddock).args(["--on-wake=release"]);
        let paddock = Proxy::Paddock(paddock.config(config));
        let pod = bench.cpus.on_one(backend.start_pod(&paddock)).await?;
        let addr = pod.addr();

        let poll = encode(&measure::poll(addr, &Token::from("slow"), None)?)?;
        // Silent, stuck in the headers, and stuck in the body.
        let openings = [None, Some(30), Some(poll.len() - 500)];
        let _slow: JoinSet<_> = (openings.into_iter().cycle().take(self.slow_clients))
            .map(|opening| dawdle(addr, poll.clone(), opening))
            .collect();
        let expected = self.connection_limit.unwrap_or(self.slow_clients) as f64;
        wait::until("the slow clients to connect", async || {
            let metrics = pod.metrics().await;
            metrics.is_ok_and(|metrics| metrics.sum("paddock_connections", &[]) >= expected)
        })
        .await?;

        let visits = runner_tokens(honest).zip(0..).map(async |(token, turn)| {
            sleep(HONEST_GAP * turn).await;
            visit(addr, gitlab, token).await.map(millis).ok()
        });
        let times: Vec<_> = join_all(visits).await.into_iter().flatten().collect();
        let mut figures = vec![("Runners served", times.len() as f64)];
        for (figure, percent) in [("First poll p50, ms", 50.0), ("First poll p99, ms", 99.0)] {
            figures.extend(percentile(&times, percent).map(|time| (figure, time)));
        }
        figures.push((
            "Peak resident MiB",
            Usage::of(pod.process()).peak_resident_mib()?,
        ));
        Ok(figures)
    }
}

/// Sends the first `opening` bytes of a poll and then one a second. Comes back when thrown out.
async fn dawdle(addr: SocketAddr, poll: Vec<u8>, opening: Option<usize>) {
    let stay = async || {
        let mut stream = TcpStream::connect(addr).await?;
        stream.set_zero_linger()?;
        let Some(opening) = opening else {
            return stream.read_u8().await.map(drop);
        };
        stream.write_all(&poll[..opening]).await?;
        for byte in &poll[opening..] {
            if timeout(DRIP, stream.read_u8()).await.is_ok() {
                break;
            }
            stream.write_u8(*byte).await?;
        }
        Ok(())
    };
    loop {
        sleep(DRIP.mul_f64(fastrand::f64())).await;
        let _thrown_out = stay().await;
    }
}

/// A new runner gets GitLab's answer, parks, and is woken. Returns how long the first part took.
async fn visit(addr: SocketAddr, gitlab: &GitLab, token: Token) -> Result<Duration> {
    let mut client = Client::new(addr.into(), HONEST_TIMEOUT);
    let started = Instant::now();
    let first = client
        .send(measure::poll(addr, &token, None)?.map(full))
        .await?;
    let took = started.elapsed();
    let value = measure::last_update(&first).context("the poll did not reach GitLab")?;

    let second = client.send(measure::poll(addr, &token, Some(&value))?.map(full));
    let tick = async {
        sleep(PARKED_FOR).await;
        gitlab.tick(&[token]).await
    };
    let timed = async { (second.await, started.elapsed()) };
    let ((second, answered), ticked) = tokio::join!(timed, tick);
    ticked?;
    ensure!(second?.status() == StatusCode::NO_CONTENT && answered >= took + PARKED_FOR);
    Ok(took)
}
