//! `paddock-bench herd`: what GitLab feels when every runner moves at once, and how soon a job starts.

mod args;
mod burst;
mod comparison;
mod forecast;
mod gate;
mod listed;
mod lone;
mod overflow;
mod pacing;
mod pickup;
mod sets;
mod spread;
mod steady;
mod workers;

pub use args::Args;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use futures_util::FutureExt;

use crate::process::{Program, require_descriptors};
use crate::report::Readings;
use args::Scenario;
use pacing::side_by_side;

impl Scenario {
    /// Beside Redis.
    fn programs(self) -> &'static [Program] {
        match self {
            Self::Pickup => &[],
            Self::Lone | Self::Workers | Self::Spread | Self::SpreadBurst | Self::Overflow => &[],
            Self::Sets | Self::SetsOverlap => &[Program::HAPROXY],
            Self::Searches | Self::Burst => &[Program::HAPROXY],
            Self::GatePuma => &[Program::HAPROXY, Program::PUMA],
        }
    }

    /// Whether it lasts for minutes and needs little CPU, so that others can run beside it.
    fn is_light(self) -> bool {
        matches!(
            self,
            Self::Searches
                | Self::Burst
                | Self::Lone
                | Self::Workers
                | Self::Sets
                | Self::SpreadBurst
                | Self::Overflow
        )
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
        let readings = match self {
            Self::Pickup => pickup::run(args).await,
            Self::Searches => steady::run(args).await,
            Self::Burst => burst::run(args).await,
            Self::Lone => lone::run(args).await,
            Self::Workers => workers::run(args).await,
            Self::Sets => sets::alike(args).await,
            Self::SetsOverlap => sets::overlapping(args).await,
            Self::Spread => spread::flow(args).await,
            Self::SpreadBurst => spread::burst(args).await,
            Self::Overflow => overflow::run(args).await,
            Self::GatePuma => gate::run(args).await,
        };
        readings.with_context(|| format!("{self:?} failed"))
    }
}

/// Prints a Markdown table for each scenario.
pub async fn run(args: Args) -> Result<ExitCode> {
    if let Some(shape) = args.fleet.shape() {
        return forecast::run(&args, shape).await;
    }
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

    // A scenario that breaks off does not cost the others their tables.
    let mut broken = Vec::new();
    let mut show = |readings: Result<Readings>| match readings {
        Ok(readings) => tables.add(readings),
        Err(error) => broken.push(format!("{error:#}")),
    };
    let (light, heavy): (Vec<_>, Vec<_>) = scenarios.into_iter().partition(|one| one.is_light());
    let light = light.into_iter().map(|one| one.run(&args).map(Ok));
    side_by_side(light).await?.into_iter().for_each(&mut show);
    for scenario in heavy {
        show(scenario.run(&args).await);
    }
    let status = tables.finish()?;
    ensure!(broken.is_empty(), "{}", broken.join("\n"));
    Ok(status)
}
