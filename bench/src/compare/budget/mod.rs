//! Whether a pod that is told nothing of its memory stays inside a real cap, and loses nothing.

mod cgroup;
mod loads;

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, ensure};
use hyper::StatusCode;
use tokio::net::TcpSocket;
use tokio::select;
use tokio::time::sleep;

use super::Bench;
use super::crowd::Crowd;
use crate::gitlab::Tag;
use crate::measure;
use crate::metrics::Metrics;
use crate::process::{Pod, require_descriptors};
use crate::report::{Readings, interleave, number};
use crate::rig::Backend;
use crate::{Token, runner_tokens, wait};
use cgroup::{Cgroup, Held};
use loads::{Load, Target};

const CAP_MIB: usize = 512;
const LEAST_CAP_MIB: usize = 64;
/// Polls that are parked before the load begins, and woken while it lasts.
const BYSTANDERS: usize = 200;
const SAMPLE: Duration = Duration::from_millis(5);
/// No count and no timeout relieves the pod: only the budget does.
const CONFIG: &str = "poll.duration = '10m'\ngate.wait = '10m'\nlimits.parked_polls = 10000000\n\
    timeouts = { header = '10m', poll_body = '10m' }\nredis.timeout = '20s'";

#[derive(Default)]
struct Outcome {
    peak: Held,
    charged: f64,
    parked: u64,
    refusals: f64,
    /// Bystanders that did not get their 204 at the tick, and what the load itself lost.
    lost: usize,
    was_killed: bool,
}

pub async fn memory(bench: &Bench) -> Result<Readings> {
    let cap_mib = bench.scaled(CAP_MIB).max(LEAST_CAP_MIB);
    let cap = (cap_mib as u64) << 20;
    let mut readings = Readings::new(format!("A pod capped at {cap_mib} MiB"), "Load");
    let mut failures = 0;
    for &load in interleave(&Load::ALL, bench.args.rounds) {
        let count = bench.scaled(load.count());
        let outcome = try_load(bench, load, count, cap).await?;
        let mib = |bytes| bytes / f64::from(1 << 20);
        let figures = [
            ("Peak MiB", mib(outcome.peak.total as f64)),
            ("Socket buffers", mib(outcome.peak.socket_buffers as f64)),
            ("Charged MiB", mib(outcome.charged)),
            ("Parked", outcome.parked as f64),
            ("Refusals", outcome.refusals),
            ("Lost", outcome.lost as f64),
            ("Killed", outcome.was_killed.into()),
        ];
        readings.record(format!("{} {load}", number(count as f64)), &figures);
        failures += usize::from(outcome.was_killed || outcome.lost > 0 || outcome.peak.total > cap);
    }
    ensure!(
        failures == 0,
        "the cap was passed, or something was lost:\n\n{}",
        readings.table()
    );
    Ok(readings)
}

async fn try_load(bench: &Bench, load: Load, count: usize, cap: u64) -> Result<Outcome> {
    require_descriptors(bench.scaled(BYSTANDERS) + load.descriptors(count), 1)?;
    let cgroup = Cgroup::capped_at(cap)?;
    let backend = Backend::start(Default::default()).await?;
    let origin = TcpSocket::new_v4()?;
    origin.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let origin = origin.listen(4096)?;
    let pod = Pod::launch(&bench.paddock)
        .in_cgroup(cgroup.members())
        .args([
            format!("--upstream=http://{}", origin.local_addr()?),
            format!("--jobs-upstream={}", backend.endpoints[0].url()),
            format!("--redis={}", backend.redis.url()),
            "--on-wake=release".to_owned(),
        ])
        .config(CONFIG);
    let pod = pod.start().await?;
    // A pod is ready before it has Redis, and parks nothing until then.
    let is_up = |metrics: Metrics| metrics.sum("paddock_redis_up", &[]) > 0.0;
    wait::until("Redis", async || pod.metrics().await.is_ok_and(is_up)).await?;
    let limit = pod.metrics().await?.sum("paddock_memory_limit_bytes", &[]);
    ensure!(
        limit == cap as f64,
        "the pod takes its limit for {limit} bytes, and its cgroup's is {cap}"
    );

    let (mut outcome, mut peak) = (Outcome::default(), Held::default());
    let target = Target {
        pod: &pod,
        backend: &backend,
        origin,
    };
    let ended = select! {
        Err(error) = follow_peak(&cgroup, &mut peak) => return Err(error),
        ended = beside_parked_polls(bench, load, count, target, &mut outcome) => ended,
        status = pod.process().exited() => status.map(drop),
    };
    // Its clients may hear of its death before its parent does.
    if ended.is_err() || outcome.lost > 0 {
        sleep(Duration::from_secs(2)).await;
    }
    outcome.was_killed = pod.process().exit_status().is_some();
    if outcome.was_killed {
        outcome.lost = outcome.lost.max(bench.scaled(BYSTANDERS));
    } else {
        ended?;
    }
    Ok(Outcome { peak, ..outcome })
}

/// The kernel's own high-water mark would count the log's cached pages, and in version 1 no socket.
async fn follow_peak(cgroup: &Cgroup, peak: &mut Held) -> Result<Infallible> {
    loop {
        *peak = std::cmp::max_by_key(*peak, cgroup.held()?, |held| held.total);
        sleep(SAMPLE).await;
    }
}

async fn beside_parked_polls(
    bench: &Bench,
    load: Load,
    count: usize,
    target: Target<'_>,
    outcome: &mut Outcome,
) -> Result<()> {
    let Target { pod, backend, .. } = target;
    let mut tokens: Vec<Token> = runner_tokens(count + bench.scaled(BYSTANDERS)).collect();
    backend.gitlab.register(tokens.clone(), Tag::default());
    let bystanders = tokens.split_off(count);
    let values = backend.last_updates(&bystanders).await;
    let poll = |(token, value): (_, &String)| measure::poll(pod.addr(), token, Some(value));
    let polls: Result<Vec<_>> = bystanders.iter().zip(&values).map(poll).collect();
    let mut crowd = Crowd::new(pod.addr(), None);
    crowd.send(&polls?).await?;
    pod.wait_for_parked(bystanders.len() as u64).await?;

    let applied = load.apply(target, tokens).await?;
    sleep(Duration::from_secs(bench.args.seconds) * 3).await;
    let metrics = pod.metrics().await?;
    outcome.charged = metrics.sum("paddock_memory_used_bytes", &[]);
    outcome.parked = metrics.parked();
    outcome.refusals = metrics.sum("paddock_refusals_total", &[]);

    while crowd.still_open().is_err() {}
    let waiting = crowd.still_open()?;
    backend.gitlab.tick(&bystanders).await?;
    outcome.lost = bystanders.len();
    for _ in 0..waiting {
        match crowd.answered(1, &[StatusCode::NO_CONTENT]).await {
            Ok(_) => outcome.lost -= 1,
            Err(error) => {
                eprintln!("{load}: of the polls beside it, {error:#}");
                break;
            }
        }
    }
    outcome.lost += applied.finish(backend).await?;
    Ok(())
}
