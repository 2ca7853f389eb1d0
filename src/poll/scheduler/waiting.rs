//! A poll's second step: it waits, until a tick wakes it, its runner needs it, or its time is up.
//!
//! *Frees the runner* is kept here. A stale poll is parked only by [`Scheduler::spare`].

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::{
    Scheduler,
    events::{Tally, Verdict, Waking},
    key::Subscription,
    lingering::Lingering,
    polls::{Group, Holds, Poll, PollId, Stage},
    runner::{Repute, Runner, RunnerId},
    sharing::Sharing,
};
use crate::{
    config::OnWake,
    poll::recall::{Recall, Recalls},
    telemetry::{Outcome, Reason},
};

/// The longest that a stale poll is parked. Its manager is then back for its next check.
const LONGEST_SPARING: Duration = Duration::from_millis(2500);
/// How long a runner with no poll and no subscription is remembered: a few of its checks.
const REMEMBERED: Duration = Duration::from_secs(10);
/// The same for a real one that is owed a search, whose polls may go round many pods.
const TURN_KEPT: Duration = Duration::from_mins(5);

impl Scheduler {
    /// A shared runner's searches, if any tick will be heard.
    fn heard_sharing(&self, runner: RunnerId) -> Option<&Sharing> {
        let runner = &self.runners[runner];
        let is_heard = runner.key.subscription == Subscription::Confirmed && !self.trust.is_lost();
        runner.sharing.as_deref().filter(|_| is_heard)
    }

    /// When a poll's revision was replaced, if that is known.
    pub(super) fn replaced_at(&self, poll: PollId) -> Option<Instant> {
        let poll = &self.polls[poll];
        self.heard_sharing(poll.runner)?
            .replaced_at(poll.seen.as_ref()?)
    }

    /// Since when a stale poll's manager has gone without a search that it was owed. One that got
    /// 409 brought it no revision, and behind a lagging replica a busy runner gets nothing else.
    pub(super) fn stale_since(&self, id: PollId) -> Option<Instant> {
        let poll = &self.polls[id];
        self.heard_sharing(poll.runner)?;
        let conflict = poll.manager.and_then(|m| self.directory.last_conflict(m));
        self.replaced_at(id).max(conflict)
    }

    /// When a stale poll's manager must search for itself, if that is not now.
    pub(super) fn spared_until(&self, id: PollId, now: Instant) -> Option<Instant> {
        let poll = &self.polls[id];
        let is_pinned = poll.manager.is_some_and(|m| self.directory.is_pinned(m));
        let until = self.stale_since(id)? + self.settings.sharing()?;
        (poll.recalls != Recalls::Unsupported && !is_pinned && now < until).then_some(until)
    }

    pub(super) fn spare(&mut self, id: PollId, stale_since: Instant, until: Instant, now: Instant) {
        let poll = &self.polls[id];
        let stage = Stage::Spared {
            stale_since,
            was_woken: poll.is_parked(),
        };
        let deadline = until.min(poll.expires).min(now + LONGEST_SPARING);
        self.park(id, stage, deadline, now);
    }

    /// Tells a runner's current polls that they no longer are. Returns how many there were.
    pub(super) fn wake(&mut self, runner: RunnerId, waking: Waking, now: Instant) -> usize {
        let woken = self.runners[runner].counts.of(Group::Current);
        while let Some(poll) = self.polls.first(runner, Group::Current) {
            let sparing = self.stale_since(poll).zip(self.spared_until(poll, now));
            match (self.next_recall(poll), sparing) {
                _ if self.polls[poll].holds == Holds::Answer => {
                    self.release(poll, Outcome::Paced, now);
                }
                (Some(_), Some((since, until))) => self.spare(poll, since, until, now),
                (Some(_), None) if waking == Waking::Changed => drop(self.recall(poll, false, now)),
                _ => self.end(poll, Verdict::Wake(waking), now),
            }
        }
        woken
    }

    /// Has every current poll end as `then`, by the time that `latest` gives for it.
    pub(super) fn hasten(
        &mut self,
        then: Outcome,
        latest: impl Fn(&mut Rng) -> Instant,
        now: Instant,
    ) {
        for runner in self.runners.ids() {
            let current: Vec<_> = self.polls.of(runner, Group::Current).collect();
            for poll in current {
                let deadline = self.polls[poll].deadline.min(Some(latest(&mut self.rng)));
                self.advance(poll, Stage::Current { then }, deadline, now);
            }
        }
    }

    fn next_recall(&self, poll: PollId) -> Option<Recall> {
        let is_on = self.settings.poll.on_wake == OnWake::Recall;
        self.polls[poll].recalls.next().filter(|_| is_on)
    }

    /// Returns false if the poll got 204 instead, as it would have from Workhorse.
    fn recall(&mut self, id: PollId, is_stand_in: bool, now: Instant) -> bool {
        let Poll { runner, stage, .. } = self.polls[id];
        // Workhorse would have forwarded a poll that came stale, so recalling it adds no search.
        // Nor does one that stands in for a recalled poll that is late.
        let is_free = is_stand_in || matches!(stage, Stage::Spared { was_woken, .. } if !was_woken);
        let recall = self.next_recall(id);
        let stake = &mut self.runners[runner].stake;
        let recall = recall.filter(|_| is_free || self.allowance.try_stake(stake, now));
        let waking = recall.map_or(Waking::Changed, Waking::Recall);
        self.end(id, Verdict::Wake(waking), now);
        recall.is_some()
    }

    pub(super) fn reach_deadline(&mut self, id: PollId, now: Instant) {
        let Poll {
            runner,
            stage,
            holds,
            ..
        } = self.polls[id];
        match stage {
            Stage::Checking { .. } if holds == Holds::Answer => {
                self.release(id, Outcome::Paced, now);
            }
            Stage::Checking { .. } => self.queue(id, Reason::RedisAway, now),
            Stage::Current { then } => self.release(id, then, now),
            Stage::Spared { .. } => self.release(id, Outcome::Spared, now),
            Stage::Queued { .. }
                if self.gate.is_probing() || self.runners[runner].trouble.is_on() =>
            {
                self.release(id, Outcome::Paced, now);
            }
            Stage::Queued { .. } => {
                self.count(Tally::QueueTimeout);
                self.release(id, Outcome::Shed, now);
            }
            Stage::Searching { .. } | Stage::Ended => self.mark_slow(id, now),
        }
        self.review(runner, now);
    }

    /// Brings a runner up to date, after anything has happened to it or to one of its polls.
    pub(super) fn review(&mut self, id: RunnerId, now: Instant) {
        self.share(id, now);
        let runner = &mut self.runners[id];
        self.allowance.on_time(&mut runner.stake, now);
        let next_probe = runner.trouble.next_probe().filter(|at| now < *at);
        let queued = runner.counts.queued();
        self.line
            .update(id, &mut runner.standing, queued, next_probe.is_none());

        if runner.counts.total() > 0 {
            runner.lingering = None;
        } else if runner.lingering.is_none() {
            runner.lingering = Some(Lingering::new(now, &mut self.rng));
        }
        let forgotten = runner.forgotten_at();
        let has_spared = runner.counts.of(Group::Spared) > 0;
        let sharing = runner.sharing.as_ref().filter(|_| has_spared);
        let next = [
            next_probe.filter(|_| queued > 0),
            sharing.and_then(|sharing| sharing.next_change(now)),
            runner.stake.as_ref().map(|stake| stake.until),
            forgotten,
        ];
        let is_forgotten = forgotten.is_some_and(|at| at <= now);
        let next = next.into_iter().flatten().min().filter(|_| !is_forgotten);
        if let Some(old) = std::mem::replace(&mut runner.next_review, next) {
            self.reviews.remove(&(old, id));
        }
        self.reviews.extend(next.map(|at| (at, id)));
        if is_forgotten {
            self.runners.remove(id);
        }
    }

    /// Has as many of a shared runner's polls search as it is owed searches, and no more.
    fn share(&mut self, id: RunnerId, now: Instant) {
        let runner = &mut self.runners[id];
        let under_way = runner.searches_under_way();
        let Some(sharing) = &mut runner.sharing else {
            return;
        };
        let is_settled = !sharing.is_owed(now);
        let mut to_recall = sharing.recalls_due(under_way, now);
        let is_late = sharing.is_recall_late(now);
        while is_settled && let Some(poll) = self.polls.first(id, Group::QueuedForAll) {
            self.release(poll, Outcome::Spared, now);
        }
        let mut recalled = 0;
        while to_recall > 0
            && let Some(poll) = self.polls.first(id, Group::Spared)
        {
            let is_recalled = usize::from(self.recall(poll, is_late, now));
            (to_recall, recalled) = (to_recall - is_recalled, recalled + is_recalled);
        }
        if let Some(sharing) = &mut self.runners[id].sharing {
            sharing.on_recalled(recalled, now);
        }
    }
}

impl Runner {
    /// `None` while it has polls, or a subscription that the sweep will end.
    fn forgotten_at(&self) -> Option<Instant> {
        let is_watched = self.key.subscription != Subscription::None;
        let since = self.lingering.as_ref().filter(|_| !is_watched)?.since;
        Some(match (self.repute, self.standing.has_turn()) {
            (Repute::Proven, true) => since + TURN_KEPT,
            (Repute::Proven, false) | (_, true) => since + REMEMBERED,
            (Repute::Failing, false) if self.trouble.has_failures() => since + REMEMBERED,
            // A made-up token leaves nothing behind.
            _ => since,
        })
    }
}
