//! A poll's second step: it waits, until a tick wakes it, its runner needs it, or its time is up.
//!
//! *Frees the runner* is kept here. A stale poll is parked only by [`Scheduler::spare`].

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

use super::{
    Scheduler,
    events::{Tally, Verdict, Waking},
    history::History,
    key::Subscription,
    polls::{Group, Holds, Poll, PollId, Stage},
    runner::RunnerId,
};
use crate::{
    config::OnWake,
    poll::recall::{Recall, Recalls},
    telemetry::{Outcome, Reason, Unshared, runners::Setback},
};

/// The longest that a stale poll is parked. Its manager is then back for its next check.
pub const LONGEST_SPARING: Duration = Duration::from_millis(2500);
/// After this long since its tick, a manager's next check may be too late for Prompt.
const LAST_RELEASE: Duration = Duration::from_secs(1);
/// How long a search that failed stands for its manager's own. One that was only put off has no job
/// waiting for it, and the runner would repeat it five times at every check, on whichever pods.
const AFTER_A_FAILURE: Duration = Duration::from_secs(10);

impl Scheduler {
    /// A runner's history, if it shares searches and any tick will be heard.
    fn heard_history(&self, runner: RunnerId) -> Option<&History> {
        let runner = &self.runners[runner];
        let is_heard = runner.key.subscription == Subscription::Confirmed && !self.trust.is_lost();
        runner.history.as_deref().filter(|_| is_heard)
    }

    /// Its place in the order in which managers are given jobs. A failing member of a set comes last.
    pub(super) fn last_job(&self, poll: PollId) -> u32 {
        if self.is_failing_member(self.polls[poll].runner) {
            return u32::MAX;
        }
        let manager = self.polls[poll].manager;
        manager.map_or(0, |manager| self.directory.last_job(manager))
    }

    /// When a poll's revision was replaced, if that is known.
    pub(super) fn replaced_at(&self, poll: PollId) -> Option<Instant> {
        let poll = &self.polls[poll];
        self.heard_history(poll.runner)?
            .replaced_at(poll.seen.as_ref()?)
    }

    /// Since when a stale poll's manager has gone without a search that it was owed. One that got
    /// 409 brought it no revision, and behind a lagging replica a busy runner gets nothing else.
    pub(super) fn stale_since(&self, id: PollId) -> Option<Instant> {
        let poll = &self.polls[id];
        self.heard_history(poll.runner)?;
        let conflict = self.last_setback(poll, Setback::Conflict);
        self.replaced_at(id).max(conflict)
    }

    pub(super) fn last_setback(&self, poll: &Poll, kind: Setback) -> Option<Instant> {
        self.directory.last_setback(poll.manager?, kind)
    }

    /// When GitLab failed a search of this manager's, if that was only just now.
    pub(super) fn failed_at(&self, id: PollId, now: Instant) -> Option<Instant> {
        let poll = &self.polls[id];
        self.heard_history(poll.runner)?;
        let failed = self.last_setback(poll, Setback::Failure);
        failed.filter(|at| now < *at + AFTER_A_FAILURE)
    }

    /// When a stale poll's manager must search for itself, if that is not now.
    pub(super) fn spared_until(&self, id: PollId, now: Instant) -> Option<Instant> {
        let poll = &self.polls[id];
        let is_pinned = poll.manager.is_some_and(|m| self.directory.is_pinned(m));
        let longest = self.settings.sharing()?;
        let retry = self.failed_at(id, now).map(|at| at + AFTER_A_FAILURE);
        let until = self.stale_since(id).map(|at| at + longest).max(retry)?;
        let is_apart =
            poll.rule.is_some() || self.is_left_out(poll.runner) || self.is_contradicted(poll, now);
        (poll.recalls != Recalls::Unsupported && !is_pinned && !is_apart && now < until)
            .then_some(until)
    }

    /// What keeps a stale poll from being spared, if that loses a saving and no rule asks for it.
    pub(super) fn why_unshared(&self, id: PollId, now: Instant) -> Option<Unshared> {
        let (poll, longest) = (&self.polls[id], self.settings.sharing()?);
        let cause = match poll.recalls {
            Recalls::Unsupported => Unshared::NoRecall,
            _ if self.directory.is_pinned(poll.manager?) => Unshared::Pinned,
            _ => return None,
        };
        let sharing = self.runners[self.runners[poll.runner].set]
            .sharing
            .as_ref()?;
        let is_lost = sharing.savings.are_possible(longest, now)
            && now < self.stale_since(id)? + longest
            && poll.rule.is_none();
        is_lost.then_some(cause)
    }

    /// The time that a stale poll has waited for Redis counts, or it could miss its next check.
    pub(super) fn waiting_since(&self, id: PollId, now: Instant) -> Instant {
        match self.polls[id].stage {
            Stage::Checking { since, .. } => since,
            _ => now,
        }
    }

    pub(super) fn spare(&mut self, id: PollId, stale_since: Instant, until: Instant, now: Instant) {
        let poll = &self.polls[id];
        let stage = Stage::Spared {
            stale_since,
            was_woken: poll.is_parked(),
            last_job: self.last_job(id),
        };
        let since = self.waiting_since(id, now);
        let deadline = until
            .min(poll.expires)
            .min(since + LONGEST_SPARING)
            .max(now);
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
                _ if waking == Waking::Changed && self.restrain(poll, Some(now), now) => {}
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

    pub(super) fn next_recall(&self, poll: PollId) -> Option<Recall> {
        let is_on = self.settings.poll.on_wake == OnWake::Recall;
        self.polls[poll].recalls.next().filter(|_| is_on)
    }

    /// Returns false if the poll got 204 instead, as it would have from Workhorse.
    pub(super) fn recall(&mut self, id: PollId, is_stand_in: bool, now: Instant) -> bool {
        let (owner, stage) = (self.polls[id].owner(), self.polls[id].stage);
        // Workhorse would have forwarded a poll that came stale, so recalling it adds no search,
        // unless it was kept for a further job.
        let came_stale = matches!(stage, Stage::Spared { was_woken, .. } if !was_woken);
        let is_free = came_stale && self.polls[id].mark.is_none();
        let is_late =
            matches!(stage, Stage::Spared { stale_since, .. } if stale_since + LAST_RELEASE <= now);
        let replaced = self.runners[owner].stake.as_ref().filter(|_| is_stand_in);
        let may_recall = is_free || is_late || self.allowance.has_any_beside(replaced);
        let recall = self.next_recall(id).filter(|_| may_recall);
        if recall.is_some() && !is_free {
            self.allowance.stake(&mut self.runners[owner].stake, now);
        }
        let waking = recall.map_or(Waking::Changed, Waking::Recall);
        self.end(id, Verdict::Wake(waking), now);
        recall.is_some()
    }

    pub(super) fn reach_deadline(&mut self, id: PollId, now: Instant) {
        let Poll { stage, holds, .. } = self.polls[id];
        let runner = self.polls[id].owner();
        let sharing = self.runners[runner].sharing.as_ref();
        match stage {
            Stage::Checking { .. } if holds == Holds::Answer => {
                self.release(id, Outcome::Paced, now);
            }
            Stage::Checking { .. } => self.queue(id, Reason::RedisAway, now),
            Stage::Current { then } => self.release(id, then, now),
            Stage::Spared { .. } if sharing.is_some_and(|it| it.needs_everyone(now)) => {
                self.recall(id, true, now);
            }
            Stage::Spared { .. } => self.release(id, Outcome::Spared, now),
            Stage::Ruled { until } => self.end_restraint(id, until, now),
            Stage::Queued { .. } if self.gate.is_probing() || self.is_failing(runner) => {
                self.release(id, Outcome::Paced, now);
            }
            Stage::Queued { .. } => {
                self.count(Tally::QueueTimeout);
                self.release(id, Outcome::Shed, now);
            }
            Stage::Searching { .. } | Stage::Ended => self.mark_slow(id, now),
        }
    }
}
