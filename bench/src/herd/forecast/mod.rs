//! `paddock-bench herd --tokens`: what a fleet of the user's shape would gain.

mod put_off;
mod shape;
mod trial;

pub use shape::{Args as FleetArgs, Shape};

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use humantime::format_duration;

use super::args::{Args, Subject, count_of_pods};
use super::pacing::{side_by_side, time_without_a_cpu};
use crate::process::{Program, require_descriptors};
use crate::report::{Readings, Seconds, count_of, number, percentile};
use crate::rig::Mode;
use trial::{Outcome, Span, Trial};

/// The chart's.
const USUAL_PODS: usize = 2;
/// The share of a run for which the harness may wait for a CPU. The pods fare as it does.
const MOST_STARVATION: f64 = 0.5;

pub async fn run(args: &Args, shape: Shape) -> Result<ExitCode> {
    let span = args.fleet.steady_minutes.map_or(Span::QUICK, Span::steady);
    let [pods] = args.pod_counts(&[USUAL_PODS])[..] else {
        bail!("--pods takes one number with --tokens");
    };
    let trial = Trial {
        args,
        sample: shape.sample(span.counted)?,
        span,
        pods,
    };
    let paddock = Subject::Paddock(Mode::Sharing);
    let mut rows = vec![
        (args.baseline().to_string(), args.baseline(), false),
        ("Paddock".to_owned(), paddock.clone(), false),
    ];
    if shape.sets < shape.tokens {
        rows.push(("Paddock with an API token".to_owned(), paddock, true));
    }
    require_descriptors(trial.sample.managers(), rows.len() as u64)?;
    let mut programs = vec![Program::REDIS];
    programs.extend((pods > 1).then_some(Program::HAPROXY));
    let workhorse = args.workhorse_bin.as_deref();
    let title = "What this fleet would gain from Paddock";
    let mut tables = args.setup.begin(title, &programs, workhorse.as_slice())?;

    let length = format_duration(args.speed.scale(span.total()));
    eprintln!("Running {}, for {length} once all poll.\n", trial.sample);
    let started = Instant::now();
    let outcomes = side_by_side(rows.iter().map(async |(name, subject, has_api_token)| {
        let outcome = trial.run(subject, *has_api_token).await;
        outcome
            .map(|outcome| (name.as_str(), outcome))
            .context(name.clone())
    }));
    let outcomes = outcomes.await?;
    tables.add(readings(shape, &trial, &outcomes));
    let is_starved = time_without_a_cpu() > started.elapsed().mul_f64(MOST_STARVATION);
    let findings = [warnings(is_starved, &outcomes), findings(&outcomes)].concat();
    tables.conclude(findings, notes(shape, &trial));
    tables.finish()
}

/// The first outcome is Workhorse's.
fn readings(shape: Shape, trial: &Trial, outcomes: &[(&str, Outcome)]) -> Readings {
    let mut title = format!("{shape}, on {}", count_of_pods(trial.pods));
    if trial.pods > 1 {
        title += &format!(", {}", trial.args.fleet.balancing);
    }
    let mut readings = Readings::new(format!("{title}, {}", trial.args.speed), "Proxy");
    let each_minute = 60.0 * shape.sets as f64 / trial.sample.sets as f64;
    for (name, outcome) in outcomes {
        let searches = outcome.searches;
        let mut figures = vec![
            ("Searches a minute", (searches * each_minute).round()),
            ("For each job", searches / trial.sample.jobs_per_second),
            ("÷ Workhorse's", searches / outcomes[0].1.searches),
            ("Median wait, ms", wait(outcome, 50.0)),
            ("p95, ms", wait(outcome, 95.0)),
            ("Longest, ms", wait(outcome, 100.0)),
        ];
        if !trial.span.sees_put_off_searches() {
            figures.insert(
                1,
                ("Of them put off", (outcome.put_off * each_minute).round()),
            );
        }
        readings.record(name, &figures);
    }
    readings
}

fn wait(outcome: &Outcome, percent: f64) -> f64 {
    percentile(&outcome.waits_in_millis, percent).unwrap_or_default()
}

fn findings(outcomes: &[(&str, Outcome)]) -> Vec<String> {
    let (workhorse, paddocks) = (&outcomes[0].1, &outcomes[1..]);
    let time = |outcome, percent| Seconds(wait(outcome, percent) / 1e3);
    let finding = |(name, paddock)| {
        let paddock: &Outcome = paddock;
        format!(
            "{name} sends Rails {:.0}% of Workhorse's searches. Half of the jobs start within {} \
             (Workhorse: {}), and 95% within {} (Workhorse: {}).",
            100.0 * paddock.searches / workhorse.searches,
            time(paddock, 50.0),
            time(workhorse, 50.0),
            time(paddock, 95.0),
            time(workhorse, 95.0),
        )
    };
    let paddocks = paddocks.iter().map(|(name, outcome)| (name, outcome));
    // The one with an API token leads, since it shows what can be had.
    paddocks.rev().map(finding).collect()
}

/// Whatever spoils the figures.
fn warnings(is_starved: bool, outcomes: &[(&str, Outcome)]) -> Vec<String> {
    let starved = "Warning: this machine was short of CPU, so the waits may be too long and \
        Workhorse's searches too few. Use a release build on an idle machine.";
    let mut warnings = Vec::from_iter(is_starved.then(|| starved.to_owned()));
    for (name, outcome) in outcomes.iter().filter(|(_, it)| it.failed_polls > 0) {
        let polls = count_of(outcome.failed_polls as f64, "poll");
        warnings.push(format!("Warning: {polls} failed in the row “{name}”."));
    }
    warnings
}

/// What the figures rest on.
fn notes(shape: Shape, trial: &Trial) -> Vec<String> {
    let mut notes = Vec::new();
    if trial.args.baseline() == Subject::Model {
        notes.push(
            "No Workhorse was run: its row is a model of its answers. To run a real one, give \
             --workhorse-bin."
                .to_owned(),
        );
    }
    if trial.sample.sets != shape.sets {
        notes.push(format!(
            "The run had {} like yours, and its searches are multiplied by {}.",
            count_of(trial.sample.sets as f64, "set"),
            number(shape.sets as f64 / trial.sample.sets as f64)
        ));
    }
    if !trial.span.sees_put_off_searches() {
        notes.push(
            "A manager that Paddock spares still searches once a minute. The run is too short to \
             see those searches, so they are calculated, shown as put off, and included in every \
             figure. --steady-minutes counts them outright."
                .to_owned(),
        );
    }
    notes.push(
        "GitLab and the runners are simulated. Jobs come at random moments, every manager always \
         has a free slot, and a wait leaves out the time that your Rails takes."
            .to_owned(),
    );
    notes
}
