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
        status::{OpenPolls, PodStatus, RedisState},
    },
};

/// A job's ticks, a runner's check and a search can take this long with managers to spare.
const USUAL_BACKLOG_SECONDS: u64 = 5;
/// Fewer failures than this are no trend.
pub const FEW_FAILURES: u64 = 5;
const HUNG_SECONDS: u64 = 15;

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
    #[serde(skip)]
    pub stall: Option<Stall>,
    /// Worst first.
    pub sets: Vec<Set>,
}

/// A way in which Rails gives out no jobs, although it sends no errors.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stall {
    Hangs {
        seconds: u64,
    },
    /// It has answered every search of the last minute with 429 or 403.
    TurnsAway,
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
        let last_minute = rails().map(|it| it.last_minute).sum();
        let polls: Vec<_> = pods.iter().map(|pod| &pod.status.polls).collect();
        let stall = stall(&polls, last_minute);
        let is_calm = failing.is_none() && stall.is_none() && pods.iter().all(can_all_park);
        Self {
            failing,
            stall,
            last_minute,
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

fn stall(pods: &[&OpenPolls], last_minute: Answers) -> Option<Stall> {
    let silence = pods.iter().map(|polls| polls.silent_seconds).max();
    let hang = silence.filter(|seconds| *seconds >= HUNG_SECONDS);
    let Answers {
        searches,
        throttled,
        refused,
        ..
    } = last_minute;
    // Made-up tokens get 403 too, while real runners are parked.
    let is_anyone_parked = pods.iter().any(|polls| polls.parked > 0);
    let real = throttled + if is_anyone_parked { 0 } else { refused };
    let turns_away = real >= FEW_FAILURES && throttled + refused == searches;
    (hang.map(|seconds| Stall::Hangs { seconds })).or(turns_away.then_some(Stall::TurnsAway))
}

/// Whether GitLab may offer one job to both. Nothing is known of a token that is not listed.
fn may_overlap(ours: &SetReport, theirs: &SetReport) -> bool {
    let takes_untagged = |set: &SetReport| set.name.contains("] untagged");
    match (&ours.tags, &theirs.tags) {
        (None, _) => true,
        (Some(_), None) => theirs.name != OTHER_SETS,
        (Some(a), Some(b)) => {
            a.iter().any(|tag| b.contains(tag))
                || (takes_untagged(ours) && (takes_untagged(theirs) || b.is_empty()))
        }
    }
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
    // A set is also ticked for the jobs that others take. So its backlog counts only if its own
    // jobs are seen to wait, or no other that could have taken them has had a job meanwhile.
    for set in sets
        .iter_mut()
        .filter(|set| is_calm && set.shortage.is_some())
    {
        let ours = &by_name[&*set.name];
        let mut waits = ours.iter().filter_map(|it| it.waits.last_seconds);
        let has_waited = waits.any(|seconds| seconds >= USUAL_BACKLOG_SECONDS as f64);
        let ours = ours.iter().find(|it| it.tags.is_some()).unwrap_or(&ours[0]);
        let lasted = set.backlog.map_or(0, |backlog| backlog.seconds);
        let is_rival = |other: &&SetReport| {
            let had_job = other.seconds_since_job.is_some_and(|ago| ago <= lasted + 1);
            other.name != set.name && had_job && may_overlap(ours, other)
        };
        if has_waited || !by_name.values().flatten().any(is_rival) {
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
        reports[3].seconds_since_job = Some(2);
        reports[3].tags = Some(vec!["docker".into()]);
        reports[5].tags = Some(vec!["gpu".into()]);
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
        reports[5].tags = Some(vec!["docker".into(), "gpu".into()]);
        assert_eq!(worst(&reports[..8], true), Some(Shortage::Possible));
    }

    #[test]
    fn rails_stalls_if_it_hangs_or_turns_every_real_runner_away() {
        let found = |parked, silent_seconds, (searches, throttled, refused)| {
            let polls = OpenPolls {
                parked,
                queued: 0,
                searching: 1,
                silent_seconds,
            };
            stall(
                &[&polls],
                Answers {
                    searches,
                    throttled,
                    refused,
                    ..Answers::default()
                },
            )
        };
        assert_eq!(found(9, 20, (0, 0, 0)), Some(Stall::Hangs { seconds: 20 }));
        assert_eq!(found(9, 0, (8, 8, 0)), Some(Stall::TurnsAway));
        assert_eq!(found(0, 0, (8, 0, 8)), Some(Stall::TurnsAway));
        assert_eq!(found(9, 0, (8, 0, 8)), None);
        assert_eq!(found(9, 2, (9, 8, 0)), None);
    }
}
