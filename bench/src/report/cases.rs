//! The comparison of cases, with a column for each.

use std::collections::BTreeSet;

use super::table::{Cell, Row, Section, Table};
use super::{Case, Ending, Percentiles, Replacement, Searches, Seconds, number};
use crate::fleet::Counts;

pub(super) fn compare(cases: &[Case], heading: fn(&Case) -> &String) -> Table {
    let mut sections = vec![requests(cases), jobs(cases)];
    if cases.iter().any(|case| !case.replacements.is_empty()) {
        sections.insert(1, rollout(cases));
    }
    if cases.iter().any(|case| case.searches.is_some()) {
        sections.push(searches(cases));
    }
    table(cases, heading, sections)
}

/// The few figures by which a run is judged.
#[cfg(feature = "commands")]
pub(super) fn summary(cases: &[Case]) -> Table {
    let pick_up = |label, pick: fn(Percentiles) -> Seconds| {
        row(cases, label, |case| {
            Cell::optional(case.observed.jobs.pick_up.map(pick))
        })
    };
    let mut rows = vec![
        row(cases, "Pod restarts seen", |case| {
            Cell::optional(Some(case.restarts()).filter(|count| *count > 0))
        }),
        row(cases, "Requests that failed", |case| {
            Cell::fault(case.observed.requests().failed())
        }),
        row(cases, "Jobs that were lost", |case| {
            Cell::fault(case.observed.jobs.lost)
        }),
        pick_up("Half of the jobs started within", |times| times.p50),
        pick_up("The slowest job started after", |times| times.max),
        row(cases, "Searches in Rails for each job", |case| {
            Cell::optional(case.searches_for_each_job().map(number))
        }),
    ];
    rows.retain(|row| row.cells.iter().any(|cell| *cell != Cell::absent()));
    let title = String::new();
    table(cases, |case| &case.title, vec![Section { title, rows }])
}

fn table(cases: &[Case], heading: fn(&Case) -> &String, sections: Vec<Section>) -> Table {
    let headings = cases.iter().map(heading).cloned();
    Table {
        title: "Figures".to_owned(),
        headings: [String::new()].into_iter().chain(headings).collect(),
        sections,
    }
}

fn row(cases: &[Case], label: impl ToString, cell: impl Fn(&Case) -> Cell) -> Row {
    Row {
        label: label.to_string(),
        cells: cases.iter().map(cell).collect(),
    }
}

fn requests(cases: &[Case]) -> Section {
    let statuses: BTreeSet<_> = cases
        .iter()
        .flat_map(|case| case.observed.requests().statuses.into_keys())
        .collect();
    let by_status = statuses.into_iter().map(|status| {
        row(cases, status, |case| {
            match case.observed.requests().status(status) {
                count if !Counts::is_error(status) => Cell::count(count),
                count => Cell::fault(count),
            }
        })
    });
    let failures = [
        row(cases, "transport errors", |case| {
            Cell::fault(case.observed.requests().unanswered())
        }),
        row(cases, "failed polls", |case| {
            Cell::fault(case.observed.polls.failed())
        }),
        row(cases, "other failed requests", |case| {
            Cell::fault(case.observed.other_requests.failed())
        }),
    ];
    Section {
        title: "Responses".to_owned(),
        rows: by_status.chain(failures).collect(),
    }
}

fn searches(cases: &[Case]) -> Section {
    let count = |label, pick: fn(&Searches) -> u64| {
        row(cases, label, |case| {
            let searches = case.searches.as_ref();
            searches.map_or(Cell::absent(), |it| Cell::count(pick(it)))
        })
    };
    let rows = vec![
        count("made", |searches| searches.made),
        count("put off past the end", |searches| searches.put_off),
        row(cases, "both, for each job", |case| {
            Cell::optional(case.searches_for_each_job().map(number))
        }),
    ];
    Section {
        title: "Searches in Rails".to_owned(),
        rows,
    }
}

fn rollout(cases: &[Case]) -> Section {
    let ended = |case: &Case, ending| {
        case.replacements
            .iter()
            .filter(|pod| pod.ending == ending)
            .count() as u64
    };
    let rows = vec![
        row(cases, "replacements", |case| {
            Cell::plain(case.replacements.len())
        }),
        row(cases, "ended by SIGKILL", |case| {
            Cell::fault(ended(case, Ending::Killed))
        }),
        row(cases, "other unclean exits", |case| {
            Cell::fault(ended(case, Ending::Unclean))
        }),
        row(cases, "polls released, median", |case| {
            release(&case.replacements, |times| times.p50)
        }),
        row(cases, "polls released, worst", |case| {
            release(&case.replacements, |times| times.max)
        }),
        row(cases, "exit, median", |case| {
            Cell::optional(case.exits().map(|times| times.p50))
        }),
        row(cases, "exit, worst", |case| {
            Cell::optional(case.exits().map(|times| times.max))
        }),
        row(cases, "whole rollout", |case| Cell::optional(case.rollout)),
    ];
    Section {
        title: "Rollout".to_owned(),
        rows,
    }
}

/// A pod that ended with polls still parked counts as having taken for ever.
fn release(pods: &[Replacement], pick: fn(Percentiles) -> Seconds) -> Cell {
    const NEVER: Seconds = Seconds(f64::INFINITY);
    let times = pods
        .iter()
        .filter(|pod| pod.parked.is_some())
        .map(|pod| pod.released_after.unwrap_or(NEVER));
    match Percentiles::of(times.collect()).map(pick) {
        Some(time) if time == NEVER => Cell {
            text: "never".to_owned(),
            bad: true,
        },
        time => Cell::optional(time),
    }
}

fn jobs(cases: &[Case]) -> Section {
    let pick_up = |label, pick: fn(Percentiles) -> Seconds| {
        row(cases, label, |case| {
            Cell::optional(case.observed.jobs.pick_up.map(pick))
        })
    };
    let rows = vec![
        row(cases, "queued", |case| {
            Cell::count(case.observed.jobs.queued)
        }),
        row(cases, "assigned", |case| {
            Cell::count(case.observed.jobs.assigned)
        }),
        row(cases, "received by a runner", |case| {
            Cell::count(case.observed.jobs.received)
        }),
        row(cases, "finished", |case| {
            Cell::count(case.observed.jobs.finished)
        }),
        row(cases, "recovered by a retry", |case| {
            Cell::count(case.observed.jobs.recovered)
        }),
        row(cases, "lost", |case| Cell::fault(case.observed.jobs.lost)),
        row(cases, "duplicated", |case| {
            Cell::fault(case.observed.jobs.duplicated)
        }),
        pick_up("pick-up, p50", |times| times.p50),
        pick_up("pick-up, p90", |times| times.p90),
        pick_up("pick-up, p99", |times| times.p99),
        pick_up("pick-up, worst", |times| times.max),
    ];
    Section {
        title: "Jobs".to_owned(),
        rows,
    }
}
