//! A poll waits to hear from Redis whether it is current.
//!
//! For a key that is not watched, that takes a read, a subscription and a second read, each of which
//! may [gather](super::errands). The poll keeps its request until the last. So if a tick is found
//! late, it goes to GitLab itself, and its job does not also wait for its manager's next check.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Link, Scheduler,
    events::{Verdict, Waking},
    history::digest,
    key::{Reads, Subscription},
    polls::{Group, Holds, Poll, PollId, Stage},
    runner::{Repute, RunnerId},
};
use crate::{
    config::OnWake,
    telemetry::{Outcome, Reason},
    watch::Revision,
};

/// How long a poll waits for Redis, once its errand has gone.
const REDIS_PATIENCE: Duration = Duration::from_secs(1);

impl Scheduler {
    /// Whether a poll can go to GitLab with no read, since it is in a hurry or its revision has been
    /// replaced. If that is wrong, GitLab answers it from the key with no search.
    pub(super) fn is_plainly_stale(&self, poll: PollId, seen: &Revision, now: Instant) -> bool {
        let poll = &self.polls[poll];
        let runner = &self.runners[poll.runner];
        let is_stale = poll.is_in_a_hurry()
            || runner.key.replaced.as_ref() == Some(seen)
            || runner.key.announced.is_some_and(|it| it != digest(seen));
        // The read is also what proves a token that has to wait, and what starts its sharing.
        let searching = self.polls.count(Group::Searching);
        let needs_no_proof = runner.repute == Repute::Proven
            || (self.line.is_empty()
                && !self.gate.is_probing()
                && self.gate.has_place(searching, Duration::ZERO, now));
        is_stale && needs_no_proof && runner.history.is_none() && !self.trust.is_lost()
    }

    /// Has the key read for a poll that has just come, over a link that is up.
    pub(super) fn check_arrival(&mut self, poll: PollId, now: Instant) {
        let may_wait = self.may_wait(poll) && !self.polls[poll].is_in_a_hurry();
        let runner = &mut self.runners[self.polls[poll].runner];
        // Sharing uses the time that Prompt leaves, and can begin once the key is watched.
        let is_shared = runner.history.is_some() && runner.key.subscription != Subscription::None;
        match runner.subject.token() {
            Some(token) if may_wait && !is_shared => {
                let due = self.errands.read_soon(token, &mut runner.key, now);
                self.begin_check(poll, due + REDIS_PATIENCE, now);
            }
            _ => self.check(poll, now + REDIS_PATIENCE, now),
        }
    }

    /// Has the key read for a poll at once, or when there is a link.
    pub(super) fn check(&mut self, poll: PollId, deadline: Instant, now: Instant) {
        self.begin_check(poll, deadline, now);
        let runner = &mut self.runners[self.polls[poll].runner];
        if let (Link::Up, Some(token)) = (self.link, runner.subject.token()) {
            self.errands.read(token, &mut runner.key);
        }
    }

    fn begin_check(&mut self, poll: PollId, deadline: Instant, now: Instant) {
        let Poll { runner, seen, .. } = &self.polls[poll];
        let announced = self.runners[*runner].key.announced;
        let stage = Stage::Checking {
            since: now,
            began: self.errands.stamp(),
            was_current: announced.is_some() && announced == seen.as_ref().map(digest),
        };
        self.advance(poll, stage, Some(deadline), now);
    }

    pub(super) fn decide_checks(
        &mut self,
        id: RunnerId,
        reads: &Reads,
        found: Option<&Revision>,
        now: Instant,
    ) {
        let mut is_match_open = false;
        for poll in self.checking(id) {
            let Poll { stage, holds, .. } = self.polls[poll];
            let Stage::Checking { began, .. } = stage else {
                continue;
            };
            let is_match = self.polls[poll].seen.as_ref() == found;
            match found {
                _ if is_match && self.runners[id].key.is_current => self.found_current(poll, now),
                _ if is_match => {
                    is_match_open = true;
                    self.polls[poll].stage.swap_was_current(true);
                }
                _ if began > reads.sent => {}
                _ if holds == Holds::Answer => self.release(poll, Outcome::Paced, now),
                Some(_) => {
                    self.runners[id].key.replaced = self.polls[poll].seen.clone();
                    // Its tick was not heard, and may be too long ago for a 204.
                    if self.is_overtaken(poll, false) {
                        self.allowance.stake(&mut self.runners[id].stake, now);
                    }
                    self.found_stale(poll, now);
                }
                None => self.queue(poll, Reason::KeyAbsent, now),
            }
        }
        let runner = &mut self.runners[id];
        match (runner.key.subscription, runner.subject.token()) {
            (Subscription::Confirmed, Some(token)) if is_match_open => {
                self.errands.read(token, &mut runner.key);
            }
            (Subscription::Confirmed, _) => {}
            _ if is_match_open || (found.is_some() && runner.history.is_some()) => {
                self.watch(id, now);
            }
            _ => {}
        }
    }

    /// Whether a poll that Workhorse would have parked has been ticked, and will search for itself.
    /// That is as early as a recall, and has the same stake. It holds once for each such tick.
    fn is_overtaken(&mut self, poll: PollId, is_current: bool) -> bool {
        let poll = &mut self.polls[poll];
        let is_alone = self.runners[poll.runner].history.is_none();
        let was_current = poll.stage.swap_was_current(is_current);
        was_current && !is_current && is_alone && poll.holds == Holds::Request
    }

    /// For a tick that is heard while polls are checked. With no allowance, they get Workhorse's 204.
    pub(super) fn wake_unconfirmed(&mut self, id: RunnerId, payload: &Revision, now: Instant) {
        for poll in self.checking(id) {
            if !self.is_overtaken(poll, self.polls[poll].seen.as_ref() == Some(payload)) {
                continue;
            }
            match self.allowance.has_any() || !self.may_wait(poll) {
                true => self.allowance.stake(&mut self.runners[id].stake, now),
                false => self.end(poll, Verdict::Wake(Waking::Changed), now),
            }
        }
    }

    /// A delay counts from a tick that is heard. And with `release`, no poll says that it is in a hurry.
    fn may_wait(&self, poll: PollId) -> bool {
        self.polls[poll].rule.is_none() && self.settings.poll.on_wake == OnWake::Recall
    }

    fn watch(&mut self, id: RunnerId, now: Instant) {
        let (may_gather, runner) = (self.may_gather(id), &mut self.runners[id]);
        match runner.subject.token() {
            Some(token) if may_gather => {
                let due = self.errands.subscribe_soon(token, &mut runner.key, now);
                self.be_patient(id, due, now);
            }
            Some(token) => self.errands.subscribe(token, &mut runner.key),
            None => {}
        }
    }

    pub(super) fn read_once_watched(&mut self, id: RunnerId, now: Instant) {
        let (may_gather, runner) = (self.may_gather(id), &mut self.runners[id]);
        match runner.subject.token() {
            Some(token) if may_gather => {
                let due = self.errands.confirm_soon(token, &mut runner.key, now);
                self.be_patient(id, due, now);
            }
            Some(token) => self.errands.read(token, &mut runner.key),
            None => {}
        }
    }

    /// Whether each of a runner's polls could still go to GitLab, were it found to be stale.
    fn may_gather(&self, id: RunnerId) -> bool {
        let checking = self.polls.of(id, Group::Checking);
        let whole = checking
            .filter(|poll| self.polls[*poll].holds == Holds::Request && self.may_wait(*poll));
        whole.count() == self.runners[id].open as usize
    }

    /// The time for which an errand gathers is not held against Redis.
    fn be_patient(&mut self, id: RunnerId, due: Instant, now: Instant) {
        for poll in self.checking(id) {
            let deadline = self.polls[poll].deadline.max(Some(due + REDIS_PATIENCE));
            self.advance(poll, self.polls[poll].stage, deadline, now);
        }
    }

    pub(super) fn checking(&self, runner: RunnerId) -> Vec<PollId> {
        self.polls.of(runner, Group::Checking).collect()
    }
}
