//! The storm's command line, and the two time scales that it starts from.

use std::path::{PathBuf, absolute};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use humantime::{format_duration, parse_duration};

use super::Scenario;
use crate::process::{BalancerKind, Program, paddock_binary, version_of};
use crate::report::Facts;
use crate::workload::Shape;

/// Well under the ten minutes after which the runners and the balancers give up on a request.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Scale time and the fleet down, to finish in about 20 s
    #[arg(long)]
    quick: bool,
    /// The load balancer in front of the pods
    #[arg(long, value_enum, default_value_t)]
    balancer: BalancerKind,
    /// Simulated runners [default: 5000; quick: 100]
    #[arg(long)]
    runners: Option<usize>,
    /// Each job wakes ten runners [default: 10; quick: 2]
    #[arg(long, value_name = "N")]
    jobs_per_second: Option<u32>,
    /// Proxy pods, and GitLab endpoints behind them [default: 3; quick: 2]
    #[arg(long, value_parser = value_parser!(u16).range(2..=32))]
    pods: Option<u16>,
    /// How often the paddock case replaces every pod; the others do it once [default: 10; quick: 1]
    #[arg(long, value_parser = value_parser!(u16).range(1..=100))]
    rollouts: Option<u16>,
    /// How long a poll is held [default: 50s; quick: 4s]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    poll_duration: Option<Duration>,
    /// From SIGTERM to SIGKILL [default: 30s; quick: 3s]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    grace: Option<Duration>,
    /// From SIGTERM until the balancer stops using the pod [default: 2s; quick: 500ms]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    lag: Option<Duration>,
    /// Paddock's --drain-delay [default: 5s; quick: 1500ms]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    drain_delay: Option<Duration>,
    /// Paddock's --on-wake [default: its own]
    #[arg(long, value_enum)]
    on_wake: Option<OnWake>,
    /// Paddock's --share-searches [default: its own]
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    share_searches: Option<Duration>,
    /// Processes that poll with each runner's token
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    managers: u16,
    /// Cases to leave out
    #[arg(long, value_enum, value_delimiter = ',', value_name = "CASE")]
    skip: Vec<Scenario>,
    /// The Paddock to run [default: the one beside this program]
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

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum OnWake {
    Release,
    Recall,
}

impl OnWake {
    pub fn name(self) -> &'static str {
        match self {
            Self::Release => "release",
            Self::Recall => "recall",
        }
    }
}

pub struct Settings {
    pub scenarios: Vec<Scenario>,
    /// How many of them run at a time.
    pub cases_at_once: usize,
    pub shape: Shape,
    pub balancer: BalancerKind,
    pub pods: u16,
    pub rollouts: u16,
    pub poll_duration: Duration,
    pub grace: Duration,
    pub lag: Duration,
    pub drain_delay: Duration,
    pub on_wake: Option<OnWake>,
    pub share_searches: Option<Duration>,
    pub managers: usize,
    pub paddock: PathBuf,
    pub workhorse: Option<PathBuf>,
}

impl Args {
    pub(super) fn settings(&self) -> Result<Settings> {
        let millis = |full, quick| Duration::from_millis(if self.quick { quick } else { full });
        let shape = if self.quick {
            Shape {
                runners: 100,
                jobs_per_second: 2,
                check_interval: Duration::from_millis(250),
                upload_duration: Duration::from_millis(600),
                api_clients: 2,
            }
        } else {
            Shape::default()
        };
        let wanted = |scenario: &Scenario| match scenario {
            Scenario::Workhorse => self.workhorse_bin.is_some(),
            other => !self.skip.contains(other),
        };
        // Such cases mostly wait.
        let is_light = self.quick
            && self.jobs_per_second.unwrap_or(0) <= 10
            && self
                .runners
                .unwrap_or(shape.runners)
                .saturating_mul(self.managers.into())
                <= 500;
        let settings = Settings {
            cases_at_once: if is_light { 2 } else { 1 },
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
            on_wake: self.on_wake,
            share_searches: self.share_searches,
            managers: self.managers.into(),
            paddock: self
                .paddock_bin
                .as_ref()
                .map_or_else(paddock_binary, |path| Ok(absolute(path)?))?,
            workhorse: self.workhorse_bin.as_ref().map(absolute).transpose()?,
        };
        settings.validate()?;
        Ok(settings)
    }
}

impl Settings {
    fn validate(&self) -> Result<()> {
        self.shape.validate()?;
        for (flag, wait) in [("--poll-duration", self.poll_duration), ("--lag", self.lag)] {
            ensure!(
                wait <= LONGEST_WAIT,
                "{flag} must be at most {}",
                format_duration(LONGEST_WAIT)
            );
        }
        ensure!(
            self.share_searches.is_none_or(|it| it.is_zero())
                || !matches!(self.on_wake, Some(OnWake::Release)),
            "--share-searches needs --on-wake recall"
        );
        ensure!(
            self.drain_delay < self.grace,
            "--grace must be longer than --drain-delay"
        );
        ensure!(
            self.grace < self.poll_duration,
            "--grace must be shorter than --poll-duration, or there is no incident"
        );
        Ok(())
    }

    /// Every manager of every runner.
    pub fn fleet_size(&self) -> usize {
        self.shape.runners.saturating_mul(self.managers)
    }

    /// A little short of SIGKILL. With the full run's defaults it is Paddock's own, 25 s.
    pub fn drain_timeout(&self) -> Duration {
        self.grace - (self.grace - self.drain_delay) / 5
    }

    /// Runs every program once, so that a bad one is refused now and not minutes into the run.
    pub fn versions(&self) -> Result<Facts> {
        let mut versions = Facts::new();
        for program in [Program::REDIS, self.balancer.program()] {
            versions.insert(program.name.to_owned(), program.version()?);
        }
        versions.insert(
            "paddock".to_owned(),
            version_of(&self.paddock).context("--paddock-bin")?,
        );
        if let Some(workhorse) = &self.workhorse {
            versions.insert(
                "workhorse".to_owned(),
                version_of(workhorse).context("--workhorse-bin")?,
            );
        }
        Ok(versions)
    }

    pub fn facts(&self) -> Facts {
        const DEFAULT: &str = "Paddock's default";
        let time = |duration| format_duration(duration).to_string();
        let mut facts = self.shape.facts();
        facts.extend(
            [
                ("balancer", self.balancer.program().name.to_owned()),
                ("balancer lag", time(self.lag)),
                ("drain delay", time(self.drain_delay)),
                ("grace period", time(self.grace)),
                ("managers of a token", self.managers.to_string()),
                (
                    "share searches",
                    self.share_searches.map_or(DEFAULT.to_owned(), time),
                ),
                (
                    "on wake",
                    self.on_wake.map_or(DEFAULT, OnWake::name).to_owned(),
                ),
                ("pods", self.pods.to_string()),
                ("poll duration", time(self.poll_duration)),
            ]
            .map(|(name, value)| (name.to_owned(), value)),
        );
        facts
    }
}
