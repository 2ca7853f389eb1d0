//! The `paddock-bench` command line.

use std::process::ExitCode;

use clap::Parser;
use paddock_bench::interrupt::unless_interrupted;
use paddock_bench::{chaos, compare, demo, fanout, gitlab, herd, load, storm, workhorse_model};

/// Paddock's load-test harness
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Watch Paddock park, wake and drain, with nothing else installed
    Demo(demo::Args),
    /// Reproduce the 502 storm of a rollout, and compare the ways to end it
    Storm(storm::Args),
    /// Fail pods, Redis, Pumas and runners all at once, and account for every job
    Chaos(chaos::Args),
    /// Measure what watching the runners' keys costs Redis as pods are added
    Fanout(fanout::Args),
    /// Measure GitLab's searches and the jobs' waits with Workhorse and with Paddock, for your own fleet
    Herd(herd::Args),
    /// Measure Paddock beside HAProxy, nginx, Nchan and Workhorse
    Compare(compare::Args),
    /// Run the simulated GitLab alone
    Gitlab(gitlab::command::Args),
    /// Run the simulated runners alone, against a URL
    Load(load::Args),
    #[command(hide = true)]
    BareLoop(compare::BareLoop),
    #[command(hide = true)]
    WorkhorseModel(workhorse_model::Args),
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Demo(args) => demo::run(args).await,
        Command::Storm(args) => unless_interrupted(storm::run(args)).await,
        Command::Chaos(args) => unless_interrupted(chaos::run(args)).await,
        Command::Fanout(args) => unless_interrupted(fanout::run(args)).await,
        Command::Herd(args) => unless_interrupted(herd::run(args)).await,
        Command::Compare(args) => unless_interrupted(compare::run(args)).await,
        Command::Gitlab(args) => gitlab::command::run(args).await,
        Command::Load(args) => unless_interrupted(load::run(args)).await,
        Command::BareLoop(bare) => bare.run().await,
        Command::WorkhorseModel(args) => workhorse_model::run(args).await,
    };
    // Status 1 is left to mean that a run was completed, and failed.
    outcome.unwrap_or_else(|error| {
        eprintln!("paddock-bench: {error:#}");
        ExitCode::from(2)
    })
}
