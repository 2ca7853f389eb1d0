//! The page at `/runners`, which `paddock runners` reads back and merges.

use std::{cmp::Reverse, collections::HashMap, net::IpAddr, time::SystemTime};

use serde::{Deserialize, Serialize};

use super::{
    directory::RecentJob,
    manager::{JobNote, Manager, Second},
    name::{RunnerName, ShortToken, SystemId, without_prefix},
};
use crate::telemetry::{label::Label, outcome::JobState};

const MOST_RUNNERS: usize = 100;
const MOST_JOBS: usize = 100;
/// For each runner, when all are listed and when some were asked for.
const FEW_MANAGERS: usize = 3;
const MOST_MANAGERS: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    /// The runners that cost the most searches.
    Busiest,
    /// A short token, a system id or a client's address.
    Runner(String),
    Job(u64),
}

impl Query {
    /// Cuts a token down to what GitLab shows, so that a whole one is neither sent nor kept.
    pub fn runner(text: &str) -> Self {
        let text = text.trim();
        let is_system_id = text.len() == 14 && matches!(text.get(..2), Some("s_" | "r_"));
        match without_prefix(text) {
            _ if is_system_id || text.parse::<IpAddr>().is_ok() => Self::Runner(text.into()),
            secret if secret.len() < 16 && secret == text => Self::Runner(text.into()),
            secret => Self::Runner(secret.chars().take(8).collect()),
        }
    }

    fn names(&self, name: &RunnerName, client: Option<IpAddr>) -> bool {
        let Self::Runner(text) = self else {
            return *self == Self::Busiest;
        };
        match text.parse::<IpAddr>() {
            Ok(address) => client == Some(address.to_canonical()),
            // A runner's own log shows one character more than GitLab does.
            Err(_) => {
                name.runner == ShortToken::new(text.chars())
                    || name.system_id == SystemId::new(text.chars())
            }
        }
    }
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Report {
    /// The busiest first.
    pub runners: Vec<RunnerEntry>,
    /// The job that was asked for, or else the latest that reached no runner.
    pub jobs: Vec<JobEntry>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
pub struct RunnerEntry {
    pub runner: String,
    /// Polls that reached GitLab in the last five to ten minutes.
    pub searches: u64,
    pub parked_polls: u64,
    pub manager_count: usize,
    pub managers: Vec<ManagerEntry>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct ManagerEntry {
    pub system_id: Option<String>,
    pub client: Option<IpAddr>,
    pub parked: bool,
    pub parked_since: Option<Time>,
    /// The number of the rule that holds its poll back.
    pub rule: Option<u8>,
    pub searches: u64,
    /// Newest first.
    pub latest: Vec<OutcomeEntry>,
    pub last_job: Option<JobEntry>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct OutcomeEntry {
    pub at: Time,
    pub outcome: String,
    pub status: u16,
    pub forward_reason: Option<String>,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct JobEntry {
    pub id: u64,
    pub at: Time,
    pub state: String,
    pub runner: String,
    pub system_id: Option<String>,
}

/// RFC 3339 in UTC, which sorts as text.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub String);

impl From<Second> for Time {
    fn from(second: Second) -> Self {
        Self(humantime::format_rfc3339_seconds(second.time()).to_string())
    }
}

impl JobEntry {
    fn new(JobNote { id, at, state }: JobNote, name: RunnerName) -> Self {
        Self {
            id: id.get(),
            at: at.into(),
            state: state.label().into(),
            runner: name.runner.text().unwrap_or_default().into(),
            system_id: name.system_id.text().map(Into::into),
        }
    }
}

impl ManagerEntry {
    fn new(manager: &Manager, now: Second) -> Self {
        let latest = manager.latest.iter().flatten().map(|end| OutcomeEntry {
            at: end.at.into(),
            outcome: end.outcome.label().into(),
            status: end.status,
            forward_reason: end.reason.map(|reason| reason.label().into()),
        });
        Self {
            system_id: manager.name.system_id.text().map(Into::into),
            client: manager.client,
            parked: manager.parked > 0,
            parked_since: (manager.parked > 0).then(|| manager.parked_since.into()),
            rule: manager.rule.filter(|_| manager.parked > 0).map(u8::from),
            searches: manager.searches(now),
            latest: latest.collect(),
            last_job: manager.last_job.map(|job| JobEntry::new(job, manager.name)),
        }
    }

    /// Takes in what another pod knows of the same manager.
    fn absorb(&mut self, other: Self) {
        self.parked |= other.parked;
        self.rule = self.rule.or(other.rule);
        self.parked_since = self.parked_since.take().max(other.parked_since);
        self.searches += other.searches;
        self.latest.extend(other.latest);
        self.latest.sort_by(|a, b| b.at.cmp(&a.at));
        self.latest.truncate(3);
        let jobs = [self.last_job.take(), other.last_job];
        self.last_job = jobs.into_iter().flatten().max_by_key(|job| job.at.clone());
    }
}

impl Report {
    /// `managers` goes through all of them each time that it is called.
    pub fn new<M: Iterator<Item = Manager>>(
        managers: impl Fn() -> M,
        mut jobs: Vec<RecentJob>,
        query: &Query,
    ) -> Self {
        let now = SystemTime::now().into();
        jobs.retain(|RecentJob { job, name }| match *query {
            Query::Job(id) => { job.id }.get() == id,
            _ => {
                !matches!(job.state, JobState::Sending | JobState::Delivered)
                    && query.names(name, None)
            }
        });
        let is_wanted = |manager: &Manager| match query {
            Query::Job(_) => jobs.iter().any(|job| job.name == manager.name),
            _ => query.names(&manager.name, manager.client),
        };

        let mut searches = HashMap::<ShortToken, u64>::new();
        for manager in managers().filter(is_wanted) {
            *searches.entry(manager.name.runner).or_default() += manager.searches(now);
        }
        let mut busiest: Vec<_> = searches.into_iter().collect();
        busiest.sort_unstable_by_key(|(runner, searches)| (Reverse(*searches), *runner));
        let busiest = busiest.into_iter().take(MOST_RUNNERS);
        let mut runners: HashMap<_, _> = busiest
            .map(|(id, _)| (id, RunnerEntry::default()))
            .collect();

        let most = match query {
            Query::Busiest => FEW_MANAGERS,
            _ => MOST_MANAGERS.div_ceil(runners.len().max(1)),
        };
        for manager in managers().filter(is_wanted) {
            let Some(runner) = runners.get_mut(&manager.name.runner) else {
                continue;
            };
            runner.runner = manager.name.runner.text().unwrap_or_default().into();
            runner.searches += manager.searches(now);
            runner.parked_polls += u64::from(manager.parked);
            runner.manager_count += 1;
            let is_busier = |listed: &ManagerEntry| listed.searches >= manager.searches(now);
            let rank = runner.managers.partition_point(is_busier);
            if rank < most {
                runner
                    .managers
                    .insert(rank, ManagerEntry::new(&manager, now));
                runner.managers.truncate(most);
            }
        }
        let jobs = jobs.into_iter().take(MOST_JOBS);
        let mut report = Self {
            runners: runners.into_values().collect(),
            jobs: jobs
                .map(|recent| JobEntry::new(recent.job, recent.name))
                .collect(),
        };
        report.sort();
        report
    }

    /// Takes in another pod's report.
    pub fn absorb(&mut self, other: Self) {
        for theirs in other.runners {
            let Some(ours) = self
                .runners
                .iter_mut()
                .find(|ours| ours.runner == theirs.runner)
            else {
                self.runners.push(theirs);
                continue;
            };
            ours.searches += theirs.searches;
            ours.parked_polls += theirs.parked_polls;
            for manager in theirs.managers {
                let is_same = |known: &&mut ManagerEntry| {
                    (&known.system_id, known.client) == (&manager.system_id, manager.client)
                };
                match ours.managers.iter_mut().find(is_same) {
                    Some(known) => known.absorb(manager),
                    None => ours.managers.push(manager),
                }
            }
            // Pods that list only some of the managers may or may not have seen the same ones.
            ours.manager_count = ours
                .manager_count
                .max(theirs.manager_count)
                .max(ours.managers.len());
        }
        self.jobs.extend(other.jobs);
        self.sort();
    }

    fn sort(&mut self) {
        self.runners
            .sort_by_key(|entry| (Reverse(entry.searches), entry.runner.clone()));
        self.jobs.sort_by(|a, b| b.at.cmp(&a.at));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_whole_token_is_cut_and_anything_else_is_kept() {
        for (typed, asked) in [
            (" glrt-t1_AbCdEfGhIjKlMnOpQrSt\n", "AbCdEfGh"),
            ("AbCdEfGhIjKlMnOpQrSt", "AbCdEfGh"),
            ("glrt-AbCdEfGh", "AbCdEfGh"),
            ("AbCdEfGhI", "AbCdEfGhI"),
            ("s_0123456789ab", "s_0123456789ab"),
            ("2001:db8:1234:5678::7", "2001:db8:1234:5678::7"),
        ] {
            assert_eq!(Query::runner(typed), Query::Runner(asked.into()));
        }
    }
}
