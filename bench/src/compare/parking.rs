//! What it costs to hold polls, wake them and let them go.

use anyhow::{Context, Result};
use hyper::{Request, header};

use super::Bench;
use super::holder::{Holder, Kind, Protocol};
use crate::measure::{micros, millis};
use crate::report::{Readings, interleave, number, percentile};

const POLLS: usize = 15_000;
const HTTP2_POLLS: [usize; 3] = [2_000, 20_000, 200_000];
const WAKE_UPS: usize = 500;
const WAVES: usize = 20;
const WAVES_SHOWN: [usize; 6] = [1, 2, 5, 10, 15, WAVES];

const KIB_PER_POLL: &str = "KiB per poll";

fn holders(bench: &Bench) -> Vec<Kind> {
    let workhorse = bench.args.workhorse_bin.clone().map(Kind::Workhorse);
    bench.lineup(Kind::Paddock, workhorse.into_iter().chain([Kind::Nchan]))
}

fn table(title: &str, polls: usize) -> Readings {
    Readings::new(format!("{title}, {} polls", number(polls as f64)), "Holder").with_ratios()
}

pub async fn memory(bench: &Bench) -> Result<Readings> {
    memory_of(bench, "Memory", &holders(bench), Protocol::Http1, None).await
}

pub async fn tls_memory(bench: &Bench) -> Result<Readings> {
    let kinds = bench.lineup(Kind::Paddock, [Kind::Nchan]);
    memory_of(bench, "Memory over TLS", &kinds, Protocol::Tls, None).await
}

pub async fn recall_memory(bench: &Bench) -> Result<Readings> {
    let kinds = [Kind::PaddockRecalling, Kind::Paddock];
    let title = "Memory in recall mode, beside release";
    memory_of(bench, title, &kinds, Protocol::Http1, None).await
}

/// An upload grows hyper's read buffer, which the connection must not keep when it parks.
pub async fn upload_memory(bench: &Bench) -> Result<Readings> {
    let upload = Request::post("/api/v4/projects/1/uploads")
        .header(header::HOST, "localhost")
        .body(vec![0; 1 << 20].into())?;
    let title = "Memory after an upload of 1 MiB on each connection";
    memory_of(
        bench,
        title,
        &[Kind::Paddock],
        Protocol::Http1,
        Some(upload),
    )
    .await
}

async fn memory_of(
    bench: &Bench,
    title: &str,
    kinds: &[Kind],
    protocol: Protocol,
    first_request: Option<Request<bytes::Bytes>>,
) -> Result<Readings> {
    let polls = bench.scaled(POLLS);
    let mut readings = table(title, polls);
    for kind in interleave(kinds, bench.args.rounds) {
        let mut holder = Holder::start(bench, kind, protocol, polls).await?;
        let empty = holder.usage.resident_kib()?;
        if let Some(request) = &first_request {
            holder.crowd.prepare(polls, request).await?;
        }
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
    Ok(readings)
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

pub async fn http2(bench: &Bench) -> Result<Readings> {
    let mut readings = Readings::new("Paddock over HTTP/2", "Polls");
    // At least one poll to wake and one to drain.
    let counts = HTTP2_POLLS.map(|polls| bench.scaled(polls).max(2));
    for &polls in interleave(&counts, bench.args.rounds) {
        let mut holder = Holder::start(bench, &Kind::Paddock, Protocol::Http2, polls).await?;
        let empty = holder.usage.resident_kib()?;
        holder.park().await?;
        let repeats = holder.crowd.stop_repeating();
        let growth = holder.usage.resident_kib()? - empty;
        let delays = holder.wake_singly(WAKE_UPS.min(polls / 2)).await?;
        let drain = holder.drain().await?;

        let [p50, p99] = wake_up_figures(&delays)?;
        let figures = [
            (KIB_PER_POLL, growth / polls as f64),
            ("Sent again to park", repeats as f64),
            p50,
            p99,
            ("Drain, ms", millis(drain)),
            (
                "Drain, µs per poll",
                micros(drain) / (polls - delays.len()) as f64,
            ),
        ];
        readings.record(number(polls as f64), &figures);
    }
    Ok(readings)
}

pub async fn waves(bench: &Bench) -> Result<Readings> {
    let polls = bench.scaled(POLLS);
    let title = format!(
        "Paddock through waves of {} new connections",
        number(polls as f64)
    );
    let mut readings = Readings::new(title, "Wave");
    let mut holder = Holder::start(bench, &Kind::Paddock, Protocol::Http1, polls).await?;
    for wave in 1..=WAVES {
        holder.park().await?;
        let parked = holder.usage.resident_mib()?;
        holder.release().await?;
        holder.crowd.close_idle();
        holder.usage.settle().await?;
        if WAVES_SHOWN.contains(&wave) {
            let gone = holder.usage.resident_mib()?;
            readings.record(
                wave,
                &[("MiB, parked", parked), ("MiB, just after they left", gone)],
            );
        }
    }
    Ok(readings)
}

fn wake_up_figures(delays: &[f64]) -> Result<[(&'static str, f64); 2]> {
    let at = |percent| percentile(delays, percent).context("no poll was woken");
    Ok([
        ("Wake-up p50, µs", at(50.0)?),
        ("Wake-up p99, µs", at(99.0)?),
    ])
}
