//! Paddock before a real Puma, and the simulated Puma held to the same account as the real one.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use paddock_bench::fleet::{self, Fleet};
use paddock_bench::gitlab::{self, Endpoint, GitLab, JobState, PumaOptions, Store, Tag};
use paddock_bench::net::{self, Port};
use paddock_bench::process::{Pod, Puma, Redis, Signal, paddock_binary};
use paddock_bench::report::Ledger;
use paddock_bench::runner_tokens;
use paddock_bench::wait::{PATIENCE, until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

const THREADS: usize = 2;

struct Site {
    addr: SocketAddr,
    gitlab: GitLab,
    redis: Redis,
    _real: Option<Puma>,
    _simulated: Option<Endpoint>,
}

impl Site {
    async fn start(real: bool) -> Result<Self> {
        let redis = Redis::start().await?;
        let gitlab = GitLab::new(Store::redis(&redis.url())?, gitlab::Options::default());
        let port = Port::reserve()?;
        let options = PumaOptions {
            threads: THREADS,
            ..Default::default()
        };
        let (real, simulated) = match real {
            true => (Some(Puma::start(&gitlab, THREADS).await?), None),
            false => (
                None,
                Some(gitlab.listen_with(&port.addr().into(), options)?),
            ),
        };
        Ok(Self {
            addr: real.as_ref().map_or(port.addr(), Puma::addr),
            gitlab,
            redis,
            _real: real,
            _simulated: simulated,
        })
    }

    async fn ask(&self, path: &str) -> Result<TcpStream> {
        let mut stream = TcpStream::connect(self.addr).await?;
        let request = format!("GET {path} HTTP/1.1\r\nHost: gitlab.test\r\n\r\n");
        stream.write_all(request.as_bytes()).await?;
        Ok(stream)
    }

    /// Returns once every thread is at work on a page of `millis`.
    async fn occupy(&self, millis: u64) -> Result<Vec<TcpStream>> {
        let path = format!("/-/sim/page/{millis}");
        let pages = try_join_all((0..THREADS).map(|_| self.ask(&path))).await?;
        let are_busy = async || self.gitlab.stats().other_requests == THREADS as u64;
        until("the threads to be busy", are_busy).await?;
        Ok(pages)
    }
}

async fn a_connection_carries_one_request(site: Site) -> Result<()> {
    let (mut stream, mut answer) = (site.ask("/api/v4/version").await?, String::new());
    timeout(PATIENCE, stream.read_to_string(&mut answer)).await??;
    let answer = answer.to_lowercase();
    assert!(answer.starts_with("http/1.1 200"), "{answer}");
    assert!(answer.contains("connection: close\r\n"), "{answer}");
    Ok(())
}

async fn a_request_waits_for_a_thread_and_x_runtime_leaves_that_out(site: Site) -> Result<()> {
    let started = Instant::now();
    let _pages = site.occupy(2_000).await?;
    let answer = net::get(site.addr, "/-/sim/page/20").await?;
    assert!(started.elapsed() >= Duration::from_secs(2));
    let runtime: f64 = answer.headers()["x-runtime"].to_str()?.parse()?;
    assert!((0.02..1.0).contains(&runtime), "{runtime}");
    Ok(())
}

async fn a_queued_request_whose_client_has_left_is_skipped(site: Site) -> Result<()> {
    let _pages = site.occupy(1_000).await?;
    for _ in 0..THREADS * 2 {
        drop(site.ask("/api/v4/version").await?);
    }
    assert_eq!(net::get(site.addr, "/api/v4/version").await?.status(), 200);
    assert_eq!(site.gitlab.stats().other_requests, THREADS as u64 + 1);
    Ok(())
}

macro_rules! on_both {
    ($($behaviour:ident),*) => {$(
        mod $behaviour {
            #[tokio::test]
            async fn real() -> anyhow::Result<()> {
                super::$behaviour(super::Site::start(true).await?).await
            }

            #[tokio::test]
            async fn simulated() -> anyhow::Result<()> {
                super::$behaviour(super::Site::start(false).await?).await
            }
        }
    )*};
}

on_both!(
    a_connection_carries_one_request,
    a_request_waits_for_a_thread_and_x_runtime_leaves_that_out,
    a_queued_request_whose_client_has_left_is_skipped
);

#[tokio::test]
async fn before_a_real_puma_polls_park_wake_take_jobs_and_drain() -> Result<()> {
    const RUNNERS: u64 = 10;
    for mode in ["release", "recall"] {
        let site = Site::start(true).await?;
        let (gitlab, tokens) = (&site.gitlab, || runner_tokens(RUNNERS as usize));
        gitlab.register(tokens(), Tag::default());
        let pod = Pod::launch(paddock_binary()?)
            .args(["--upstream", &format!("http://{}", site.addr)])
            .args(["--redis", &site.redis.url()])
            .args(["--on-wake", mode, "--drain-delay", "1s"]);
        let pod = pod.start().await?;
        let options = fleet::Options {
            check_interval: Duration::from_millis(100),
            job_duration: Duration::ZERO,
        };
        let fleet = Fleet::start(pod.addr().into(), tokens(), options);
        pod.wait_for_parked(RUNNERS).await?;

        for _ in 0..5 {
            gitlab.queue_job(Tag::default()).await;
        }
        let are_done = async || {
            gitlab
                .jobs()
                .iter()
                .all(|job| job.state == JobState::Success)
        };
        until("every job to succeed", are_done).await?;
        let ledger = Ledger::of(&gitlab.jobs(), &fleet.receipts());
        assert_eq!((ledger.received, ledger.duplicated), (5, 0), "{mode}");

        pod.wait_for_parked(RUNNERS).await?;
        let before = fleet.tally().polls;
        assert_eq!(before.failed(), 0, "{mode}: {before}");
        pod.process().signal(Signal::TERM);
        assert!(timeout(PATIENCE, pod.process().exited()).await??.success());
        // No balancer takes the pod away, so later polls find its port closed.
        let drained = fleet.tally().polls.since(&before);
        assert!(drained.status(204) >= RUNNERS, "{mode}: {drained}");
        assert_eq!(
            drained.statuses_in(..),
            drained.status(204),
            "{mode}: {drained}"
        );
    }
    Ok(())
}
