//! What Redis says of the runners' keys, and what that means for their polls.
//!
//! *No warm-up* is kept here. A key that exists proves its token, so a runner with several
//! managers is subscribed for at once, without waiting for a poll that is current.
//!
//! The driver reports reads in the order in which it took them, and none after the link is down.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::{
    Link, Scheduler,
    errands::SubscriptionChange,
    events::{Finding, Tally, Waking},
    history::digest,
    key::{Reads, Subscription},
    polls::{Group, Holds, PollId},
    runner::{Repute, RunnerId},
};
use crate::{
    telemetry::{Outcome, Reason},
    watch::{Revision, Token},
};

/// When Redis is given up, the parked polls are released over this long, not all at once.
const OUTAGE_SPREAD: Duration = Duration::from_secs(3);

/// A few milliseconds' work, for which every poll waits.
const SWEPT_AT_ONCE: u32 = 16_384;

/// How far a sweep has come.
#[derive(Default)]
pub struct Sweep {
    next: u32,
    sharing_bytes: usize,
}

impl Scheduler {
    /// Has errands gather from the first, as they do on a pod that many other runners keep busy.
    #[cfg(test)]
    pub fn allow_no_free_trips(&mut self) {
        self.errands.free_trips = 0;
    }

    pub fn has_reads(&self) -> bool {
        self.errands.has_reads()
    }

    /// Takes the next keys to read. Send the command only after this, since it stamps them.
    pub fn take_reads(&mut self) -> Option<Reads> {
        self.errands.take_reads(|token| {
            if let Some(runner) = self.runners.find(token) {
                self.runners[runner].key.is_read_queued = false;
            }
        })
    }

    pub fn on_reads(&mut self, reads: &Reads, found: Vec<Option<Revision>>, now: Instant) {
        self.errands.on_reads(reads, now);
        let was_trusted = !self.trust.is_lost();
        for (token, found) in reads.tokens.iter().zip(found) {
            self.trust.on_read(token, reads, found.as_ref());
            if let Some(runner) = self.runners.find(token) {
                self.learn(runner, reads, found.as_ref(), now);
                self.decide_checks(runner, reads, found.as_ref(), now);
                self.touch(runner);
            }
        }
        if was_trusted && self.trust.is_lost() {
            self.count(Tally::RedisMismatch);
            self.on_long_gap(now);
        }
        self.settle(now);
    }

    /// Has a key read again if GitLab's answer to a poll contradicts what was believed of it.
    pub(super) fn compare_with_redis(&mut self, poll: PollId, reason: Reason, finding: &Finding) {
        let (poll, stamp) = (&self.polls[poll], self.errands.stamp());
        let runner = &mut self.runners[poll.runner];
        let (Some(token), Some(seen)) = (runner.subject.token(), &poll.seen) else {
            return;
        };
        if !self.trust.on_answer(token, seen, reason, finding, stamp) {
            return;
        }
        (runner.key.replaced, runner.key.announced) = (None, None);
        if self.link == Link::Up {
            self.errands.read(token, &mut runner.key);
        }
        // Until then it may be a race, which that read will tell.
        if self.trust.is_lost() {
            self.count(Tally::RedisMismatch);
        }
    }

    /// Wakes the polls of a key that changed or vanished unannounced.
    fn learn(&mut self, id: RunnerId, reads: &Reads, found: Option<&Revision>, now: Instant) {
        let runner = &mut self.runners[id];
        let key = &mut runner.key;
        let has_changed = key.revision.take_if(|known| found != Some(known)).is_some();
        key.replaced.take_if(|replaced| found == Some(replaced));
        key.is_current = key.would_trust(reads);
        if key.is_current {
            key.revision = found.cloned();
        }
        let is_proof = found.is_some() && runner.repute == Repute::Unknown;
        if is_proof {
            runner.repute = Repute::Proven;
        }
        match (&mut runner.history, found) {
            (Some(_), Some(found)) if key.is_current => self.learn_revision(id, found, now),
            // Every manager must reach GitLab, which takes that for a sign of life.
            (Some(history), None) => history.forget(),
            _ => {}
        }
        if is_proof && let Some(poll) = self.first_queued(id) {
            self.take_turn(poll);
        }
        if has_changed {
            self.wake(id, Waking::Changed, now);
        }
    }

    /// For a runner that [must stay watched](super::runner::Runner::must_stay_watched) from now on.
    pub(super) fn keep_watching(&mut self, id: RunnerId) {
        let runner = &mut self.runners[id];
        if let (Link::Up, Some(token)) = (self.link, runner.subject.token()) {
            self.errands.subscribe(token, &mut runner.key);
        }
        self.touch(id);
    }

    pub fn has_subscription_changes(&self) -> bool {
        self.errands.has_subscription_change()
    }

    /// Takes the next change to make. Finish it before taking another.
    pub fn take_subscription_change(&mut self) -> Option<SubscriptionChange> {
        self.errands.take_subscription_change()
    }

    pub fn on_subscribed(&mut self, tokens: &[Token], now: Instant) {
        let stamp = self.errands.stamp();
        for token in tokens {
            let Some(id) = self.runners.find(token) else {
                continue;
            };
            let runner = &mut self.runners[id];
            self.errands.subscriptions += 1;
            runner.key.subscription = Subscription::Confirmed;
            runner.key.void(stamp);
            if runner.counts.of(Group::Checking) > 0 || runner.history.is_some() {
                self.read_once_watched(id, now);
            } else if runner.open > 0 {
                self.errands.routine_reads.push_back(token.clone());
            }
            self.touch(id);
        }
        self.settle(now);
    }

    /// Returns the number of polls that it woke.
    ///
    /// The payload is never taken for the key's value: GitLab sets and publishes in two commands,
    /// so notifications can arrive out of order.
    pub fn on_notification(&mut self, token: &Token, payload: &Revision, now: Instant) -> usize {
        self.trust.on_notification(now);
        let Some(id) = self.runners.find(token) else {
            return 0;
        };
        let runner = &mut self.runners[id];
        runner.key.void(self.errands.stamp());
        runner.key.announced = Some(digest(payload));
        let waking = match runner.key.revision.take() {
            Some(known) if known == *payload => Waking::Repeated,
            _ => Waking::Changed,
        };
        self.allowance.on_tick(&mut runner.stake);
        if let Some(label) = runner.witness_of {
            self.census.on_tick(label, now);
        }
        self.wake_unconfirmed(id, payload, now);
        let runner = &mut self.runners[id];
        // A poll whose read is gathering may now have a job. Otherwise only a runner that shares
        // searches and is in no set relies on knowing which revision is the latest.
        if runner.counts.of(Group::Checking) > 0 || runner.sharing.is_some() {
            self.errands.read(token, &mut runner.key);
        }
        // A notification may be late, so it cannot bring back a revision that was replaced.
        if runner
            .history
            .as_ref()
            .is_some_and(|history| history.replaced_at(payload).is_none())
        {
            self.learn_revision(id, payload, now);
        }
        self.touch(id);
        let woken = self.wake(id, waking, now);
        self.settle(now);
        woken
    }

    /// Reads the watched keys again, since expiry publishes nothing.
    pub fn on_sweep(&mut self, now: Instant) {
        self.errands.routine_reads.clear();
        self.sweep_census(now);
        self.sweep = Some(Sweep::default());
        self.resume_sweep(now);
    }

    /// Takes a sweep through its next runners, and returns whether it has more to do.
    pub fn resume_sweep(&mut self, now: Instant) -> bool {
        let Some(Sweep {
            next,
            mut sharing_bytes,
        }) = self.sweep.take()
        else {
            return false;
        };
        let (ids, next) = self.runners.ids_from(next, SWEPT_AT_ONCE);
        for id in ids {
            let runner = &mut self.runners[id];
            if let Some(history) = &mut runner.history {
                history.forget_older_than(self.settings.poll.share_searches, now);
                sharing_bytes += history.bytes();
            }
            sharing_bytes += runner.sharing.as_deref().map_or(0, size_of_val);
            if runner.key.subscription == Subscription::Confirmed {
                let token = runner.subject.token().cloned();
                self.errands.routine_reads.extend(token);
            }
        }
        if let Some(next) = next {
            self.sweep = Some(Sweep {
                next,
                sharing_bytes,
            });
            return true;
        }
        self.runners.sharing_bytes = sharing_bytes;
        for id in self.delays.sweep(&mut self.runners, now) {
            self.touch(id);
        }
        self.settle(now);
        self.runners.shrink();
        false
    }

    /// Parked polls stay, and their keys are read again once the link is back.
    pub fn on_link_down(&mut self, now: Instant) {
        self.link = Link::Down;
        self.errands.clear();
        for id in self.runners.ids() {
            let key = &mut self.runners[id].key;
            (key.subscription, key.replaced) = (Subscription::None, None);
            (key.is_current, key.is_read_queued, key.announced) = (false, false, None);
            for poll in self.checking(id) {
                if self.polls[poll].holds == Holds::Request {
                    self.queue(poll, Reason::RedisAway, now);
                }
            }
            self.touch(id);
        }
        self.settle(now);
    }

    /// Any key may have changed unheard, so parked polls must not wait for Redis any longer.
    pub fn on_long_gap(&mut self, now: Instant) {
        for id in self.runners.ids() {
            if let Some(history) = &mut self.runners[id].history {
                history.forget();
            }
        }
        let spread = |rng: &mut Rng| now + OUTAGE_SPREAD.mul_f32(rng.f32());
        self.hasten(Outcome::RedisLost, spread, now);
        self.settle(now);
    }

    pub fn on_link_up(&mut self, now: Instant) {
        self.link = Link::Up;
        for id in self.runners.ids() {
            let runner = &mut self.runners[id];
            let is_used = runner.open > 0 || runner.must_stay_watched();
            let is_watched =
                runner.counts.of(Group::Current) > 0 || (runner.is_proven() && is_used);
            if let Some(token) = runner.subject.token().filter(|_| is_watched) {
                self.errands.subscribe(token, &mut runner.key);
            } else {
                // No poll has seen this revision, and nothing tells when it was replaced.
                (runner.key.revision, runner.history) = (None, None);
            }
            self.touch(id);
        }
        self.settle(now);
    }
}
