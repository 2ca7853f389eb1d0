//! `paddock-bench compare`: Paddock and its peers on the same work, in one run.

mod bare;
mod budget;
mod certificate;
mod cpus;
mod crowd;
mod holder;
mod multitude;
mod origin;
mod parking;
mod peers;
mod slow_clients;
mod slow_transfers;
mod streams;
mod throughput;
mod wrk;

pub use bare::BareLoop;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use clap::builder::RangedU64ValueParser;

use crate::measure::Setup;
use crate::process::{Program, raise_descriptor_limit};
use crate::report::Readings;
use cpus::Cpus;

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Take only these measures
    #[arg(long, value_name = "MEASURE", value_delimiter = ',')]
    only: Vec<Measure>,
    /// Multiply every count of polls and clients by this
    #[arg(long, default_value_t = 1.0, value_name = "FACTOR")]
    scale: f64,
    /// How many times to take each reading
    #[arg(long, default_value_t = 3, value_parser = RangedU64ValueParser::<usize>::from(1..=100))]
    rounds: usize,
    /// How long each run of wrk lasts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
    /// Leave out the peers, for a quick look at a change
    #[arg(long, conflicts_with = "workhorse_bin")]
    paddock_only: bool,
    /// Also measure this gitlab-workhorse
    #[arg(long, value_name = "PATH")]
    workhorse_bin: Option<PathBuf>,
    #[command(flatten)]
    setup: Setup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Measure {
    /// Memory for each of 15,000 parked polls
    Memory,
    /// The same over TLS
    TlsMemory,
    /// CPU to park and release a poll
    ParkCpu,
    /// From a notification to the runner's answer
    Wake,
    /// From SIGTERM to the last 204, against a bare loop
    Drain,
    /// Small proxied requests per CPU second
    Small,
    /// Bytes of large bodies per CPU second
    Large,
    /// Memory, stalls, wake-ups and a drain with 100,000 and 1,000,000 polls over HTTP/2
    Http2,
    /// A stampede and a drain of 100,000 polls, on one thread and on two
    Threads,
    /// Honest polls beside 5,000 slow or silent clients
    SlowClients,
    /// Memory under 1,000 slow downloads or uploads, and afterwards
    SlowTransfers,
    /// Loads that do not fit in a cgroup of 512 MiB, which it must be allowed to make
    Budget,
}

impl Measure {
    async fn take(self, bench: &Bench) -> Result<Readings> {
        match self {
            Self::Memory => parking::memory(bench).await,
            Self::TlsMemory => parking::tls_memory(bench).await,
            Self::ParkCpu => parking::cpu(bench).await,
            Self::Wake => parking::wake(bench).await,
            Self::Drain => parking::drain(bench).await,
            Self::Small => throughput::small(bench).await,
            Self::Large => throughput::large(bench).await,
            Self::Http2 => multitude::http2(bench).await,
            Self::Threads => multitude::threads(bench).await,
            Self::SlowClients => slow_clients::beside_runners(bench).await,
            Self::SlowTransfers => slow_transfers::memory(bench).await,
            Self::Budget => budget::memory(bench).await,
        }
    }
}

/// What every measure is given.
struct Bench {
    args: Args,
    paddock: PathBuf,
    cpus: Cpus,
}

impl Bench {
    fn scaled(&self, count: usize) -> usize {
        (count as f64 * self.args.scale).ceil() as usize
    }

    /// `paddock`, followed by `peers` unless they were declined.
    fn lineup<T>(&self, paddock: T, peers: impl IntoIterator<Item = T>) -> Vec<T> {
        let peers = peers.into_iter().filter(|_| !self.args.paddock_only);
        [paddock].into_iter().chain(peers).collect()
    }
}

/// Prints a Markdown table for each measure as soon as it is taken.
pub async fn run(args: Args) -> Result<ExitCode> {
    ensure!(
        args.scale > 0.0 && args.scale <= 100.0,
        "--scale must be above 0 and at most 100"
    );
    raise_descriptor_limit()?;
    let system: &[_] = if args.paddock_only {
        &[Program::REDIS]
    } else {
        &[Program::REDIS, Program::HAPROXY, Program::NGINX]
    };
    let workhorse = args.workhorse_bin.as_deref();
    let mut tables = args
        .setup
        .begin("Paddock beside its peers", system, workhorse.as_slice())?;

    let bench = Bench {
        paddock: args.setup.paddock()?,
        cpus: Cpus::divide()?,
        args,
    };
    let measures = match bench.args.only.as_slice() {
        [] => Measure::value_variants(),
        chosen => chosen,
    };
    for measure in measures {
        let readings = measure.take(&bench).await;
        tables.add(readings.with_context(|| format!("cannot measure {measure:?}"))?);
    }
    tables.finish()
}
