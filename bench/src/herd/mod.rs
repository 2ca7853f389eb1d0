//! `paddock-bench herd`: what GitLab feels when every runner moves at once, and how soon a job starts.

mod outage;
mod pickup;
mod site;
mod stampede;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::ValueEnum;
use clap::builder::RangedU64ValueParser;

use crate::measure::{Programs, Speed};
use crate::process::{Program, require_descriptors};

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Run only these scenarios
    #[arg(long, value_name = "SCENARIO", value_delimiter = ',')]
    only: Vec<Scenario>,
    /// Runners in the stampede. The outage has a fifth as many, and the pick-up a fiftieth
    #[arg(long, default_value_t = 10_000, value_parser = RangedU64ValueParser::<usize>::from(1..=1_000_000))]
    runners: usize,
    /// Paddock's bound on the polls in flight to GitLab
    #[arg(long, default_value_t = 64, value_parser = clap::value_parser!(u64).range(1..))]
    jobs_concurrency: u64,
    /// Also measure this gitlab-workhorse
    #[arg(long, value_name = "PATH")]
    workhorse_bin: Option<PathBuf>,
    /// Also time the pick-up with this gitlab-runner, which runs `echo` in its shell executor
    #[arg(long, value_name = "PATH", conflicts_with = "speed")]
    runner_bin: Option<PathBuf>,
    /// Plot GitLab's request rate through the outage to this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    speed: Speed,
    #[command(flatten)]
    programs: Programs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Scenario {
    /// Every runner is woken at once
    Stampede,
    /// Redis dies, and comes back empty
    Outage,
    /// From a tick to the job's assignment
    Pickup,
}

/// Prints a Markdown table for each scenario.
pub async fn run(args: Args) -> Result<ExitCode> {
    require_descriptors(args.runners, 1)?;
    let supplied = [&args.workhorse_bin, &args.runner_bin];
    let supplied: Vec<_> = supplied
        .into_iter()
        .flatten()
        .map(PathBuf::as_path)
        .collect();
    println!(
        "{}\n",
        args.programs.describe(&[Program::REDIS], &supplied)?
    );

    let scenarios = match args.only.as_slice() {
        [] => Scenario::value_variants(),
        chosen => chosen,
    };
    for scenario in scenarios {
        let readings = match scenario {
            Scenario::Stampede => stampede::run(&args).await,
            Scenario::Outage => outage::run(&args).await,
            Scenario::Pickup => pickup::run(&args).await,
        };
        println!(
            "{}",
            readings.with_context(|| format!("{scenario:?} failed"))?
        );
    }
    Ok(ExitCode::SUCCESS)
}
