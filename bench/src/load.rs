//! `paddock-bench load`: the runner fleet alone, against a deployment of the user's.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::RangedU64ValueParser;
use humantime::{format_duration, parse_duration};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use crate::fleet::Habits;
use crate::gitlab::Stats;
use crate::net::{self, LoopbackGuard, Target};
use crate::process::require_descriptors;
use crate::report::{self, Case, FORMAT_VERSION, Report};
use crate::workload::{Shape, Workload};

const LONGEST_RUN: Duration = Duration::from_secs(6 * 3600);
const CASE_ID: &str = "load";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A URL that leads, through whatever is under test, to `paddock-bench gitlab`
    #[arg(long, value_name = "URL")]
    target: Target,
    /// How long to keep the load up, at most 6h. SIGUSR1 ends it sooner
    #[arg(long, value_parser = parse_duration, default_value = "2m")]
    duration: Duration,
    /// Simulated runners, at most as many as the GitLab was started with
    #[arg(long, default_value_t = Shape::default().runners)]
    runners: usize,
    /// Processes that poll with each runner's token
    #[arg(long, default_value_t = 1, value_parser = RangedU64ValueParser::<usize>::from(1..))]
    managers: usize,
    /// Each job wakes ten runners
    #[arg(long, value_name = "N", default_value_t = Shape::default().jobs_per_second)]
    jobs_per_second: u32,
    /// The runners' check_interval, at most 1m
    #[arg(long, value_parser = parse_duration, default_value = "3s", value_name = "DURATION")]
    check_interval: Duration,
    /// Where to write results.json, report.html and timeline.svg
    #[arg(long, value_name = "DIR", default_value = "load-report")]
    out: PathBuf,
    #[command(flatten)]
    guard: LoopbackGuard,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let Args {
        target,
        duration,
        runners,
        managers,
        jobs_per_second,
        check_interval,
        out,
        guard,
    } = args;
    let shape = Shape {
        runners,
        jobs_per_second,
        check_interval,
        upload_duration: check_interval.saturating_mul(4) / 3,
    };
    guard.check_target(&target)?;
    shape.validate()?;
    ensure!(
        duration <= LONGEST_RUN,
        "--duration must be at most {}",
        format_duration(LONGEST_RUN)
    );
    ensure!(
        jobs_per_second == 0 || duration > shape.warm_up(),
        "--duration must be above {}, the two check intervals after which jobs begin",
        format_duration(shape.warm_up())
    );
    require_descriptors(runners.saturating_mul(managers), 1)?;
    let mut enough = signal(SignalKind::user_defined1())?;
    report::prepare_directory(&out)?;
    require_simulated_gitlab(&target).await?;

    let environment = report::environment();
    let title = format!("{runners} runners against {target}");
    let progress = report::progress(&title, duration.as_secs());
    let workload = Workload::start_with(target.clone(), target, shape, managers, Habits::default());
    let hold = async {
        while let Some(left) = duration.checked_sub(workload.elapsed()) {
            tokio::select! {
                () = sleep(left.min(Duration::from_secs(1))) => {}
                _ = enough.recv() => return Ok(Duration::from_secs(workload.elapsed().as_secs())),
            }
            progress.set_position(workload.elapsed().as_secs());
        }
        Ok(duration)
    };
    let (duration, observed) = workload.observe(&progress, async || None, hold).await?;
    drop((workload, progress));

    let mut problems = observed.faults();
    if observed.polls.status(403) > 0 {
        problems.push(format!(
            "polls got 403: start `paddock-bench gitlab` with --runners {runners} or more"
        ));
    }
    let case = Case {
        id: CASE_ID.to_owned(),
        title: "Load".to_owned(),
        description: format!(
            "Polls, jobs, API calls and slow uploads for {}.",
            format_duration(duration)
        ),
        rollout: None,
        replacements: Vec::new(),
        observed,
    };
    let report = Report {
        format_version: FORMAT_VERSION,
        title,
        settings: shape.facts(),
        environment,
        cases: vec![case],
        problems,
    };
    report.publish(&out, &[CASE_ID])
}

/// A mistyped URL must not send thousands of made-up tokens to a real GitLab.
async fn require_simulated_gitlab(target: &Target) -> Result<()> {
    let response = net::get(target.clone(), "/-/sim/stats").await?;
    ensure!(
        serde_json::from_slice::<Stats>(response.body()).is_ok(),
        "--target: {target} does not lead to `paddock-bench gitlab`: /-/sim/stats answered {}",
        response.status()
    );
    Ok(())
}
