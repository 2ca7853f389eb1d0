//! More polls than a process has descriptors, and so over HTTP/2.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::Bench;
use super::holder::{BETWEEN_WAKE_UPS, Holder, Kind, Protocol};
use super::parking::{KIB_PER_POLL, WAKE_UPS, wake_up_figures};
use super::streams::{Pinger, Streams};
use crate::measure::{Http2, micros, millis};
use crate::process::{Pod, Signal};
use crate::report::{Readings, interleave, number};
use crate::wait;

/// The default of `limits.parked_polls`.
const POLLS: usize = 100_000;
/// Between two connections. A million runners that poll every 50 s come at this pace.
const PACE: Duration = Duration::from_millis(50);
/// Arrivals wait rather than pile up in front of a Redis that cannot keep pace.
const MOST_UNPARKED: usize = 20 * Http2::STREAMS;

struct Multitude {
    streams: Streams,
    holder: Holder,
}

pub async fn http2(bench: &Bench) -> Result<Readings> {
    let mut readings = Readings::new("Paddock over HTTP/2", "Polls");
    // At least one poll to wake and one to drain.
    let counts = [POLLS, 10 * POLLS].map(|polls| bench.scaled(polls).max(2));
    for &polls in interleave(&counts, bench.args.rounds) {
        let mut multitude = Multitude::start(bench, &Kind::Paddock, polls).await?;
        let (empty, uncharged) = multitude.memory().await?;
        let idle = multitude.holder.usage.cpu()?;
        let pinger = Pinger::start(multitude.pod()?.addr());
        let repeats = multitude.park().await?;
        let stall = pinger.longest_wait()?;
        let parking = multitude.holder.usage.cpu_since(idle)?;
        let (full, charged) = multitude.memory().await?;
        let delays = multitude.wake_singly(WAKE_UPS.min(polls / 2)).await?;
        let [first, last] = multitude.drain(polls - delays.len()).await?;

        let [p50, _] = wake_up_figures(&delays)?;
        let figures = [
            (KIB_PER_POLL, (full - empty) / polls as f64),
            ("Charged ÷ taken", (charged - uncharged) / (full - empty)),
            ("CPU to park one, µs", micros(parking) / polls as f64),
            ("Longest stall, ms", millis(stall)),
            ("Sent again to park", repeats as f64),
            p50,
            ("First 204 of a drain, ms", millis(first)),
            ("Last 204, ms", millis(last)),
        ];
        readings.record(number(polls as f64), &figures);
    }
    Ok(readings)
}

/// Here Paddock may use every CPU, and so competes with Redis and the load.
pub async fn threads(bench: &Bench) -> Result<Readings> {
    let polls = bench.scaled(POLLS);
    let title = format!("A stampede and a drain of {} polls", number(polls as f64));
    let mut readings = Readings::new(title, "Holder").with_ratios();
    let kinds = [1, 2].map(|threads| Kind::PaddockUnpinned { threads });
    for kind in interleave(&kinds, bench.args.rounds) {
        let mut multitude = Multitude::start(bench, kind, polls).await?;
        multitude.park().await?;
        let (stampede, cpu) = multitude.wake_all().await?;
        multitude.park().await?;
        let [_, drain] = multitude.drain(polls).await?;
        let figures = [
            (
                "From a tick of all to the last answer, ms",
                millis(stampede),
            ),
            ("CPU for that, ms", millis(cpu)),
            ("From SIGTERM to the last 204, ms", millis(drain)),
        ];
        readings.record(kind, &figures);
    }
    Ok(readings)
}

impl Multitude {
    async fn start(bench: &Bench, kind: &Kind, polls: usize) -> Result<Self> {
        let holder = Holder::start(bench, kind, Protocol::Http2, polls).await?;
        Ok(Self {
            streams: Streams::new(holder.addr()),
            holder,
        })
    }

    fn pod(&self) -> Result<&Pod> {
        self.holder.pod().context("only Paddock is given HTTP/2")
    }

    /// The KiB that are resident, and those that the budget counts.
    async fn memory(&self) -> Result<(f64, f64)> {
        let metrics = self.pod()?.metrics().await?;
        let charged = metrics.sum("paddock_memory_used_bytes", &[]) / 1024.0;
        Ok((self.holder.usage.resident_kib()?, charged))
    }

    /// Parks a poll for every runner, and returns how many had to be sent again.
    async fn park(&mut self) -> Result<usize> {
        let tokens = self.holder.tokens.clone();
        let values = self.holder.backend.last_updates(&tokens).await;
        let (mut polls, mut sent) = (tokens.into_iter().zip(values).peekable(), 0);
        let mut pace = interval(PACE);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while polls.peek().is_some() {
            pace.tick().await;
            let batch: Vec<_> = polls.by_ref().take(Http2::STREAMS).collect();
            sent += batch.len();
            self.streams.send(batch).await?;
            if sent % (MOST_UNPARKED / 2) == 0 {
                self.wait_for_parked(sent - MOST_UNPARKED / 2).await?;
            }
        }
        self.wait_for_parked(sent).await?;
        Ok(self.streams.expect_answers())
    }

    async fn wait_for_parked(&self, least: usize) -> Result<()> {
        let pod = self.pod()?;
        wait::until(&format!("{least} polls to park"), async || {
            let metrics = pod.metrics().await;
            metrics.is_ok_and(|metrics| metrics.parked() >= least as u64)
        })
        .await
    }

    /// Wakes `count` runners one after another, and returns each one's delay in microseconds.
    async fn wake_singly(&mut self, count: usize) -> Result<Vec<f64>> {
        self.holder.usage.settle().await?;
        let mut delays = Vec::new();
        for token in fastrand::choose_multiple(&self.holder.tokens, count) {
            sleep(BETWEEN_WAKE_UPS).await;
            let (gitlab, ticked) = (&self.holder.backend.gitlab, Instant::now());
            gitlab.tick(std::slice::from_ref(token)).await?;
            delays.push(micros(self.streams.answered(1).await?.1 - ticked));
        }
        Ok(delays)
    }

    /// The time from the first tick to the last answer, and the CPU time that Paddock took.
    async fn wake_all(&mut self) -> Result<(Duration, Duration)> {
        let Holder {
            usage,
            backend,
            tokens,
            ..
        } = &self.holder;
        usage.settle().await?;
        let (idle, ticked) = (usage.cpu()?, Instant::now());
        backend.gitlab.tick(tokens).await?;
        let (_, last) = self.streams.answered(tokens.len()).await?;
        usage.settle().await?;
        Ok((last - ticked, usage.cpu_since(idle)?))
    }

    /// The times from SIGTERM to the first and the last 204.
    async fn drain(&mut self, polls: usize) -> Result<[Duration; 2]> {
        self.holder.usage.settle().await?;
        let signalled = Instant::now();
        self.pod()?.process().signal(Signal::TERM);
        let (first, last) = self.streams.answered(polls).await?;
        Ok([first, last].map(|at| at - signalled))
    }
}
