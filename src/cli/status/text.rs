//! A deployment on one screen.

use std::{collections::BTreeMap, time::Duration};

use super::{
    deployment::{Answered, Deployment, Set, Shortage},
    problems::Problem,
};
use crate::{
    cli::terminal::{age, counted, or_dash, printable, sections, span, table},
    telemetry::{Label, runners::Answers, status::RedisState},
};

/// Of problems, of pods, of rules and of sets.
const MOST_ROWS: usize = 10;
const MOST_NAMES: usize = 3;

pub fn render(deployment: &Deployment, problems: &[Problem]) -> String {
    let facts = [redis(deployment), rails(deployment), rules(deployment)].concat();
    match deployment.pods.is_empty() {
        true => verdict(problems, &deployment.sets),
        false => sections([
            verdict(problems, &deployment.sets),
            pods(deployment),
            lines(facts),
            sets(&deployment.sets),
        ]),
    }
}

fn lines(lines: Vec<String>) -> String {
    lines.iter().map(|line| printable(line) + "\n").collect()
}

fn rest(count: usize) -> Option<String> {
    let more = count.checked_sub(MOST_ROWS).filter(|more| *more > 0)?;
    Some(format!("And {more} more, which --json lists."))
}

fn verdict(problems: &[Problem], sets: &[Set]) -> String {
    let line = |problem: &Problem| match problem.pods.len() {
        0 => format!("PROBLEM  {}", problem.message),
        1..=MOST_NAMES => format!("PROBLEM  {}: {}", problem.pods.join(", "), problem.message),
        count => format!("PROBLEM  {count} pods: {}", problem.message),
    };
    let shown = problems.iter().take(MOST_ROWS).map(line);
    match problems.is_empty() {
        true if sets.iter().any(|set| set.shortage.is_some()) => {
            "No certain problem, but the sets that are marked below may lack capacity.\n".into()
        }
        true => "No problem found.\n".into(),
        false => lines(shown.chain(rest(problems.len())).collect()),
    }
}

fn pods(deployment: &Deployment) -> String {
    let row = |Answered { status: pod, .. }: &Answered| {
        let good = pod.pumas.iter().filter(|puma| puma.fault.is_none()).count();
        let redis = match &pod.redis.outage {
            Some(outage) => format!("away for {}", age(outage.since, pod.now.0)),
            None => pod.redis.state.label().into(),
        };
        [
            pod.name.clone(),
            pod.version.clone(),
            pod.phase.clone(),
            age(pod.started, pod.now.0),
            pod.polls.parked.to_string(),
            pod.polls.queued.to_string(),
            pod.polls.searching.to_string(),
            pod.rails.last_minute.failed.to_string(),
            format!("{good}/{}", pod.pumas.len()),
            redis,
        ]
    };
    let heads = [
        "POD",
        "VERSION",
        "PHASE",
        "AGE",
        "PARKED",
        "QUEUED",
        "SEARCHING",
        "FAILED",
        "PUMAS",
        "REDIS",
    ];
    let pods = &deployment.pods;
    table(heads, pods.iter().take(MOST_ROWS).map(row)) + &lines(Vec::from_iter(rest(pods.len())))
}

fn redis(deployment: &Deployment) -> Vec<String> {
    let (all, now) = (
        deployment.pods.iter().map(|pod| &pod.status.redis),
        deployment.now(),
    );
    let mut users = BTreeMap::<_, usize>::new();
    for redis in all
        .clone()
        .filter(|it| matches!(it.state, RedisState::Up | RedisState::Left))
    {
        *users
            .entry((redis.node.as_ref(), redis.role.as_ref()))
            .or_default() += 1;
    }
    let in_use = users.iter().map(|((node, role), pods)| {
        format!(
            "{} ({}) on {}",
            or_dash(*node),
            or_dash(*role),
            counted(*pods, "pod")
        )
    });
    let mut lines = vec![match in_use.collect::<Vec<_>>().join(", ") {
        _ if all.clone().all(|it| it.state == RedisState::Unused) => {
            "Redis     None is set, so no poll is parked.".into()
        }
        nodes if nodes.is_empty() => "Redis     No pod has a link.".into(),
        nodes => format!("Redis     {nodes}."),
    }];
    if let Some(change) = all
        .clone()
        .filter_map(|it| it.last_change.as_ref())
        .max_by_key(|it| it.at)
    {
        lines.push(format!(
            "          It changed from {} {} ago.",
            change.from,
            age(change.at, now)
        ));
    }
    if let Some(gap) = all.filter_map(|it| it.last_gap).max_by_key(|it| it.ended) {
        let (seconds, ago) = (gap.seconds, age(gap.ended, now));
        lines.push(format!(
            "          The last gap in a link took {seconds:.1}s, and ended {ago} ago."
        ));
    }
    lines
}

fn rails(deployment: &Deployment) -> Vec<String> {
    let Answers {
        searches,
        failed,
        throttled,
        refused,
        ..
    } = deployment.last_minute;
    let mut lines = vec![format!(
        "Rails     Of {searches} searches in the last minute, {failed} failed, {throttled} got 429 and {refused} got 403."
    )];
    let pumas = deployment.pods.iter().flat_map(|pod| &pod.status.pumas);
    let faults: BTreeMap<_, _> = pumas
        .filter_map(|it| Some((&it.address, it.fault.as_ref()?)))
        .collect();
    let faults = faults.iter().take(MOST_NAMES);
    lines.extend(faults.map(|(address, fault)| format!("          {address} {fault}.")));

    let Answers { searches, jobs, .. } = deployment.last_five_minutes;
    let each =
        (deployment.searches_per_job).map_or(String::new(), |it| format!(", or {it:.1} for each"));
    let jobs = counted(jobs as usize, "job");
    lines.push(format!(
        "Searches  {searches} for {jobs} in the last 5 minutes{each}."
    ));
    lines
}

/// Pods differ while a change reaches them, or if one could not apply it.
fn rules(deployment: &Deployment) -> Vec<String> {
    let mut lists = BTreeMap::<&[String], usize>::new();
    for pod in &deployment.pods {
        *lists.entry(&pod.status.rules).or_default() += 1;
    }
    let mut lines = Vec::new();
    for (rules, pods) in &lists {
        if lists.len() > 1 {
            lines.push(format!("On {}:", counted(*pods, "pod")));
        }
        let numbered = (1..).zip(rules.iter().take(MOST_ROWS));
        lines.extend(numbered.map(|(number, rule)| format!("{number}. {rule}")));
        lines.extend(
            rules
                .is_empty()
                .then(|| "None.".into())
                .or(rest(rules.len())),
        );
    }
    let heads = ["Rules"].into_iter().chain(std::iter::repeat(""));
    heads
        .zip(lines)
        .map(|(head, line)| format!("{head:10}{line}"))
        .collect()
}

fn sets(sets: &[Set]) -> String {
    let row = |set: &Set| {
        let backlog = set.backlog.map(|backlog| match backlog.jobs {
            0 => "0".into(),
            jobs => format!("{jobs} for {}", span(Duration::from_secs(backlog.seconds))),
        });
        [
            set.name.clone(),
            set.idle_managers.to_string(),
            set.ruled_managers.to_string(),
            backlog.unwrap_or("unknown".into()),
            set.jobs.to_string(),
            or_dash(
                set.mean_wait_seconds
                    .map(|seconds| format!("{seconds:.1}s")),
            ),
            match set.shortage {
                Some(Shortage::Likely) => "NO CAPACITY".into(),
                Some(Shortage::Possible) => "no capacity?".into(),
                None => String::new(),
            },
        ]
    };
    let heads = ["SET", "IDLE", "RULED", "BACKLOG", "JOBS", "MEAN WAIT", ""];
    let shown = &sets[..sets.len().min(MOST_ROWS)];
    let is_doubtful = shown
        .iter()
        .any(|set| set.shortage == Some(Shortage::Possible));
    let doubt = "no capacity?: other runners may have taken its jobs, or its managers may be waiting for Rails.";
    let notes = rest(sets.len())
        .into_iter()
        .chain(is_doubtful.then(|| doubt.into()));
    table(heads, shown.iter().map(row)) + &lines(notes.collect())
}
