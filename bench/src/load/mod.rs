//! `paddock-bench load`: the runner fleet alone, against a deployment of the user's.

mod notes;
mod pods;
mod routes;
mod saved;
mod searches;

use std::convert::Infallible;
use std::future::pending;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use clap::builder::RangedU64ValueParser;
use humantime::{format_duration, format_rfc3339_seconds, parse_duration};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;

use crate::net::{LoopbackGuard, Target};
use crate::process::require_descriptors;
use crate::report::{self, Case, Report, count_of};
use crate::workload::{Managers, Shape, Workload};
use notes::Notes;

const LONGEST_RUN: Duration = Duration::from_secs(6 * 3600);
const LONGEST_NAME: usize = 50;
const CASE_ID: &str = "load";
const UNNAMED: &str = "Load";

/// For a reader who was not there.
const NOTES: [&str; 4] = [
    "The runners and GitLab's Rails were simulated. Everything between them was the deployment \
     under test. A run passes if no request fails and every job reaches one runner.",
    "A runner waits for work with a poll, which the proxy parks until there may be a job. A \
     request has failed if it got an error or no answer, even if the runner then tried again.",
    "A job is lost if GitLab assigned it and no runner received it. It would look as if it were \
     running for up to an hour.",
    "A search is Rails looking through its job queue for a runner, which is the costly part of a \
     poll. The count leaves out each runner's first, and includes those still put off at the end.",
];

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A URL that leads, through whatever is under test, to `paddock-bench gitlab`
    #[arg(long, value_name = "URL", required_unless_present = "render")]
    target: Option<Target>,
    /// That GitLab's own URL, for a --target that serves only polls. Nothing else then goes there
    #[arg(long, value_name = "URL")]
    control: Option<Target>,
    /// What to call this run in its report
    #[arg(long, value_parser = name)]
    name: Option<String>,
    /// Mark the restarts of the pod with these metrics, such as http://10.0.0.5:9292. Repeatable.
    /// A host name stands for all its addresses, as they change
    #[arg(long, value_name = "URL")]
    pod: Vec<Target>,
    /// Mark the timeline with each line that is added to this file
    #[arg(long, value_name = "FILE")]
    marks: Option<PathBuf>,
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
    /// Where to write results.json, report.html and timeline.svg [default: load-report, or
    /// load-comparison for two saved runs]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Run nothing, and show one saved run again or two side by side
    #[arg(long, value_name = "RUN", num_args = 1..=2, action = clap::ArgAction::Set,
        conflicts_with_all = ["target", "control", "name", "pod", "marks"])]
    render: Vec<PathBuf>,
    #[command(flatten)]
    guard: LoopbackGuard,
}

fn name(text: &str) -> Result<String> {
    let name = text.trim();
    ensure!(
        (1..=LONGEST_NAME).contains(&name.chars().count()) && !name.contains(char::is_control),
        "expected one line of 1 to {LONGEST_NAME} characters"
    );
    Ok(name.to_owned())
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let out = args
        .out
        .as_deref()
        .unwrap_or(Path::new(match args.render.len() {
            2 => "load-comparison",
            _ => "load-report",
        }));
    let report = match &args.target {
        Some(target) => measure(&args, target, out).await?,
        None => saved::open(&args.render, out)?,
    };
    report::prepare_directory(out)?;
    report.publish(out, &[CASE_ID])
}

impl Args {
    fn validated_shape(&self, target: &Target) -> Result<Shape> {
        let shape = Shape {
            runners: self.runners,
            jobs_per_second: self.jobs_per_second,
            check_interval: self.check_interval,
            upload_duration: self.check_interval.saturating_mul(4) / 3,
            ..Default::default()
        };
        self.guard.check_target(target)?;
        let control = self.control.iter().map(|url| ("--control", url));
        for (flag, url) in control.chain(self.pod.iter().map(|url| ("--pod", url))) {
            self.guard.check_url(flag, url)?;
        }
        shape.validate()?;
        ensure!(
            self.duration <= LONGEST_RUN,
            "--duration must be at most {}",
            format_duration(LONGEST_RUN)
        );
        ensure!(
            self.jobs_per_second == 0 || self.duration > shape.warm_up(),
            "--duration must be above {}, the two check intervals after which jobs begin",
            format_duration(shape.warm_up())
        );
        require_descriptors(self.runners.saturating_mul(self.managers), 1)?;
        Ok(shape)
    }
}

async fn measure(args: &Args, target: &Target, out: &Path) -> Result<Report> {
    let shape = args.validated_shape(target)?;
    let mut enough = signal(SignalKind::user_defined1()).context("cannot listen for SIGUSR1")?;
    report::prepare_directory(out)?;
    let mut notes = args.marks.clone().map(Notes::open).transpose()?;
    let (routes, stats) = routes::verified(target.clone(), args.control.clone()).await?;
    let pods = pods::Watch::begin(args.pod.clone()).await?;
    let managers = args.runners * args.managers;
    let mut searches =
        searches::Counter::new(routes.control.clone(), stats.queue_queries, managers);
    let traffic = match routes.others {
        Some(_) => "polls, jobs, API calls and slow uploads",
        None => "polls and jobs",
    };

    let fleet = format!("{} against {target}", count_of(managers as f64, "runner"));
    let mut report = Report::new(args.name.as_ref().unwrap_or(&fleet));
    let started = format_rfc3339_seconds(SystemTime::now());
    let progress = report::progress(&fleet, args.duration.as_secs());
    let workload = Workload::start_with(routes, shape, Managers::per_token(args.managers));
    let hold = async {
        while let Some(left) = args.duration.checked_sub(workload.elapsed()) {
            tokio::select! {
                () = sleep(left.min(Duration::from_secs(1))) => {}
                _ = enough.recv() => return Ok(Duration::from_secs(workload.elapsed().as_secs())),
            }
            progress.set_position(workload.elapsed().as_secs());
        }
        Ok(args.duration)
    };
    let take_notes = async {
        match &mut notes {
            Some(notes) => notes.run(&workload).await,
            None => pending::<Infallible>().await,
        }
    };
    let (duration, observed) = tokio::select! {
        ended = workload.observe(&progress, async || pods.parked(), hold) => ended?,
        never = pods.run(&workload) => never,
        never = searches.run(&workload) => never,
        never = take_notes => match never {},
    };
    let mut marks = pods.finish(&workload).await;
    if let Some(notes) = notes {
        marks.extend(notes.finish(workload.elapsed()));
    }
    marks.sort_by(|a, b| a.at.0.total_cmp(&b.at.0));
    let searches = searches.finish(&workload).await;
    drop((workload, progress));

    let duration = format_duration(duration).to_string();
    report.problems = observed.faults();
    if observed.polls.status(403) > 0 {
        report.problems.push(format!(
            "polls got 403: start `paddock-bench gitlab` with --runners {} or more",
            args.runners
        ));
    }
    report.notes = NOTES.map(str::to_owned).into();
    report.cases.push(Case {
        id: CASE_ID.to_owned(),
        title: args.name.as_deref().unwrap_or(UNNAMED).to_owned(),
        description: format!("{fleet}: {traffic} for {duration}, from {started}."),
        rollout: None,
        replacements: Vec::new(),
        observed,
        marks,
        searches,
    });
    report.settings = shape.facts();
    report.settings.extend([
        ("duration".to_owned(), duration),
        ("managers of a token".to_owned(), args.managers.to_string()),
        (report::TARGET.to_owned(), target.to_string()),
    ]);
    Ok(report)
}
