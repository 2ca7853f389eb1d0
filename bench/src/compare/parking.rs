//! What it costs to hold polls, wake them and let them go.

use std::time::Instant;

use anyhow::{Context, Result};
use futures_util::StreamExt;
use tokio::time::{sleep, timeout};

use super::Bench;
use super::holder::{BETWEEN_WAKE_UPS, Holder, Kind, Protocol};
use crate::Token;
use crate::measure::{micros, millis};
use crate::report::{Readings, interleave, number, percentile};
use crate::rig::Backend;
use crate::wait::PATIENCE;

const POLLS: usize = 15_000;
pub const WAKE_UPS: usize = 500;

pub const KIB_PER_POLL: &str = "KiB per poll";

fn holders(bench: &Bench) -> Vec<Kind> {
    let workhorse = bench.args.workhorse_bin.clone().map(Kind::Workhorse);
    bench.lineup(Kind::Paddock, workhorse.into_iter().chain([Kind::Nchan]))
}

fn table(title: &str, polls: usize) -> Readings {
    Readings::new(format!("{title}, {} polls", number(polls as f64)), "Holder").with_ratios()
}

pub async fn memory(bench: &Bench) -> Result<Readings> {
    memory_of(bench, "Memory", &holders(bench), Protocol::Http1).await
}

pub async fn tls_memory(bench: &Bench) -> Result<Readings> {
    let kinds = bench.lineup(Kind::Paddock, [Kind::Nchan]);
    memory_of(bench, "Memory over TLS", &kinds, Protocol::Tls).await
}

async fn memory_of(
    bench: &Bench,
    title: &str,
    kinds: &[Kind],
    protocol: Protocol,
) -> Result<Readings> {
    let polls = bench.scaled(POLLS);
    let mut readings = table(title, polls);
    for kind in interleave(kinds, bench.args.rounds) {
        let mut holder = Holder::start(bench, kind, protocol, polls).await?;
        let empty = holder.usage.resident_kib()?;
        holder.park().await?;
        let growth = holder.usage.resident_kib()? - empty;
        holder.release().await?;
        readings.record(kind, &[(KIB_PER_POLL, growth / polls as f64)]);
    }
    Ok(readings)
}

pub async fn cpu(bench: &Bench) -> Result<Readings> {
    let polls = bench.scaled(POLLS);
    let mut readings = table("CPU to park and release", polls);
    for kind in interleave(&holders(bench), bench.args.rounds) {
        let mut holder = Holder::start(bench, kind, Protocol::Http1, polls).await?;
        for figure in ["µs, first poll of a connection", "µs, next poll"] {
            let spent = holder.park().await? + holder.release().await?;
            readings.record(kind, &[(figure, micros(spent) / polls as f64)]);
        }
    }
    Ok(readings)
}

pub async fn wake(bench: &Bench) -> Result<Readings> {
    let polls = bench.scaled(POLLS);
    let mut readings = table("From a tick to the runner's answer", polls);
    for kind in interleave(&holders(bench), bench.args.rounds) {
        let mut holder = Holder::start(bench, kind, Protocol::Http1, polls).await?;
        holder.park().await?;
        readings.record(
            kind,
            &wake_up_figures(&holder.wake_singly(WAKE_UPS).await?)?,
        );
    }
    for _ in 0..bench.args.rounds {
        let delays = through_redis_alone(WAKE_UPS.min(polls)).await?;
        readings.record("Redis alone", &wake_up_figures(&delays)?);
    }
    Ok(readings)
}

/// The part of a wake-up that no proxy can shorten: from a tick to a subscriber in the harness.
async fn through_redis_alone(ticks: usize) -> Result<Vec<f64>> {
    let (backend, token) = (
        Backend::start(Default::default()).await?,
        Token::numbered(0),
    );
    let redis = redis::Client::open(backend.redis.url())?;
    let mut subscriber = redis.get_async_pubsub().await?;
    let channel = format!("workhorse:notifications:{}", token.queue_key());
    subscriber.subscribe(channel).await?;
    let (mut messages, mut delays) = (subscriber.into_on_message(), Vec::new());
    for _ in 0..ticks {
        sleep(BETWEEN_WAKE_UPS).await;
        let ticked = Instant::now();
        backend.gitlab.tick(std::slice::from_ref(&token)).await?;
        let heard = timeout(PATIENCE, messages.next()).await.ok().flatten();
        heard.context("a tick was not published")?;
        delays.push(micros(ticked.elapsed()));
    }
    Ok(delays)
}

pub async fn drain(bench: &Bench) -> Result<Readings> {
    let polls = bench.scaled(POLLS);
    let mut readings = table("From SIGTERM to the last 204", polls);
    let kinds = bench.lineup(Kind::Paddock, [Kind::PaddockUnlogged, Kind::BareLoop]);
    for kind in interleave(&kinds, bench.args.rounds) {
        let mut holder = Holder::start(bench, kind, Protocol::Http1, polls).await?;
        holder.park().await?;
        readings.record(kind, &[("ms", millis(holder.drain().await?))]);
    }
    Ok(readings)
}

pub fn wake_up_figures(delays: &[f64]) -> Result<[(&'static str, f64); 2]> {
    let at = |percent| percentile(delays, percent).context("no poll was woken");
    Ok([
        ("Wake-up p50, µs", at(50.0)?),
        ("Wake-up p99, µs", at(99.0)?),
    ])
}
