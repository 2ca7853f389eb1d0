//! What is wrong with a deployment, which decides the exit status.

use std::time::Duration;

use serde::Serialize;

use super::deployment::{Answered, Deployment, FEW_FAILURES, Set, Shortage, Stall};
use crate::{
    cli::terminal::{age, counted, span},
    telemetry::status::{PodStatus, RedisState},
};

#[derive(Serialize)]
pub struct Verdict<'a> {
    pub ok: bool,
    pub problems: &'a [Problem],
    #[serde(flatten)]
    pub deployment: &'a Deployment,
}

#[derive(Serialize)]
pub struct Problem {
    pub kind: Kind,
    /// The pods that have it. Empty if it is the whole deployment's.
    pub pods: Vec<String>,
    pub message: String,
}

/// Worst first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    RailsFailing,
    NoPuma,
    RedisAway,
    RedisLeft,
    PodSilent,
    ReloadFailed,
    ListingFailed,
    NoCapacity,
}

pub fn find(deployment: &Deployment) -> Vec<Problem> {
    let mut problems: Vec<Problem> = Vec::new();
    let mut add = |kind: Kind, pod: Option<&String>, message: String| match problems
        .iter_mut()
        .find(|it| it.message == message)
    {
        Some(same) => same.pods.extend(pod.cloned()),
        None => problems.push(Problem {
            kind,
            pods: pod.into_iter().cloned().collect(),
            message,
        }),
    };
    if let Some(message) = failing_rails(deployment) {
        add(Kind::RailsFailing, None, message);
    }
    for Answered { status, .. } in &deployment.pods {
        for (kind, message) in of_pod(status) {
            add(kind, Some(&status.name), message);
        }
    }
    for silent in &deployment.pods_silent {
        add(
            Kind::PodSilent,
            Some(&silent.pod),
            format!("No answer: {}.", silent.error),
        );
    }
    for set in deployment
        .sets
        .iter()
        .filter(|set| set.shortage == Some(Shortage::Likely))
    {
        add(Kind::NoCapacity, None, no_capacity(set));
    }
    problems.sort_by_key(|problem| problem.kind);
    problems
}

pub fn put_first(pods: &mut [Answered], problems: &[Problem]) {
    let is_named = |name: &String| problems.iter().any(|it| it.pods.contains(name));
    pods.sort_by_cached_key(|Answered { status, .. }| {
        let is_plain = status.phase == "serving" && status.rails.last_minute.failed == 0;
        (!is_named(&status.name), is_plain, status.name.clone())
    });
}

/// A run of failures shows an outage at once, however many searches worked just before it. A
/// share shows one that spares some searches.
fn failing_rails(deployment: &Deployment) -> Option<String> {
    let (failed, searches) = (
        deployment.last_minute.failed,
        deployment.last_minute.searches,
    );
    let counts = format!("{failed} of {searches} searches failed in the last minute");
    match deployment.failing {
        Some(run) => Some(format!(
            "Rails is failing: polls have got {} for {}, and {counts}.",
            run.status,
            age(run.since, deployment.now()),
        )),
        _ if failed >= FEW_FAILURES && failed * 10 >= searches => Some(format!(
            "Rails is failing in part, or has just recovered: {counts}."
        )),
        _ => deployment.stall.map(|stall| match stall {
            Stall::Hangs { seconds } => format!(
                "Rails hangs: a pod has had no answer to its searches for {}.",
                span(Duration::from_secs(seconds)),
            ),
            Stall::TurnsAway => format!(
                "Rails has turned all {searches} searches of the last minute away, with 429 or 403."
            ),
        }),
    }
}

fn of_pod(pod: &PodStatus) -> Vec<(Kind, String)> {
    let mut found = Vec::new();
    if pod.pumas.iter().all(|puma| puma.fault.is_some()) {
        let message = match pod.pumas.first() {
            Some(puma) => format!(
                "No Puma is in good health: {} {}.",
                puma.address,
                puma.fault.as_deref().unwrap_or_default(),
            ),
            None => "No name of the jobs pool resolves.".into(),
        };
        found.push((Kind::NoPuma, message));
    }
    match (pod.redis.state, &pod.redis.outage) {
        (RedisState::Away, outage) => {
            let cause = outage.as_ref().map_or("connecting", |outage| &outage.error);
            let message = format!("Redis is away, so polls go to Rails: {cause}.");
            found.push((Kind::RedisAway, message));
        }
        (RedisState::Left, _) => found.push((
            Kind::RedisLeft,
            "GitLab does not use this Redis, so polls go to Rails. Set the one that GitLab gives to \
             Workhorse."
                .into(),
        )),
        (RedisState::Up | RedisState::Unused, _) => {}
    }
    if pod.reload_failed {
        let message = "The config file is bad, so older settings are in force. The log says why.";
        found.push((Kind::ReloadFailed, message.into()));
    }
    if pod.listing_works == Some(false) {
        let message =
            "GitLab's runners cannot be listed, so each token searches alone. The log says why.";
        found.push((Kind::ListingFailed, message.into()));
    }
    found
}

fn no_capacity(set: &Set) -> String {
    let (jobs, seconds) = set.backlog.map_or((0, 0), |it| (it.jobs, it.seconds));
    let ruled = match set.ruled_managers {
        0 => String::new(),
        count => format!(
            " Rules hold back or delay {}.",
            counted(count as usize, "manager")
        ),
    };
    format!(
        "{} has no idle manager, and a backlog of up to {} for {}.{ruled}",
        set.name,
        counted(jobs as usize, "job"),
        span(Duration::from_secs(seconds)),
    )
}
