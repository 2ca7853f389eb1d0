//! `paddock-bench herd`: what GitLab feels when every runner moves at once, and how soon a job starts.

mod args;
mod gate;
mod hang_ups;
mod outage;
mod pickup;
mod sharing;
mod stampede;
mod vanished;

pub use args::Args;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::process::{Program, require_descriptors};
use crate::report::Readings;
use args::Scenario;

impl Scenario {
    /// Beside Redis.
    fn programs(self) -> &'static [Program] {
        match self {
            Self::Stampede | Self::Outage | Self::Pickup | Self::GateFar | Self::HangUps => &[],
            Self::Searches | Self::Burst | Self::Gate => &[Program::HAPROXY],
            Self::PickupBalanced | Self::Vanished => &[Program::HAPROXY, Program::NGINX],
            Self::GatePuma => &[Program::HAPROXY, Program::PUMA],
        }
    }

    fn is_installed(self) -> bool {
        let missing = self
            .programs()
            .iter()
            .find_map(|program| program.find().err());
        missing
            .inspect(|missing| eprintln!("Leaving out {self:?}: {missing}"))
            .is_none()
    }

    async fn run(self, args: &Args) -> Result<Readings> {
        match self {
            Self::Stampede => stampede::run(args).await,
            Self::Outage => outage::run(args).await,
            Self::Pickup => pickup::direct(args).await,
            Self::PickupBalanced => pickup::balanced(args).await,
            Self::Vanished => vanished::run(args).await,
            Self::Searches => sharing::searches(args).await,
            Self::Burst => sharing::burst(args).await,
            Self::Gate => gate::near(args, false).await,
            Self::GatePuma => gate::near(args, true).await,
            Self::GateFar => gate::far(args).await,
            Self::HangUps => hang_ups::run(args).await,
        }
    }
}

/// Prints a Markdown table for each scenario.
pub async fn run(args: Args) -> Result<ExitCode> {
    require_descriptors(args.runners, 1)?;
    let mut scenarios = args.only.clone();
    if scenarios.is_empty() {
        scenarios.extend(
            Scenario::value_variants()
                .iter()
                .filter(|one| one.is_installed()),
        );
    }
    let mut programs = vec![Program::REDIS];
    programs.extend(scenarios.iter().flat_map(|scenario| scenario.programs()));
    let supplied = [&args.workhorse_bin, &args.runner_bin];
    let supplied: Vec<_> = supplied
        .into_iter()
        .flatten()
        .map(PathBuf::as_path)
        .collect();
    let mut tables = args
        .setup
        .begin("What Paddock spares GitLab", &programs, &supplied)?;

    for scenario in scenarios {
        let readings = scenario.run(&args).await;
        tables.add(readings.with_context(|| format!("{scenario:?} failed"))?);
    }
    tables.finish()
}
