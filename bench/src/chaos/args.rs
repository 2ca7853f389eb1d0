//! The command line of `chaos`, and its scaled-down times.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use humantime::parse_duration;

use super::faults::Fault;
use crate::rig::{Mode, Speed};

pub const SPEED: Speed = Speed::times(10);
/// Long enough that faults often fall between a job's assignment and its 201.
pub const SEARCH_TIME: Duration = Duration::from_millis(100);
pub const REPLICA_LAG: Duration = Duration::from_millis(10);
/// GitLab may take 10 s over a hand-back.
pub const RETRY_TIME: Duration = Duration::from_secs(1);
/// From a pod's signal until the balancer stops using it.
pub const LAG: Duration = Duration::from_millis(200);
pub const GRACE: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Decides the order and length of the faults, each pod's mode, and the runners' habits
    #[arg(long, default_value_t = 1)]
    pub(super) seed: u64,
    /// End after this many graceful replacements of a pod
    #[arg(long, default_value_t = 100, value_parser = RangedU64ValueParser::<usize>::from(1..=100_000))]
    pub(super) replacements: usize,
    /// End after this long instead, at most 6h
    #[arg(long, value_parser = parse_duration, conflicts_with = "replacements")]
    pub(super) duration: Option<Duration>,
    /// Faults to leave out
    #[arg(long, value_delimiter = ',', value_name = "FAULT")]
    pub(super) skip: Vec<Fault>,
    /// The modes from which each new pod's is drawn
    #[arg(long, value_delimiter = ',', default_value = "release,recall,sharing")]
    pub(super) mode: Vec<Mode>,
    /// Runners' tokens
    #[arg(long, default_value_t = 50)]
    pub(super) runners: usize,
    /// Processes that poll with each token
    #[arg(long, default_value_t = 4, value_parser = RangedU64ValueParser::<usize>::from(1..=1_000))]
    pub(super) managers: usize,
    /// Each job wakes ten tokens
    #[arg(long, value_name = "N", default_value_t = 3)]
    pub(super) jobs_per_second: u32,
    /// Paddock's --drain-delay. Raise it on a busy machine
    #[arg(long, value_parser = parse_duration, default_value = "3s", value_name = "DURATION")]
    pub(super) drain_delay: Duration,
    /// The time allowed for a runner's hang-up to get from the balancer to the pod
    #[arg(long, value_parser = parse_duration, default_value = "50ms", value_name = "DURATION")]
    pub(super) hang_up_lag: Duration,
    /// The Paddock to run [default: the one beside this program]
    #[arg(long, value_name = "PATH")]
    pub(super) paddock_bin: Option<PathBuf>,
    /// Where to write results.json, report.html, timeline.svg and faults.log
    #[arg(long, value_name = "DIR", default_value = "chaos-report")]
    pub(super) out: PathBuf,
}
