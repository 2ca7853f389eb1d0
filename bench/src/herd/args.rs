//! The command line of `herd`, and the rigs that it asks for.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::builder::RangedU64ValueParser;

use super::forecast::FleetArgs;
use crate::gitlab::RateLimit;
use crate::measure::Setup;
use crate::process::Pod;
use crate::report::count_of;
use crate::rig::{Mode, Plan, Proxy, Speed};

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Run only these scenarios [default: all whose programs are installed]
    #[arg(long, value_name = "SCENARIO", value_delimiter = ',')]
    pub(super) only: Vec<Scenario>,
    /// Measure Paddock in these modes, in place of each scenario's own choice
    #[arg(long, value_delimiter = ',')]
    mode: Vec<Mode>,
    /// How many pods to run. The scenarios take a list [default: 2 for your fleet, and each scenario's own]
    #[arg(long, value_delimiter = ',', value_parser = RangedU64ValueParser::<usize>::from(1..=64))]
    pods: Vec<usize>,
    /// Scale the scenarios: 5000 halves every count of runners
    #[arg(long, default_value_t = 10_000, value_parser = RangedU64ValueParser::<usize>::from(1..=1_000_000))]
    pub(super) runners: usize,
    /// How long lone and workers keep their load up
    #[arg(long, default_value_t = 120, value_parser = clap::value_parser!(u64).range(15..=3600))]
    pub(super) seconds: u64,
    /// Paddock's bound on the polls in flight to GitLab
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u64).range(1..))]
    pub(super) jobs_concurrency: u64,
    /// Compare with this gitlab-workhorse [default: a model of its answers]
    #[arg(long, value_name = "PATH")]
    pub(super) workhorse_bin: Option<PathBuf>,
    /// Also run pickup and overflow with this gitlab-runner, which runs `echo` in its shell executor
    #[arg(long, value_name = "PATH", conflicts_with = "speed")]
    pub(super) runner_bin: Option<PathBuf>,
    #[command(flatten)]
    pub(super) speed: Speed,
    #[command(flatten)]
    pub(super) setup: Setup,
    #[command(flatten)]
    pub(super) fleet: FleetArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Scenario {
    /// From a tick to the job's assignment
    Pickup,
    /// The searches of many managers on one token: steady, after a cutover, and through a restart
    Searches,
    /// The pick-up of many jobs at once, with many managers on one token
    Burst,
    /// The searches of runners that have a token each
    Lone,
    /// The pick-up on runners whose only worker also serves a busy shared token
    Workers,
    /// The searches of runners that have a token each, and that Paddock lists as one set
    Sets,
    /// The same for ten sets with overlapping tags, and the wait of jobs for one runner
    SetsOverlap,
    /// How evenly a flow of jobs goes to idle runners
    Spread,
    /// How evenly a burst of jobs goes to two managers
    SpreadBurst,
    /// The jobs that runners with a delay get, while others have room and while they have none
    Overflow,
    /// Web requests on a real Puma during a stampede, with the gate adapting and fixed
    GatePuma,
}

/// What one row of a table measures.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Paddock(Mode),
    Workhorse(PathBuf),
    /// Of Workhorse's answers.
    Model,
}

impl Subject {
    pub fn is_paddock(&self) -> bool {
        matches!(self, Self::Paddock(_))
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paddock(mode) => write!(f, "Paddock, {mode}"),
            Self::Workhorse(_) => f.write_str("Workhorse"),
            Self::Model => f.write_str("Model of Workhorse"),
        }
    }
}

/// What the user chose, or else what is usual.
fn or_usual<T: Clone>(chosen: &[T], usual: &[T]) -> Vec<T> {
    if chosen.is_empty() { usual } else { chosen }.to_vec()
}

impl Args {
    pub(super) fn paddocks(&self, usual: &[Mode]) -> Vec<Subject> {
        let modes = or_usual(&self.mode, usual);
        modes.into_iter().map(Subject::Paddock).collect()
    }

    /// What the others' searches are divided by.
    pub(super) fn baseline(&self) -> Subject {
        let workhorse = self.workhorse_bin.clone();
        workhorse.map_or(Subject::Model, Subject::Workhorse)
    }

    /// The Paddocks, and last the baseline.
    pub(super) fn lineup(&self, usual: &[Mode]) -> Vec<Subject> {
        [self.paddocks(usual), vec![self.baseline()]].concat()
    }

    pub(super) fn pod_counts(&self, usual: &[usize]) -> Vec<usize> {
        or_usual(&self.pods, usual)
    }

    /// The count that is `at_full_size` when `--runners` has its default.
    pub(super) fn scaled(&self, at_full_size: usize) -> usize {
        (at_full_size * self.runners).div_ceil(10_000)
    }

    /// One pod of `subject`. `config` has further lines for a Paddock's config file.
    pub(super) fn plan(
        &self,
        subject: &Subject,
        poll_duration: Duration,
        config: &str,
    ) -> Result<Plan> {
        let proxy = match subject.clone() {
            Subject::Paddock(mode) => {
                let launch = Pod::launch(self.setup.paddock()?)
                    .args(mode.flag(self.speed))
                    .args([
                        format!("--poll-duration={}ms", poll_duration.as_millis()),
                        format!("--jobs-concurrency={}", self.jobs_concurrency),
                    ])
                    .config(self.speed.paddock_config() + config);
                Proxy::Paddock(launch)
            }
            Subject::Model => Proxy::WorkhorseModel { poll_duration },
            Subject::Workhorse(binary) => Proxy::Workhorse {
                binary,
                poll_duration,
            },
        };
        // The limit would hide the searches of whichever proxy sends the most.
        Ok(Plan {
            rate_limit: RateLimit::OFF,
            ..Plan::of(proxy, self.speed)
        })
    }
}

/// For a row's name.
pub fn count_of_pods(pods: usize) -> String {
    count_of(pods as f64, "pod")
}
