//! Rails' answers to a poll, and the keys that it keeps in Redis.

use std::{collections::HashMap, time::Duration};

use super::scenario::{Fault, Lag, Scenario};

const KEY_LIFE: Duration = Duration::from_hours(1);
/// A search that has this many candidates and can get none of them gives up with 409.
const MOST_CANDIDATES: usize = 45;

/// A revision. Each is used once.
pub type Value = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reply {
    Job {
        job: usize,
        queue_size: usize,
        waited: Duration,
    },
    /// From GitLab it has a revision, and from a proxy it has none.
    NoJob(Option<Value>),
    Recall,
    Conflict,
    Throttled,
    Error,
    Forbidden,
}

pub struct GitLab<'a> {
    scenario: &'a Scenario,
    /// For each runner, with the time of its making.
    keys: Vec<Option<(Value, Duration)>>,
    /// For each value, when it is replaced or expires.
    pub ends: Vec<Duration>,
    pub pending: Vec<usize>,
    /// When each job ticks each runner.
    pub ticks: HashMap<(usize, usize), Duration>,
    /// Every value that was stored and has yet to be published, with its runner.
    pub unpublished: Vec<(usize, Value)>,
}

impl<'a> GitLab<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        Self {
            scenario,
            keys: vec![None; scenario.runners.len()],
            ends: Vec::new(),
            pending: Vec::new(),
            ticks: HashMap::new(),
            unpublished: Vec::new(),
        }
    }

    /// A runner that is not in the scenario is made up, and has none.
    pub fn key(&self, runner: usize, now: Duration) -> Option<Value> {
        let (value, made) = (*self.keys.get(runner)?)?;
        (now < made + KEY_LIFE).then_some(value)
    }

    pub fn tick(&mut self, runner: usize, now: Duration) -> Value {
        let value = self.ends.len();
        self.ends.push(now + KEY_LIFE);
        if let Some((old, _)) = self.keys[runner].replace((value, now)) {
            self.ends[old] = self.ends[old].min(now);
        }
        self.unpublished.push((runner, value));
        value
    }

    pub fn visible_at(&self, job: usize) -> Duration {
        self.scenario.jobs[job].created
            + match self.scenario.lag {
                Lag::None => Duration::ZERO,
                Lag::Conflict(lag) | Lag::Empty(lag) => lag,
            }
    }

    /// Also says whether that took a search.
    pub fn serve(&mut self, runner: usize, seen: Option<Value>, now: Duration) -> (Reply, bool) {
        let reply = match self.scenario.fault_at(now) {
            Some(Fault::Throttling) => Reply::Throttled,
            _ if runner >= self.keys.len() => return (Reply::Forbidden, true),
            Some(Fault::Errors) if self.scenario.fault_for(runner).is_some() => Reply::Error,
            _ if seen.is_some() && seen == self.key(runner, now) => {
                return (Reply::NoJob(seen), false);
            }
            _ => self.search(runner, now),
        };
        (reply, true)
    }

    fn search(&mut self, runner: usize, now: Duration) -> Reply {
        let value = self
            .key(runner, now)
            .unwrap_or_else(|| self.tick(runner, now));
        if self.scenario.is_paused(runner, now) {
            return Reply::NoJob(Some(value));
        }
        let tag = self.scenario.runners[runner].tag;
        let suits = |job: &&usize| self.scenario.jobs[**job].tag == tag;
        let candidates: Vec<_> = self.pending.iter().filter(suits).copied().collect();
        let is_visible = |job: &&usize| self.visible_at(**job) <= now;
        // The replica that hides a job does not count it either.
        let queue_size = candidates.iter().filter(is_visible).count();
        match candidates.iter().take(MOST_CANDIDATES).find(is_visible) {
            Some(&job) => {
                self.pending.retain(|pending| *pending != job);
                let waited = now - self.scenario.jobs[job].created;
                Reply::Job {
                    job,
                    queue_size,
                    waited,
                }
            }
            None if candidates.is_empty() => Reply::NoJob(Some(value)),
            None if matches!(self.scenario.lag, Lag::Empty(_)) => Reply::NoJob(Some(value)),
            None => Reply::Conflict,
        }
    }
}
