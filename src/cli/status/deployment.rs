//! The pods' answers, added up.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
};

use serde::Serialize;

use crate::{
    cli::pods::Silent,
    telemetry::{
        Backlog, OTHER_SETS, SetReport,
        runners::{Answers, Failing, Moment},
        status::{PodStatus, RedisState},
    },
};

/// A job's ticks, a runner's check and a search can take this long with managers to spare.
const USUAL_BACKLOG_SECONDS: u64 = 5;
/// Fewer failures than this are no trend.
pub const FEW_FAILURES: u64 = 5;

#[derive(Serialize)]
pub struct Answered {
    pub address: String,
    #[serde(flatten)]
    pub status: PodStatus,
}

#[derive(Serialize)]
pub struct Deployment {
    pub pods: Vec<Answered>,
    pub pods_silent: Vec<Silent>,
    pub last_minute: Answers,
    pub last_five_minutes: Answers,
    /// In the last five minutes. `None` if there was no job.
    pub searches_per_job: Option<f64>,
    /// The failures that no success on any pod has followed, if they are more than a few.
    pub failing: Option<Failing>,
    /// Worst first.
    pub sets: Vec<Set>,
}

#[derive(Debug, Default, Serialize)]
pub struct Set {
    pub name: String,
    /// Set if it has had a backlog for a while, and has no idle manager.
    pub shortage: Option<Shortage>,
    pub idle_managers: u64,
    pub ruled_managers: u64,
    pub backlog: Option<Backlog>,
    /// These two, since each pod first saw the set.
    pub jobs: u64,
    pub mean_wait_seconds: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shortage {
    /// Its backlog may be of jobs that other runners took, or its managers may be waiting for Rails.
    Possible,
    Likely,
}

impl Deployment {
    pub fn new(mut pods: Vec<Answered>, pods_silent: Vec<Silent>) -> Self {
        let mut seen = HashSet::new();
        pods.retain(|pod| seen.insert(pod.status.process));
        // A host may run several, under one name.
        let names: HashSet<_> = pods.iter().map(|pod| &pod.status.name).collect();
        if names.len() < pods.len() {
            (pods.iter_mut()).for_each(|pod| pod.status.name = pod.address.clone());
        }
        let rails = || pods.iter().map(|pod| pod.status.rails);
        let recent: Answers = rails().map(|it| it.last_five_minutes).sum();
        let failing = failing(&pods);
        // Only a parked poll counts as idle.
        let can_all_park = |pod: &Answered| {
            pod.status.redis.state == RedisState::Up && pod.status.polls.queued == 0
        };
        let is_calm = failing.is_none() && pods.iter().all(can_all_park);
        Self {
            failing,
            last_minute: rails().map(|it| it.last_minute).sum(),
            last_five_minutes: recent,
            searches_per_job: (recent.jobs > 0)
                .then(|| recent.searches as f64 / recent.jobs as f64),
            sets: combine(pods.iter().flat_map(|pod| &pod.status.sets), is_calm),
            pods,
            pods_silent,
        }
    }

    /// By the pods' clocks, since the asker's may be off.
    pub fn now(&self) -> Moment {
        let times = self.pods.iter().map(|pod| pod.status.now.0);
        times.max().unwrap_or_default()
    }
}

fn failing(pods: &[Answered]) -> Option<Failing> {
    let all = pods.iter().map(|pod| pod.status.rails);
    let last_success = all.clone().filter_map(|rails| rails.last_success).max();
    let runs = all.filter_map(|rails| rails.failing);
    let runs = runs.filter(|run| Some(run.last) > last_success);
    let newest = runs.clone().max_by_key(|run| run.last)?;
    let searches = runs.clone().map(|run| run.searches).sum();
    let since = runs.map(|run| run.since).min().max(last_success)?;
    (searches >= FEW_FAILURES).then_some(Failing {
        since,
        searches,
        ..newest
    })
}

fn combine<'a>(reports: impl Iterator<Item = &'a SetReport>, is_calm: bool) -> Vec<Set> {
    let mut by_name = BTreeMap::<&str, Vec<&SetReport>>::new();
    for report in reports {
        by_name.entry(&report.name).or_default().push(report);
    }
    let mut sets: Vec<_> = by_name
        .iter()
        .map(|(name, all)| Set::new(name, all))
        .collect();
    // A lone token is ticked for jobs that its peers take. Nothing tells who those are, so its
    // backlog counts only if its own jobs are seen to wait, or no runner at all is idle.
    let is_anyone_idle = sets.iter().any(|set| set.idle_managers > 0);
    for set in sets
        .iter_mut()
        .filter(|set| is_calm && set.shortage.is_some())
    {
        let mut waits = by_name[&*set.name]
            .iter()
            .filter_map(|it| it.waits.last_seconds);
        let has_waited = waits.any(|seconds| seconds >= USUAL_BACKLOG_SECONDS as f64);
        // A short token has no space, and a listed set's name has.
        if set.name.contains(' ') || has_waited || !is_anyone_idle {
            set.shortage = Some(Shortage::Likely);
        }
    }
    let is_empty = |set: &Set| set.idle_managers + set.ruled_managers + set.jobs == 0;
    sets.retain(|set| !(set.name == OTHER_SETS && is_empty(set)));
    sets.sort_by_key(|set| {
        let backlog = set.backlog.map_or((0, 0), |it| (it.seconds, it.jobs));
        let wait = set.mean_wait_seconds.unwrap_or(0.0) as u64;
        Reverse((
            set.name != OTHER_SETS,
            set.shortage,
            backlog,
            wait,
            set.jobs,
        ))
    });
    sets
}

impl Set {
    fn new(name: &str, reports: &[&SetReport]) -> Self {
        let sum = |count: fn(&SetReport) -> u64| reports.iter().map(|it| count(it)).sum::<u64>();
        // Each pod's is an upper estimate of the same queue.
        let backlogs = reports.iter().filter_map(|it| it.backlog);
        let backlog = backlogs.min_by_key(|it| (it.jobs, it.seconds));
        let (idle_managers, waits) = (sum(|it| it.idle_managers.into()), sum(|it| it.waits.count));
        let waited: f64 = reports.iter().map(|it| it.waits.total_seconds).sum();
        let has_lasted = |it: Backlog| it.jobs > 0 && it.seconds >= USUAL_BACKLOG_SECONDS;
        Self {
            name: name.into(),
            shortage: (idle_managers == 0 && backlog.is_some_and(has_lasted))
                .then_some(Shortage::Possible),
            idle_managers,
            ruled_managers: sum(|it| it.ruled_managers.into()),
            backlog,
            jobs: sum(|it| it.jobs),
            mean_wait_seconds: (waits > 0).then(|| waited / waits as f64),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_set_lacks_capacity_only_if_all_pods_agree_and_then_comes_first() {
        let report = |(name, idle_managers, backlog): (&str, u32, Option<(u32, u64)>)| SetReport {
            name: name.into(),
            idle_managers,
            backlog: backlog.map(|(jobs, seconds)| Backlog { jobs, seconds }),
            ..SetReport::default()
        };
        let mut reports = [
            ("an emptied set", 0, Some((9, 600))),
            ("an emptied set", 0, Some((0, 0))),
            ("idle elsewhere", 0, Some((9, 600))),
            ("idle elsewhere", 1, None),
            ("just ticked", 0, Some((1, 2))),
            ("a short set", 0, Some((4, 30))),
            ("a short set", 0, Some((3, 30))),
            ("a short set", 0, None),
            ("LoneBusy", 0, Some((7, 90))),
            (OTHER_SETS, 0, None),
            ("LoneSlow", 0, Some((2, 10))),
        ]
        .map(report);
        reports[10].waits.last_seconds = Some(40.0);
        let sets = combine(reports.iter(), true);
        let shown = sets
            .iter()
            .map(|it| (&*it.name, it.shortage, it.backlog.unwrap().jobs));
        let expected = [
            ("a short set", Some(Shortage::Likely), 3),
            ("LoneSlow", Some(Shortage::Likely), 2),
            ("LoneBusy", Some(Shortage::Possible), 7),
            ("idle elsewhere", None, 9),
            ("just ticked", None, 1),
            ("an emptied set", None, 0),
        ];
        assert_eq!(shown.collect::<Vec<_>>(), expected);

        let worst = |reports: &[SetReport], is_calm| combine(reports.iter(), is_calm)[0].shortage;
        assert_eq!(worst(&reports, false), Some(Shortage::Possible));
        assert_eq!(worst(&reports[8..9], true), Some(Shortage::Likely));
    }
}
