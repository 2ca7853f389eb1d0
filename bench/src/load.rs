//! `paddock-bench load`: the runner fleet alone, against a deployment of the user's.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use clap::builder::RangedU64ValueParser;
use humantime::{format_duration, parse_duration};
use hyper::Response;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use crate::Token;
use crate::fleet::poll_request;
use crate::gitlab::{INSTANCE_HEADER, Stats};
use crate::net::{self, Client, LoopbackGuard, Target, full};
use crate::process::require_descriptors;
use crate::report::{self, Case, Report};
use crate::wait::PATIENCE;
use crate::workload::{Managers, Routes, Shape, Workload};

const LONGEST_RUN: Duration = Duration::from_secs(6 * 3600);
const CASE_ID: &str = "load";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A URL that leads, through whatever is under test, to `paddock-bench gitlab`
    #[arg(long, value_name = "URL")]
    target: Target,
    /// That GitLab's own URL, for a --target that serves only polls. Nothing else then goes there
    #[arg(long, value_name = "URL")]
    control: Option<Target>,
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
        control,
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
    control
        .as_ref()
        .map(|control| guard.check_url("--control", control))
        .transpose()?;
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
    let mut report = Report::new(format!("{runners} runners against {target}"));
    report.settings = shape.facts();
    let routes = verified_routes(target, control).await?;
    let traffic = match routes.others {
        Some(_) => "Polls, jobs, API calls and slow uploads",
        None => "Polls and jobs",
    };

    let progress = report::progress(&report.title, duration.as_secs());
    let workload = Workload::start_with(routes, shape, Managers::per_token(managers));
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

    report.problems = observed.faults();
    if observed.polls.status(403) > 0 {
        report.problems.push(format!(
            "polls got 403: start `paddock-bench gitlab` with --runners {runners} or more"
        ));
    }
    let case = Case {
        id: CASE_ID.to_owned(),
        title: "Load".to_owned(),
        description: format!("{traffic} for {}.", format_duration(duration)),
        rollout: None,
        replacements: Vec::new(),
        observed,
    };
    report.cases.push(case);
    report.publish(&out, &[CASE_ID])
}

/// A mistyped URL must not send thousands of made-up tokens to a real GitLab.
async fn verified_routes(target: Target, control: Option<Target>) -> Result<Routes> {
    let Some(control) = control else {
        let cure = "; if it serves only polls, name that GitLab with --control";
        stats_from("--target", &target, cure).await?;
        return Ok(Routes::all_through(target.clone(), target));
    };
    let stats = stats_from("--control", &control, "").await?;

    // No GitLab knows this token, so wherever the poll ends up, it takes no job.
    let nobody = Token::from("paddock-bench-probe").into();
    let mut client = Client::new(target.clone(), PATIENCE);
    let answer = client
        .send(poll_request(&client, &nobody, None)?.map(full))
        .await;
    let answer = answer.with_context(|| format!("--target: a poll to {target}"))?;
    let instance = answer.headers().get(INSTANCE_HEADER);
    ensure!(
        instance.is_some() && instance == stats.headers().get(INSTANCE_HEADER),
        "--target: polls to {target} do not reach the `paddock-bench gitlab` at --control: \
         one with a made-up token got {} from something else",
        answer.status()
    );
    Ok(Routes {
        polls: target,
        others: None,
        control,
    })
}

async fn stats_from(flag: &str, url: &Target, cure: &str) -> Result<Response<Bytes>> {
    let response = net::get(url.clone(), "/-/sim/stats").await?;
    ensure!(
        serde_json::from_slice::<Stats>(response.body()).is_ok(),
        "{flag}: {url} does not lead to `paddock-bench gitlab`: /-/sim/stats answered {}{cure}",
        response.status()
    );
    Ok(response)
}
