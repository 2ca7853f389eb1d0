//! What it costs to pass requests and bodies through.
//!
//! Rates are per CPU second of the proxy, which holds even when the load cannot keep it busy.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;

use super::Bench;
use super::origin::Origin;
use super::peers::{self, Server, Tuning};
use super::wrk::{Load, Summary};
use crate::measure::{UNTIL_WOKEN, Usage};
use crate::net::Port;
use crate::process::{Pod, Redis};
use crate::report::{Readings, interleave};

const MIB: u64 = 1 << 20;
const LARGE_BODY: u64 = 64 * MIB;

#[derive(Clone, Debug)]
enum Kind {
    Paddock,
    Haproxy,
    HaproxySplicing,
    Nginx,
    Workhorse(PathBuf),
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Paddock => "Paddock",
            Self::Haproxy => "HAProxy",
            Self::HaproxySplicing => "HAProxy with splice",
            Self::Nginx => "nginx",
            Self::Workhorse(_) => "Workhorse, access log on",
        })
    }
}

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
            Kind::Paddock => {
                let paddock = Pod::launch(&bench.paddock)
                    .args([
                        "--upstream",
                        &format!("http://{origin}"),
                        "--access-log",
                        "off",
                    ])
                    .config("threads = 1");
                Self::Paddock(paddock.start().await?)
            }
            Kind::Haproxy => Self::Peer(peers::haproxy(origin, tuning, false).await?),
            Kind::HaproxySplicing => Self::Peer(peers::haproxy(origin, tuning, true).await?),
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
    let kinds = bench.lineup(
        Kind::Paddock,
        [Kind::Haproxy, Kind::Nginx].into_iter().chain(workhorse),
    );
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
    let kinds = bench.lineup(
        Kind::Paddock,
        [Kind::Haproxy, Kind::HaproxySplicing, Kind::Nginx],
    );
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
