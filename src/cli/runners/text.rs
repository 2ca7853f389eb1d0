//! A report as tables for a terminal.

use std::{fmt::Write, time::Duration};

use crate::telemetry::runners::{JobEntry, ManagerEntry, OutcomeEntry, Query, Report, Time};

const BUSIEST: usize = 20;

pub fn render(report: &Report, query: &Query) -> String {
    let sections = match query {
        Query::Busiest if report.runners.is_empty() => {
            vec!["No runner has polled these pods since they started.\n".into()]
        }
        Query::Runner(text) if report.runners.is_empty() => vec![format!(
            "These pods have had no poll from {text:?} since they started. The runner may be \
             stopped, busy with all the jobs that it may run, or silent for an hour after three \
             403s; or its polls go to other pods or past Paddock; or that is not the start of its \
             token.\n"
        )],
        Query::Job(id) if report.jobs.is_empty() => vec![format!(
            "Job {id} is not among the latest jobs of these pods. GitLab may not have assigned it \
             yet, or did so through a pod that has since gone or past Paddock. Search the logs for \
             its job_id.\n"
        )],
        Query::Busiest => vec![runners(report), jobs(report)],
        Query::Runner(_) => vec![managers(report), jobs(report)],
        Query::Job(_) => vec![jobs(report), managers(report)],
    };
    let sections: Vec<_> = sections
        .into_iter()
        .filter(|text| !text.is_empty())
        .collect();
    sections.join("\n")
}

fn runners(report: &Report) -> String {
    let rows = report.runners.iter().take(BUSIEST).map(|runner| {
        let busiest = runner
            .managers
            .iter()
            .max_by_key(|manager| manager.searches);
        [
            runner.runner.clone(),
            runner.searches.to_string(),
            runner.manager_count.to_string(),
            runner.parked_polls.to_string(),
            or_dash(busiest.and_then(|manager| manager.client)),
            or_dash(busiest.and_then(|manager| manager.latest.first()).map(told)),
        ]
    });
    table(
        [
            "RUNNER",
            "SEARCHES",
            "MANAGERS",
            "PARKED",
            "CLIENT",
            "LAST TOLD",
        ],
        rows,
    ) + "Searches are the polls that reached GitLab in the last 5 to 10 minutes.\n"
}

fn managers(report: &Report) -> String {
    let mut rows = Vec::new();
    for runner in &report.runners {
        for manager in &runner.managers {
            let mut latest = manager.latest.iter().map(told);
            let job = |job: &JobEntry| format!("{} {} {} ago", job.id, job.state, age(&job.at));
            rows.push([
                runner.runner.clone(),
                or_dash(manager.system_id.as_ref()),
                or_dash(manager.client),
                state(manager),
                manager.searches.to_string(),
                or_dash(manager.last_job.as_ref().map(job)),
                or_dash(latest.next()),
            ]);
            for earlier in latest {
                let mut row: [String; 7] = Default::default();
                row[6] = earlier;
                rows.push(row);
            }
        }
    }
    let heads = [
        "RUNNER",
        "SYSTEM ID",
        "CLIENT",
        "NOW",
        "SEARCHES",
        "LAST JOB",
        "LAST TOLD",
    ];
    let mut text = table(heads, rows);
    let unlisted = report
        .runners
        .iter()
        .map(|r| r.manager_count.saturating_sub(r.managers.len()));
    if let more @ 1.. = unlisted.sum::<usize>() {
        let _ = writeln!(
            text,
            "And {more} more managers; ask for one by its system id."
        );
    }
    text
}

fn jobs(report: &Report) -> String {
    let rows = report.jobs.iter().map(|job| {
        let meaning = match job.state.as_str() {
            "sending" => "the runner has not taken all of it yet",
            "delivered" => "written whole to the runner's connection, or its balancer's",
            "handing-back" => "the runner had left, and GitLab is being told to retry it",
            "handed-back" => "the runner had left, and GitLab was told to retry it",
            _ => "it reached no runner and is stuck; retry it",
        };
        [
            job.id.to_string(),
            job.runner.clone(),
            or_dash(job.system_id.as_ref()),
            format!("{} ago", age(&job.at)),
            format!("{}: {meaning}", job.state),
        ]
    });
    table(["JOB", "RUNNER", "SYSTEM ID", "WHEN", "STATE"], rows)
}

fn state(manager: &ManagerEntry) -> String {
    let parked = |since| match manager.rule {
        Some(rule) => format!("held by rule {rule} for {}", age(since)),
        None => format!("parked for {}", age(since)),
    };
    manager
        .parked_since
        .as_ref()
        .map_or("not parked".into(), parked)
}

fn told(entry: &OutcomeEntry) -> String {
    let reason = entry.forward_reason.as_ref();
    let reason = reason
        .map(|reason| format!(" ({reason})"))
        .unwrap_or_default();
    format!(
        "{} {}{reason} {} ago",
        entry.status,
        entry.outcome,
        age(&entry.at)
    )
}

fn age(time: &Time) -> String {
    let then = humantime::parse_rfc3339(&time.0).ok();
    let seconds = then
        .and_then(|then| then.elapsed().ok())
        .unwrap_or_default()
        .as_secs();
    let rounded = if seconds < 600 {
        seconds
    } else {
        seconds / 60 * 60
    };
    humantime::format_duration(Duration::from_secs(rounded)).to_string()
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// Empty if there are no rows. What a pod sent cannot steer the terminal.
fn table<const N: usize>(heads: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let printable = |cell: String| cell.replace(char::is_control, "?");
    let mut lines = vec![heads.map(String::from)];
    lines.extend(rows.into_iter().map(|row| row.map(printable)));
    if lines.len() == 1 {
        return String::new();
    }
    let width = |column: usize| {
        lines
            .iter()
            .map(|line| line[column].len())
            .max()
            .unwrap_or(0)
    };
    let widths: [usize; N] = std::array::from_fn(width);
    let mut text = String::new();
    for line in &lines {
        let cells = line
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "));
        let _ = writeln!(text, "{}", cells.collect::<String>().trim_end());
    }
    text
}
