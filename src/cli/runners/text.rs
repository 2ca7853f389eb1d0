//! A report as tables for a terminal.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    cli::terminal::{age, counted, or_dash, sections, span, table},
    telemetry::{
        JobState, Label,
        runners::{
            JobEntry, ManagerEntry, MergedNotes, Moment, OutcomeEntry, Profile, Query, Report,
            RunnerEntry, ShortToken, State, SystemId,
        },
    },
};

/// How many runners fit a screen, and how many connected managers.
const MOST_ROWS: usize = 20;
/// Of the managers that are not connected, while there are some that are.
const FEW_ROWS: usize = 5;
/// Up to this many managers, their earlier answers are shown too.
const WITH_HISTORY: usize = 5;

pub fn render(report: &Report, query: &Query, known: &MergedNotes, pods: usize) -> String {
    let now = known.now;
    let memory = format!(
        "Asked {}. A pod knows only the polls since its start, and the youngest started {} ago.\n",
        counted(pods, "pod"),
        span(now.since(known.last_start)),
    );
    let (runners, managers) = (runners(report, now), managers(report, now));
    sections(match query {
        Query::Job(id) if report.jobs.is_empty() => vec![no_job(*id) + &memory],
        Query::Job(_) => vec![jobs(report, now), managers, meanings(report)],
        Query::Busiest if report.runners.is_empty() => {
            vec![format!("No runner has polled in the last hour.\n{memory}")]
        }
        Query::Busiest => vec![summary(report), runners, jobs(report, now)],
        _ if report.runners.is_empty() => vec![no_runner(query, known.has_listing) + &memory],
        _ if report.states.is_empty() => vec![
            runners,
            format!("GitLab lists that, but no poll has come from it. {WHY_NO_POLL}{memory}"),
        ],
        _ => vec![
            summary(report),
            runners,
            managers,
            jobs(report, now),
            meanings(report),
        ],
    })
}

const WHY_NO_POLL: &str = "It may be stopped, full of jobs, or silent for an hour after three 403s, \
    or its polls go past Paddock.\n";

fn no_runner(query: &Query, has_listing: bool) -> String {
    let (name, advice) = match query {
        Query::Address(address) => (address.to_string(), ""),
        Query::Token(text) | Query::Text(text) if has_listing => (
            text.clone(),
            "GitLab lists no runner with that token, id, description or those tags.\n",
        ),
        Query::Token(start) => (start.clone(), ""),
        Query::Text(text) => (
            text.clone(),
            "To find a runner by its id, description or tags, Paddock needs GitLab's list of runners \
             (gitlab.api_token_file).\n",
        ),
        _ => (String::new(), ""),
    };
    format!("These pods have had no poll from {name:?}. {WHY_NO_POLL}{advice}")
}

fn no_job(id: u64) -> String {
    format!(
        "Job {id} is not among the latest jobs of these pods. Paddock learns of a job only when \
         GitLab assigns it.\nIf it is pending, run `paddock status`, and `paddock runners` with its \
         tags or with a runner that should take it.\nIf it has started, search the logs for its job_id.\n"
    )
}

fn summary(report: &Report) -> String {
    let managers = counted(report.states.values().sum(), "manager");
    let runners = counted(report.runner_count, "runner");
    format!("{runners} with {managers}: {}.\n", states(&report.states))
}

fn states(states: &BTreeMap<State, usize>) -> String {
    let counts = states
        .iter()
        .map(|(state, count)| format!("{count} {}", state.label()));
    counts.collect::<Vec<_>>().join(", ")
}

fn runners(report: &Report, now: Moment) -> String {
    let row = |runner: &RunnerEntry| {
        let busiest = runner.managers.iter().min_by_key(|it| Reverse(it.searches));
        let profiles: Vec<_> = runner.gitlab.iter().map(profile).collect();
        [
            short(runner.runner),
            runner.searches.to_string(),
            runner.manager_count.to_string(),
            runner.parked_polls.to_string(),
            or_dash(busiest.and_then(|manager| manager.client)),
            or_dash(runner.last_told.map(|entry| told(&entry, now))),
            profiles.join(" or "),
        ]
    };
    let heads = [
        "RUNNER",
        "SEARCHES",
        "CONNECTED",
        "PARKED",
        "CLIENT",
        "LAST TOLD",
        "IN GITLAB",
    ];
    let text = table(heads, report.runners.iter().take(MOST_ROWS).map(row));
    match report.runner_count.saturating_sub(MOST_ROWS) {
        0 => text,
        more => format!("{text}And {more} more.\n"),
    }
}

fn profile(profile: &Profile) -> String {
    let Profile {
        description, tags, ..
    } = profile;
    let paused = if profile.paused { " PAUSED" } else { "" };
    format!(
        "#{}{paused} {description:.40} [{:.60}]",
        or_dash(profile.id),
        tags.0.join(",")
    )
}

fn managers(report: &Report, now: Moment) -> String {
    let all = (report.runners.iter()).flat_map(|runner| {
        runner
            .managers
            .iter()
            .map(|manager| (runner.runner, manager))
    });
    let (mut shown, mut others): (Vec<_>, Vec<_>) =
        all.partition(|(_, it)| it.state.is_connected());
    shown.sort_by_key(|(_, manager)| manager.state);
    shown.truncate(MOST_ROWS);
    others.sort_by_key(|(_, manager)| Reverse(manager.latest.first().map(|it| it.at)));
    others.truncate(if shown.is_empty() {
        MOST_ROWS
    } else {
        FEW_ROWS
    });
    shown.extend(others);

    let has_history = shown
        .iter()
        .filter(|(_, it)| it.state.is_connected())
        .count()
        <= WITH_HISTORY;
    let mut rows = Vec::new();
    for (number, (runner, manager)) in shown.iter().enumerate() {
        let mut latest = manager.latest.iter().map(|entry| told(entry, now));
        let job =
            |job: &JobEntry| format!("{} {} {} ago", job.id, job.state.label(), age(job.at, now));
        rows.push([
            short(*runner),
            system_id(manager.system_id),
            or_dash(manager.client),
            state(manager, now),
            manager.searches.to_string(),
            or_dash(manager.last_job.as_ref().map(job)),
            or_dash(latest.next()),
        ]);
        for earlier in latest.filter(|_| has_history && number < WITH_HISTORY) {
            let mut row: [String; 7] = Default::default();
            row[6] = earlier;
            rows.push(row);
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
    let text = table(heads, rows);
    match report
        .states
        .values()
        .sum::<usize>()
        .saturating_sub(shown.len())
    {
        0 => text,
        more => format!("{text}And {more} more; ask for one by its system id or its address.\n"),
    }
}

fn state(manager: &ManagerEntry, now: Moment) -> String {
    let label = manager.state.label();
    let quiet = or_dash(manager.latest.first().map(|told| age(told.at, now)));
    let parked =
        (manager.parked_since).map_or(String::new(), |it| format!(", parked for {}", age(it, now)));
    match (manager.state, manager.rule, &manager.neighbour) {
        (State::Held, Some(rule), _) => format!("held by rule {rule}{parked}"),
        (State::Idle, Some(rule), _) => format!("idle, delayed by rule {rule}{parked}"),
        (State::Idle | State::Held, ..) => format!("{label}{parked}"),
        (State::Refused | State::Left, ..) => format!("{label} {quiet} ago"),
        (_, _, Some(other)) => {
            let (state, runner) = (other.state.label(), short(other.runner));
            format!("{label} for {quiet}, but {state} as {runner}")
        }
        _ => format!("{label} for {quiet}"),
    }
}

/// What each state that occurs does and does not show.
fn meanings(report: &Report) -> String {
    let meaning = |state: &State| {
        let text = match state {
            State::Held => {
                "it asks for jobs, and a rule lets it have none. `paddock status` lists the rules."
            }
            State::Idle => {
                "it is asking for a job. A machine that lost power looks like this until its poll ends."
            }
            State::Busy => {
                "it took a job and has not asked since, as a full runner does. Whether it has died since is unknown; see the job's log."
            }
            State::Refused => {
                "GitLab does not know its token. After three 403s it stays away for an hour, or until it is restarted."
            }
            State::Left => {
                "it hung up while it waited for a job, and has not come back: it was stopped, or its connection was cut."
            }
            State::Silent => {
                "it got no job and has not asked again. It is dead or cut off, unless it is full of other runners' jobs, waits out a 429, or polls elsewhere."
            }
            State::Gone => "nothing has come from it for over an hour.",
        };
        format!("{}: {text}\n", state.label())
    };
    report.states.keys().map(meaning).collect()
}

fn jobs(report: &Report, now: Moment) -> String {
    let rows = report.jobs.iter().take(MOST_ROWS).map(|job| {
        let meaning = match job.state {
            JobState::Sending => "the runner has not taken all of it yet",
            JobState::Delivered => "written whole to the runner's connection, or its balancer's",
            JobState::HandingBack => "the runner had left, and GitLab is being told to retry it",
            JobState::HandedBack => "the runner had left, and GitLab was told to retry it",
            JobState::Undelivered => "it reached no runner and is stuck; retry it",
        };
        [
            job.id.to_string(),
            short(job.runner),
            system_id(job.system_id),
            format!("{} ago", age(job.at, now)),
            format!("{}: {meaning}", job.state.label()),
        ]
    });
    table(["JOB", "RUNNER", "SYSTEM ID", "WHEN", "STATE"], rows)
}

fn told(entry: &OutcomeEntry, now: Moment) -> String {
    let reason = entry.forward_reason;
    let reason = reason.map_or(String::new(), |it| format!(" ({})", it.label()));
    let (status, outcome) = (entry.status, entry.outcome.label());
    format!("{status} {outcome}{reason} {} ago", age(entry.at, now))
}

fn short(runner: ShortToken) -> String {
    or_dash(runner.text())
}

fn system_id(id: Option<SystemId>) -> String {
    or_dash(id.as_ref().and_then(SystemId::text))
}
