//! The answer to a query: the page at `/runners` for one pod, and `paddock runners` for all.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    net::IpAddr,
    num::NonZeroU8,
};

use serde::Serialize;

use super::{
    directory::RecentJob,
    manager::{JobNote, PollEnd},
    moment::{Moment, Time},
    name::{RunnerName, ShortToken, SystemId},
    profile::{Profile, Profiles},
    query::Query,
    sighting::{Sighting, State},
};
use crate::telemetry::outcome::{JobState, Outcome, Reason};

const MOST_RUNNERS: usize = 100;
const MOST_JOBS: usize = 100;
/// For each runner when all are listed, and for all runners together when some were asked for.
const FEW_MANAGERS: usize = 3;
const MOST_MANAGERS: usize = 1000;

#[derive(Debug, Serialize)]
pub struct Report {
    /// These two count the runners that are not listed as well.
    pub runner_count: usize,
    pub states: BTreeMap<State, usize>,
    /// The busiest first, or for a lookup those with a connected manager.
    pub runners: Vec<RunnerEntry>,
    /// The job that was asked for, or else the latest that reached no runner.
    pub jobs: Vec<JobEntry>,
}

#[derive(Debug, Default, Serialize)]
pub struct RunnerEntry {
    pub runner: ShortToken,
    /// Several, if GitLab lists several runners with this short token.
    pub gitlab: Vec<Profile>,
    /// Polls that reached GitLab in the last five to ten minutes.
    pub searches: u64,
    pub parked_polls: u64,
    /// Those that are connected.
    pub manager_count: usize,
    pub states: BTreeMap<State, usize>,
    /// The latest answer to any of its managers.
    pub last_told: Option<OutcomeEntry>,
    pub managers: Vec<ManagerEntry>,
}

#[derive(Debug, Serialize)]
pub struct ManagerEntry {
    pub system_id: Option<SystemId>,
    pub client: Option<IpAddr>,
    pub state: State,
    pub parked: bool,
    pub parked_since: Option<Time>,
    /// The number of the rule that holds or delays it.
    pub rule: Option<NonZeroU8>,
    pub searches: u32,
    /// Newest first.
    pub latest: Vec<OutcomeEntry>,
    pub last_job: Option<JobEntry>,
    /// For one that is silent: another runner on its machine that has since polled or taken a job.
    pub neighbour: Option<Neighbour>,
}

#[derive(Debug, Serialize)]
pub struct Neighbour {
    pub runner: ShortToken,
    pub state: State,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct OutcomeEntry {
    pub at: Time,
    pub outcome: Outcome,
    pub status: u16,
    pub forward_reason: Option<Reason>,
}

#[derive(Debug, Serialize)]
pub struct JobEntry {
    pub id: u64,
    pub at: Time,
    pub state: JobState,
    pub runner: ShortToken,
    pub system_id: Option<SystemId>,
}

impl From<PollEnd> for OutcomeEntry {
    fn from(end: PollEnd) -> Self {
        Self {
            at: Time(end.at),
            outcome: end.outcome,
            status: end.status,
            forward_reason: end.reason,
        }
    }
}

impl JobEntry {
    fn new(JobNote { id, at, state }: JobNote, name: RunnerName) -> Self {
        Self {
            id: id.get(),
            at: Time(at),
            state,
            runner: name.runner,
            system_id: name.known_system_id(),
        }
    }
}

impl ManagerEntry {
    fn new(sighting: &Sighting, state: State) -> Self {
        let ends = sighting.latest.into_iter().flatten();
        let mut latest: Vec<OutcomeEntry> = ends.map(Into::into).collect();
        latest.dedup_by_key(|it| (it.status, it.outcome, it.forward_reason));
        Self {
            system_id: sighting.name.known_system_id(),
            client: sighting.client,
            state,
            parked: sighting.parked > 0,
            parked_since: sighting.parked_since.map(Time),
            rule: sighting.ruling.map(|ruling| ruling.number),
            searches: sighting.searches,
            latest,
            last_job: (sighting.last_job).map(|job| JobEntry::new(job, sighting.name)),
            neighbour: None,
        }
    }

    fn last_told(&self) -> Option<Time> {
        self.latest.first().map(|told| told.at)
    }
}

impl RunnerEntry {
    /// Keeps `most` of the connected managers and as many of the others, so that neither hides the other.
    fn add(&mut self, sighting: &Sighting, state: State, most: usize) {
        self.searches += u64::from(sighting.searches);
        self.parked_polls += u64::from(sighting.parked);
        self.manager_count += usize::from(state.is_connected());
        *self.states.entry(state).or_default() += 1;
        let entry = ManagerEntry::new(sighting, state);
        if entry.last_told() > self.last_told.map(|told| told.at) {
            self.last_told = entry.latest.first().copied();
        }

        let rank = |it: &ManagerEntry| match it.state.is_connected() {
            true => (Some(it.state), Reverse(it.searches), None, it.system_id),
            false => (
                Some(State::Busy),
                Reverse(0),
                Some(Reverse(it.last_told())),
                it.system_id,
            ),
        };
        let place = self.managers.partition_point(|it| rank(it) <= rank(&entry));
        self.managers.insert(place, entry);
        let connected = self.managers.partition_point(|it| it.state.is_connected());
        self.managers.truncate(connected + most);
        self.managers.drain(most.min(connected)..connected);
    }
}

impl Report {
    /// `managers` goes through all of them each time that it is called. Times count from 1970.
    pub fn new<M: Iterator<Item = Sighting>>(
        managers: impl Fn() -> M,
        mut jobs: Vec<RecentJob>,
        profiles: &Profiles,
        query: &Query,
        now: Moment,
    ) -> Self {
        let selection = query.select(profiles);
        jobs.retain(|job| job.is_in(&selection));
        jobs.sort_by_key(|recent| Reverse(recent.job.at));
        jobs.truncate(MOST_JOBS);
        let is_wanted = |it: &Sighting| match query {
            Query::Busiest => it.state(now) != State::Gone,
            Query::Job(_) => jobs.iter().any(|job| job.name == it.name),
            _ => selection.has(it.name, it.client),
        };

        // Whether a lookup should show it early, and its searches.
        let mut weights = HashMap::<ShortToken, (bool, u64)>::new();
        weights.extend(selection.listed.iter().map(|runner| (*runner, (false, 0))));
        let mut states = BTreeMap::<State, usize>::new();
        for sighting in managers().filter(is_wanted) {
            let (state, weight) = (sighting.state(now), weights.entry(sighting.name.runner));
            let (is_early, searches) = weight.or_default();
            *is_early |= state.is_connected() && *query != Query::Busiest;
            *searches += u64::from(sighting.searches);
            *states.entry(state).or_default() += 1;
        }
        let runner_count = weights.len();
        let mut order: Vec<_> = weights.into_iter().collect();
        order.sort_unstable_by_key(|(runner, weight)| (Reverse(*weight), *runner));
        let entry = |(runner, _): (ShortToken, _)| RunnerEntry {
            runner,
            gitlab: profiles.of(runner).to_vec(),
            ..RunnerEntry::default()
        };
        let mut runners: Vec<_> = order.into_iter().take(MOST_RUNNERS).map(entry).collect();

        let most = match query {
            Query::Busiest => FEW_MANAGERS,
            _ => MOST_MANAGERS.div_ceil(runners.len().max(1)),
        };
        for sighting in managers().filter(is_wanted) {
            if let Some(entry) = runners
                .iter_mut()
                .find(|it| it.runner == sighting.name.runner)
            {
                entry.add(&sighting, sighting.state(now), most);
            }
        }
        Self {
            runner_count,
            states,
            runners,
            jobs: jobs
                .iter()
                .map(|it| JobEntry::new(it.job, it.name))
                .collect(),
        }
    }

    /// The machines of the managers that fell silent, most of which may only be full.
    pub fn silent_machines(&self) -> impl Iterator<Item = SystemId> {
        let managers = self.runners.iter().flat_map(|runner| &runner.managers);
        managers.filter_map(|it| it.system_id.filter(|_| it.state == State::Silent))
    }

    /// One process polls for all of its `[[runners]]` entries, and a job for any can fill it.
    pub fn add_neighbours<'a>(&mut self, others: impl Iterator<Item = &'a Sighting>, now: Moment) {
        let mut alive = HashMap::<SystemId, &Sighting>::new();
        for other in others.filter(|it| it.state(now) <= State::Busy) {
            let known = alive.entry(other.name.system_id).or_insert(other);
            *known = std::cmp::max_by_key(*known, other, |it| it.recency());
        }
        for manager in self.runners.iter_mut().flat_map(|it| &mut it.managers) {
            let id = manager.system_id.filter(|_| manager.state == State::Silent);
            let is_later = |other: &&&Sighting| {
                other.recency() >= (false, manager.last_told().map(|time| time.0))
            };
            let other = id.and_then(|id| alive.get(&id)).filter(is_later);
            manager.neighbour = other.map(|other| Neighbour {
                runner: other.name.runner,
                state: other.state(now),
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::manager::Manager, *};

    fn told(token: &str, system_id: &str, seconds: u64, status: u16) -> Sighting {
        let mut manager = Manager::new(0, RunnerName::new(token, system_id));
        let at = (seconds * 1000).into();
        let end = PollEnd {
            at,
            status,
            outcome: Outcome::Forwarded,
            reason: None,
        };
        manager.note(end, true);
        Sighting::new(&manager, None, at)
    }

    #[test]
    fn a_silent_manager_whose_machine_took_a_job_afterwards_is_told_from_a_dead_one() {
        let all = [
            told("glrt-SilentOneAndSoOnAndOn", "s_full", 10, 204),
            told("glrt-OtherEntryAndSoOnAndOn", "s_full", 11, 201),
            told("glrt-OtherEntryAndSoOnAndOn", "s_dead", 5, 201),
            told("glrt-SilentOneAndSoOnAndOn", "s_dead", 9, 204),
        ];
        let (query, now) = (Query::runner("SilentOn").unwrap(), 100_000.into());
        let profiles = Profiles::default();
        let mut report = Report::new(|| all.iter().cloned(), Vec::new(), &profiles, &query, now);
        assert_eq!(report.silent_machines().count(), 2);
        report.add_neighbours(all.iter(), now);
        let [full, dead] = &report.runners[0].managers[..] else {
            panic!("{report:?}");
        };
        let neighbour = full.neighbour.as_ref().unwrap();
        assert_eq!(
            (neighbour.runner.text(), neighbour.state),
            (Some("OtherEnt"), State::Busy)
        );
        assert!(dead.neighbour.is_none());
    }
}
