//! `paddock runners`: asks each pod what it has seen, and shows the answers as one.

mod text;

use std::{cell::RefCell, collections::BTreeSet, process::ExitCode};

use anyhow::{anyhow, bail};
use clap::Args;
use serde::Serialize;

use super::{
    pods::{Pods, Silent},
    terminal::{print, print_json, printable},
};
use crate::telemetry::runners::{MergedNotes, Notes, Query, Report, SystemId};

/// Ten million managers, which no pod holds.
const MOST_PAGES: usize = 10_000;
/// As many as fit a request's head.
const MOST_MACHINES: usize = 500;

#[derive(Args)]
pub struct Options {
    /// The start of a token, a system id or a client's address; with an API token also GitLab's
    /// id, description or tags (docker,gpu) [default: the busiest runners]
    #[arg(value_name = "RUNNER", allow_hyphen_values = true)]
    runner: Option<String>,

    /// What became of this job
    #[arg(long, value_name = "ID", conflicts_with = "runner")]
    job: Option<u64>,

    #[command(flatten)]
    pods: Pods,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Merged {
    #[serde(flatten)]
    report: Report,
    pods_answered: usize,
    pods_silent: Vec<Silent>,
}

pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let query = match (&options.runner, options.job) {
        (Some(runner), _) => Query::runner(runner).map_err(|advice| anyhow!(advice))?,
        (_, Some(job)) => Query::Job(job),
        _ => Query::Busiest,
    };
    let (mut known, pods_answered, pods_silent) = gather(&options.pods, &query)?;
    let mut report = known.report(&query);

    // A job's manager has since polled other pods, and a silent one's machine may poll for others.
    let machines: BTreeSet<SystemId> = match query {
        Query::Busiest => BTreeSet::new(),
        Query::Job(_) => report.jobs.iter().filter_map(|job| job.system_id).collect(),
        _ => report.silent_machines().take(MOST_MACHINES).collect(),
    };
    if !machines.is_empty() {
        let (fuller, ..) = gather(&options.pods, &Query::Machines(machines))?;
        if let Query::Job(_) = query {
            known.take_managers_from(fuller);
            report = known.report(&query);
            report.add_neighbours(known.managers(), known.now);
        } else {
            report.add_neighbours(fuller.managers(), known.now);
        }
    }

    let merged = Merged {
        report,
        pods_answered,
        pods_silent,
    };
    if options.json {
        print_json(&merged)?;
    } else if pods_answered > 0 {
        print(&text::render(&merged.report, &query, &known, pods_answered));
    }
    for Silent { pod, error } in &merged.pods_silent {
        eprintln!("paddock: {pod} did not answer: {}", printable(error));
    }
    Ok(ExitCode::from(u8::from(!merged.pods_silent.is_empty())))
}

/// Also returns how many pods answered, and those that did not.
fn gather(pods: &Pods, query: &Query) -> anyhow::Result<(MergedNotes, usize, Vec<Silent>)> {
    let (known, pairs) = (RefCell::new(MergedNotes::default()), query.to_pairs());
    let (processes, silent) = pods.ask(async |mut pod| {
        for part in 0..MOST_PAGES {
            let notes: Notes = pod.get(&format!("/notes?part={part}&{pairs}")).await?;
            let (process, is_last) = (notes.process, notes.is_last);
            (known.borrow_mut().absorb(part, notes)).map_err(|advice| anyhow!(advice))?;
            if is_last {
                return Ok(process);
            }
        }
        bail!("its notes do not end")
    })?;
    let answered = BTreeSet::from_iter(processes).len();
    Ok((known.into_inner(), answered, silent))
}
