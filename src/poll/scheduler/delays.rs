//! Where the managers that a rule delays stand.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    events::Finding,
    history::{Digest, digest},
    polls::{Poll, PollId},
    runner::{RunnerId, Runners},
};
use crate::telemetry::runners::ManagerId;

/// How long after its delay a manager that has not come back is remembered.
const REMEMBERED: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Delays {
    /// Polls that name no token count as one manager.
    paces: HashMap<Option<ManagerId>, Pace>,
    /// The runners whose ticks are followed between their polls, and until when.
    watched: HashMap<RunnerId, Instant>,
    /// The polls whose delay is over, and that wait for others to take the fresh jobs.
    pub yielding: BTreeSet<PollId>,
    /// When a manager with no rule last left its queue empty.
    pub emptied: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Pace {
    last: Last,
    /// Its `last_update` then. If that has changed, it has since searched through another pod.
    seen: Option<Digest>,
    /// Its last search got 409. Behind a lagging replica every one may, so only the first is retried.
    had_conflict: bool,
    forgotten: Instant,
}

#[derive(Clone, Copy)]
pub enum Last {
    /// It has been held back since then, and has not searched yet.
    Waiting(Instant),
    Searching(Instant),
    NoJob(Instant),
    Job,
    /// Its search failed, so a job that has already waited for the delay may still be there.
    Unanswered,
}

impl Delays {
    /// Returns the runners that need no longer be watched.
    pub fn sweep(&mut self, runners: &mut Runners, now: Instant) -> Vec<RunnerId> {
        self.paces.retain(|_, pace| now < pace.forgotten);
        self.paces.shrink_to(2 * self.paces.len());
        let over = self.watched.extract_if(|_, until| *until <= now);
        let over: Vec<_> = over.map(|(id, _)| id).collect();
        over.iter().for_each(|id| runners[*id].is_delayed = false);
        over
    }

    pub fn bytes(&self) -> usize {
        self.paces.len() * size_of::<(Option<ManagerId>, Pace)>()
    }

    pub fn watch(&mut self, id: RunnerId, runners: &mut Runners, now: Instant) {
        runners[id].is_delayed = true;
        self.watched.insert(id, now + REMEMBERED);
    }

    pub fn note(&mut self, poll: &Poll, last: Last, delay: Duration, now: Instant) {
        let before = self.paces.get(&poll.manager);
        let pace = Pace {
            last,
            had_conflict: before.is_some_and(|pace| pace.had_conflict),
            seen: poll.seen.as_ref().map(digest),
            forgotten: now + delay + REMEMBERED,
        };
        self.paces.insert(poll.manager, pace);
    }

    pub fn on_answer(&mut self, poll: &Poll, finding: &Finding, delay: Duration, now: Instant) {
        let is_conflict = *finding == Finding::Conflict;
        let pace = self.paces.get_mut(&poll.manager);
        let had_conflict = pace.is_some_and(|it| mem::replace(&mut it.had_conflict, is_conflict));
        let last = match finding {
            Finding::Job { .. } => Last::Job,
            Finding::Failed | Finding::Unsent => Last::Unanswered,
            Finding::Conflict if !had_conflict => Last::Unanswered,
            _ => Last::NoJob(now),
        };
        self.note(poll, last, delay, now);
    }

    pub fn last(&self, poll: &Poll) -> Option<Last> {
        let pace = self.paces.get(&poll.manager)?;
        let is_same = pace.seen == poll.seen.as_ref().map(digest);
        (is_same || matches!(pace.last, Last::NoJob(_))).then_some(pace.last)
    }
}
