//! The storm's command line, and the two time scales that it starts from.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;
use humantime::{format_duration, parse_duration};

use super::Scenario;
use crate::process::{BalancerKind, paddock_binary};
use crate::report::Facts;
use crate::workload::Shape;

/// Defaults in brackets are for a full run, then for `--quick`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Scale time and the fleet down, to finish in under 45 s
    #[arg(long)]
    quick: bool,
    /// The load balancer in front of the pods
    #[arg(long, value_enum, default_value_t)]
    balancer: BalancerKind,
    /// Simulated runners [5000, 300]
    #[arg(long)]
    runners: Option<usize>,
    /// Each job wakes ten runners [10, 10]
    #[arg(long, value_name = "N")]
    jobs_per_second: Option<u32>,
    /// Proxy pods, and GitLab endpoints behind them [3, 2]
    #[arg(long, value_parser = value_parser!(u16).range(2..=32))]
    pods: Option<u16>,
    /// How often the paddock case replaces every pod; the others do it once [10, 1]
    #[arg(long, value_parser = value_parser!(u16).range(1..=100))]
    rollouts: Option<u16>,
    /// How long a poll is held [50s, 4s]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    poll_duration: Option<Duration>,
    /// From SIGTERM to SIGKILL [30s, 3s]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    grace: Option<Duration>,
    /// From SIGTERM until the balancer stops using the pod [2s, 500ms]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    lag: Option<Duration>,
    /// Paddock's --drain-delay [5s, 1500ms]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    drain_delay: Option<Duration>,
    /// Paddock's --on-wake
    #[arg(long, value_parser = ["release", "dispatch"], default_value = "release")]
    on_wake: String,
    /// Cases to leave out
    #[arg(long, value_enum, value_delimiter = ',', value_name = "CASE")]
    skip: Vec<Scenario>,
    /// The Paddock to run [the one beside this program]
    #[arg(long, value_name = "PATH")]
    paddock_bin: Option<PathBuf>,
    /// Add a case with this gitlab-workhorse as the pods
    #[arg(long, value_name = "PATH")]
    workhorse_bin: Option<PathBuf>,
    /// Where to write results.json, report.html and timeline.svg
    #[arg(long, value_name = "DIR", default_value = "storm-report")]
    pub(super) out: PathBuf,
    /// Run nothing, and show these saved results again
    #[arg(long, value_name = "FILE")]
    pub(super) render: Option<PathBuf>,
}

pub struct Settings {
    pub scenarios: Vec<Scenario>,
    pub shape: Shape,
    pub balancer: BalancerKind,
    pub pods: u16,
    pub rollouts: u16,
    pub poll_duration: Duration,
    pub grace: Duration,
    pub lag: Duration,
    pub drain_delay: Duration,
    pub on_wake: String,
    pub paddock: PathBuf,
    pub workhorse: Option<PathBuf>,
}

impl Args {
    pub(super) fn settings(&self) -> Result<Settings> {
        let millis = |full, quick| Duration::from_millis(if self.quick { quick } else { full });
        let shape = if self.quick {
            Shape {
                runners: 300,
                check_interval: Duration::from_millis(250),
                upload_duration: Duration::from_millis(600),
                ..Shape::default()
            }
        } else {
            Shape::default()
        };
        let wanted = |scenario: &Scenario| match scenario {
            Scenario::Workhorse => self.workhorse_bin.is_some(),
            other => !self.skip.contains(other),
        };
        let settings = Settings {
            scenarios: Scenario::IN_ORDER.into_iter().filter(wanted).collect(),
            shape: Shape {
                runners: self.runners.unwrap_or(shape.runners),
                jobs_per_second: self.jobs_per_second.unwrap_or(shape.jobs_per_second),
                ..shape
            },
            balancer: self.balancer,
            pods: self.pods.unwrap_or(if self.quick { 2 } else { 3 }),
            rollouts: self.rollouts.unwrap_or(if self.quick { 1 } else { 10 }),
            poll_duration: self.poll_duration.unwrap_or(millis(50_000, 4_000)),
            grace: self.grace.unwrap_or(millis(30_000, 3_000)),
            lag: self.lag.unwrap_or(millis(2_000, 500)),
            drain_delay: self.drain_delay.unwrap_or(millis(5_000, 1_500)),
            on_wake: self.on_wake.clone(),
            paddock: self.paddock_bin.clone().map_or_else(paddock_binary, Ok)?,
            workhorse: self.workhorse_bin.clone(),
        };
        settings.validate()?;
        Ok(settings)
    }
}

impl Settings {
    fn validate(&self) -> Result<()> {
        self.shape.validate()?;
        ensure!(
            self.drain_delay < self.grace,
            "--grace must be longer than --drain-delay"
        );
        ensure!(
            self.grace < self.poll_duration,
            "--grace must be shorter than --poll-duration, or there is no incident"
        );
        for (flag, path) in [
            ("--paddock-bin", Some(&self.paddock)),
            ("--workhorse-bin", self.workhorse.as_ref()),
        ] {
            if let Some(path) = path {
                ensure!(path.is_file(), "{flag}: {} is not a file", path.display());
            }
        }
        Ok(())
    }

    /// A little short of SIGKILL. With the full run's defaults it is Paddock's own, 25 s.
    pub fn drain_timeout(&self) -> Duration {
        self.grace - (self.grace - self.drain_delay) / 5
    }

    pub fn facts(&self) -> Facts {
        let time = |duration| format_duration(duration).to_string();
        let mut facts = self.shape.facts();
        facts.extend(
            [
                ("balancer", self.balancer.program().name.to_owned()),
                ("balancer lag", time(self.lag)),
                ("drain delay", time(self.drain_delay)),
                ("grace period", time(self.grace)),
                ("on wake", self.on_wake.clone()),
                ("pods", self.pods.to_string()),
                ("poll duration", time(self.poll_duration)),
            ]
            .map(|(name, value)| (name.to_owned(), value)),
        );
        facts
    }
}
