//! What it costs to pass requests and bodies through.
//!
//! Rates are per CPU second of the proxy, which holds even when the load cannot keep it busy.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;

use anyhow::{Result, ensure};
use hyper::client::conn::http1;
use hyper::{Request, header};
use hyper_util::rt::TokioIo;

use super::Bench;
use super::origin::{Origin, discard, zeros};
use super::peers::{self, Server, Tuning};
use super::wrk::{Load, Summary};
use crate::measure::{UNTIL_WOKEN, Usage};
use crate::net::{Port, Target, full};
use crate::process::{Pod, Redis};
use crate::report::{Readings, interleave, number};

const MIB: u64 = 1 << 20;
const LARGE_BODY: u64 = 64 * MIB;
const TRANSFER_MIB: usize = 5 * 1024;

#[derive(Clone, Debug)]
enum Kind {
    Paddock { threads: usize },
    Haproxy { threads: usize },
    HaproxySplicing,
    Nginx,
    Workhorse(PathBuf),
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paddock { threads: 1 } => f.write_str("Paddock"),
            Self::Paddock { threads } => write!(f, "Paddock, {threads} threads"),
            Self::Haproxy { threads: 1 } => f.write_str("HAProxy"),
            Self::Haproxy { threads } => write!(f, "HAProxy, {threads} threads"),
            Self::HaproxySplicing => f.write_str("HAProxy with splice"),
            Self::Nginx => f.write_str("nginx"),
            Self::Workhorse(_) => f.write_str("Workhorse, access log on"),
        }
    }
}

const PADDOCK: Kind = Kind::Paddock { threads: 1 };
const HAPROXY: Kind = Kind::Haproxy { threads: 1 };

enum Proxy {
    Paddock(Pod),
    Peer(Server),
    Workhorse { pod: Pod, _redis: Redis },
}

struct Run {
    wrk: Summary,
    cpu_seconds: f64,
}

impl Proxy {
    async fn start(bench: &Bench, kind: &Kind, tuning: Tuning, origin: SocketAddr) -> Result<Self> {
        Ok(match *kind {
            Kind::Paddock { threads } => {
                let paddock = Pod::launch(&bench.paddock)
                    .args([
                        "--upstream",
                        &format!("http://{origin}"),
                        "--access-log",
                        "off",
                    ])
                    .config(format!("threads = {threads}"));
                Self::Paddock(paddock.start().await?)
            }
            Kind::Haproxy { threads } => {
                Self::Peer(peers::haproxy(origin, tuning, threads, false).await?)
            }
            Kind::HaproxySplicing => Self::Peer(peers::haproxy(origin, tuning, 1, true).await?),
            Kind::Nginx => Self::Peer(peers::nginx(origin, tuning).await?),
            Kind::Workhorse(ref binary) => {
                let (port, redis, origin) =
                    (Port::reserve()?, Redis::start().await?, origin.into());
                let pod =
                    Pod::workhorse(binary, port.addr(), &origin, redis.addr(), UNTIL_WOKEN).await?;
                Self::Workhorse { pod, _redis: redis }
            }
        })
    }

    fn addr(&self) -> SocketAddr {
        match self {
            Self::Paddock(pod) | Self::Workhorse { pod, .. } => pod.addr(),
            Self::Peer(server) => server.addr(),
        }
    }

    fn usage(&self) -> Usage {
        Usage::of(match self {
            Self::Paddock(pod) | Self::Workhorse { pod, .. } => pod.process(),
            Self::Peer(server) => &server.process,
        })
    }

    async fn run(&self, bench: &Bench, load: &Load) -> Result<Run> {
        let usage = self.usage();
        usage.settle().await?;
        let before = usage.cpu()?;
        let wrk = load.run(self.addr(), bench.args.seconds).await?;
        let cpu_seconds = usage.cpu_since(before)?.as_secs_f64();
        Ok(Run { wrk, cpu_seconds })
    }
}

fn small_requests() -> Load {
    Load {
        path: Origin::PATH.to_owned(),
        connections: 64,
        upload: None,
    }
}

pub async fn small(bench: &Bench) -> Result<Readings> {
    let mut readings = Readings::new("Small requests", "Proxy").with_ratios();
    let workhorse = bench.args.workhorse_bin.clone().map(Kind::Workhorse);
    let kinds = bench.lineup(PADDOCK, [HAPROXY, Kind::Nginx].into_iter().chain(workhorse));
    for kind in interleave(&kinds, bench.args.rounds) {
        let origin = Origin::start().await?;
        let proxy = Proxy::start(bench, kind, Tuning::SmallRequests, origin.addr);
        let run = bench
            .cpus
            .on_one(proxy)
            .await?
            .run(bench, &small_requests())
            .await?;
        let rate = run.wrk.requests as f64 / run.cpu_seconds;
        readings.record(kind, &[("Requests per CPU second", rate)]);
    }
    Ok(readings)
}

pub async fn large(bench: &Bench) -> Result<Readings> {
    let title = format!("Bodies of {} MiB", LARGE_BODY / MIB);
    let mut readings = Readings::new(title, "Proxy").with_ratios();
    let download = Load {
        path: Origin::download_path(LARGE_BODY),
        connections: 4,
        upload: None,
    };
    let upload = Load {
        path: Origin::PATH.to_owned(),
        upload: Some(LARGE_BODY),
        ..download
    };
    let kinds = bench.lineup(PADDOCK, [HAPROXY, Kind::HaproxySplicing, Kind::Nginx]);
    for kind in interleave(&kinds, bench.args.rounds) {
        let origin = Origin::start().await?;
        let proxy = Proxy::start(bench, kind, Tuning::LargeBodies, origin.addr);
        let proxy = bench.cpus.on_one(proxy).await?;
        let down = proxy.run(bench, &download).await?;
        let up = proxy.run(bench, &upload).await?;
        let rate = |bytes: u64, run: &Run| bytes as f64 / MIB as f64 / run.cpu_seconds;
        let figures = [
            (
                "Download, MiB per CPU second",
                rate(down.wrk.bytes_read, &down),
            ),
            ("Upload, MiB per CPU second", rate(origin.received(), &up)),
        ];
        readings.record(kind, &figures);
    }
    Ok(readings)
}

/// Here the proxy may use every CPU, and so competes with the load.
pub async fn threads(bench: &Bench) -> Result<Readings> {
    let mut readings = Readings::new("Small requests with a second thread", "Proxy");
    let mut kinds = bench.lineup(PADDOCK, [HAPROXY, Kind::Haproxy { threads: 2 }]);
    kinds.insert(1, Kind::Paddock { threads: 2 });
    for kind in interleave(&kinds, bench.args.rounds) {
        let origin = Origin::start().await?;
        let proxy = Proxy::start(bench, kind, Tuning::SmallRequests, origin.addr);
        let run = bench
            .cpus
            .on_all(proxy)
            .await?
            .run(bench, &small_requests())
            .await?;
        let seconds = run.wrk.micros as f64 / 1e6;
        let figures = [
            ("Requests per second", run.wrk.requests as f64 / seconds),
            ("CPUs that the proxy used", run.cpu_seconds / seconds),
        ];
        readings.record(kind, &figures);
    }
    Ok(readings)
}

pub async fn transfer(bench: &Bench) -> Result<Readings> {
    let mut readings = Readings::new("Paddock passing one large body each way", "MiB each way");
    let origin = Origin::start().await?;
    let proxy = Proxy::start(bench, &PADDOCK, Tuning::LargeBodies, origin.addr);
    let proxy = bench.cpus.on_one(proxy).await?;
    let stream = TokioIo::new(Target::from(proxy.addr()).connect().await?);
    let (mut sender, connection) = http1::handshake(stream).await?;
    tokio::spawn(connection);

    for mib in [TRANSFER_MIB / 80, TRANSFER_MIB].map(|mib| bench.scaled(mib) as u64) {
        let bytes = mib * MIB;
        let (uploaded_before, downloaded) = (origin.received(), AtomicU64::new(0));
        let download = Request::get(Origin::download_path(bytes));
        for (head, body) in [
            (Request::post(Origin::PATH), zeros(bytes)),
            (download, full("")),
        ] {
            sender.ready().await?;
            let request = head.header(header::HOST, "localhost").body(body)?;
            let response = sender.send_request(request).await?;
            ensure!(
                response.status().is_success(),
                "a transfer got {}",
                response.status()
            );
            downloaded.store(0, std::sync::atomic::Ordering::Relaxed);
            discard(response.into_body(), &downloaded).await?;
        }
        let moved = [origin.received() - uploaded_before, downloaded.into_inner()];
        ensure!(
            moved == [bytes; 2],
            "of {bytes} bytes each way, {moved:?} arrived"
        );
        let peak = proxy.usage().peak_resident_mib()?;
        readings.record(number(mib as f64), &[("Peak resident MiB", peak)]);
    }
    Ok(readings)
}
