//! What goes into the scheduler, and what comes out.

use std::{net::IpAddr, num::NonZeroU8, time::Duration};

use super::polls::PollId;
use crate::{
    config::{Config, GateSettings, OnWake, PollSettings, Rule},
    poll::{
        claim::Claim,
        recall::{Recall, Recalls},
    },
    telemetry::{Outcome, Reason, RunnerName, Unshared, runners::ShortToken},
    watch::Revision,
};

#[derive(Clone, Debug)]
pub struct Settings {
    pub rules: Vec<Rule>,
    pub poll: PollSettings,
    pub gate: GateSettings,
    pub most_parked: usize,
    pub linger: Duration,
}

impl Settings {
    pub fn of(config: &Config) -> Self {
        Self {
            rules: config.rules.clone(),
            poll: config.poll,
            gate: config.gate,
            most_parked: config.limits.parked_polls,
            linger: config.redis.linger,
        }
    }

    /// For how long a manager may be spared, or `None` if searches are not shared.
    pub(super) fn sharing(&self) -> Option<Duration> {
        let is_on = self.poll.on_wake == OnWake::Recall && !self.poll.share_searches.is_zero();
        is_on.then_some(self.poll.share_searches)
    }
}

/// A poll that has been read whole.
pub struct Arrival<'a> {
    pub claim: &'a Claim,
    /// `None` if it names no token.
    pub name: Option<RunnerName>,
    pub client: Option<IpAddr>,
    pub recalls: Recalls,
    /// Whether the memory limit leaves enough to park it.
    pub may_park: bool,
}

/// What a poll that was let through to GitLab has found.
#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    Job {
        /// How many more were queued for this runner, if GitLab said.
        backlog: Option<u64>,
        /// How long it was queued, if GitLab said.
        waited: Option<Duration>,
        /// The job can be suspended, and only this manager can then resume it.
        pins_manager: bool,
    },
    /// GitLab had no job for the runner at this revision.
    Empty(Revision),
    /// 409: there may be a job, which this search could not get.
    Conflict,
    /// 429.
    Throttled,
    /// A 5xx, or no answer.
    Failed,
    /// Any other answer, such as the 403 for an unknown token.
    Refused,
    /// No endpoint took the poll.
    Unsent,
}

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// From writing the poll to the head of its answer.
    pub latency: Duration,
    /// Rails' own time, if it said.
    pub runtime: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Tell(PollId, Verdict),
    Count(Tally),
    /// The rule with this number holds a poll back.
    Restrain(PollId, NonZeroU8),
    /// A poll waits for its runner to be listed.
    List,
    /// A runner was taken out of its set, which GitLab does not treat as one.
    Exile(ShortToken),
}

/// A poll is told to `Park` or to `Queue` at most once before any other verdict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// It will not be forwarded, so its request need not be kept.
    Park,
    /// It is to be forwarded when its turn comes.
    Queue(Reason),
    /// It has a place in the gate, until the scheduler is told of its answer or its departure.
    Forward { waited: Duration },
    /// Its runner is to ask again.
    Wake(Waking),
    /// It gets 204, or GitLab's answer if it has one.
    Release(Outcome),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Waking {
    /// With a 307, and so at once.
    Recall(Recall),
    /// With a 204, and so at its next check.
    Changed,
    /// The same, though GitLab only announced the revision that it has.
    Repeated,
}

/// Something for the metrics that no verdict tells.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tally {
    QueueFull,
    QueueTimeout,
    TooManyParked,
    NoMemoryToPark,
    /// A search that Workhorse would have sent is saved for good, and not only put off.
    Saved,
    /// One that would have been, had its manager been able to share.
    Unshared(Unshared),
    /// GitLab and Redis disagree on a key, and no race explains it.
    RedisMismatch,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gauges {
    pub parked: usize,
    /// Polls that depend on news of their key.
    pub watching: usize,
    pub queued: usize,
    pub in_flight: usize,
    /// `None` if there is no gate.
    pub bound: Option<usize>,
    pub subscriptions: usize,
    /// The memory of what is kept apart from polls.
    pub bytes: usize,
}
