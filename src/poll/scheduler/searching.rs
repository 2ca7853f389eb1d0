//! A poll's last step: it waits for its runner's turn, goes to GitLab, and is answered.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Link, Scheduler,
    events::{Finding, Tally, Timing, Verdict},
    line::Lane,
    polls::{Group, Poll, PollId, Stage},
    runner::{Repute, RunnerId},
    sharing::Search,
};
use crate::telemetry::{Outcome, Reason};

/// A search that has taken this long is no longer waited for, by its runner or by the bound.
const SLOW: Duration = Duration::from_secs(1);

impl Scheduler {
    pub(super) fn queue(&mut self, poll: PollId, reason: Reason, now: Instant) {
        self.join_line(poll, reason, false, now);
    }

    pub(super) fn queue_for_all(&mut self, poll: PollId, now: Instant) {
        self.join_line(poll, Reason::KeyChanged, true, now);
    }

    fn join_line(&mut self, poll: PollId, reason: Reason, is_for_all: bool, now: Instant) {
        let stage = Stage::Queued {
            since: now,
            reason,
            is_for_all,
        };
        self.advance(poll, stage, Some(now + self.settings.gate.wait), now);
        self.tell(poll, Verdict::Queue(reason));
        self.take_turn(poll);
    }

    /// Gives a queued poll's runner a turn at the back of the line, unless it has one.
    fn take_turn(&mut self, poll: PollId) {
        let Poll { runner, client, .. } = self.polls[poll];
        let runner = &mut self.runners[runner];
        let lane = runner.lane();
        self.line.take_turn(&mut runner.standing, lane, client);
    }

    fn first_queued(&self, runner: RunnerId) -> Option<PollId> {
        let first = |group| self.polls.first(runner, group);
        first(Group::QueuedForItself).or_else(|| first(Group::QueuedForAll))
    }

    /// Lets polls through while the gate is open, and sheds those that the queue has no space for.
    pub(super) fn serve_line(&mut self, now: Instant) {
        while self.gate.is_open(self.polls.count(Group::Searching), now)
            && let Some(runner) = self.line.next()
            && let Some(poll) = self.first_queued(runner)
        {
            self.line.on_served(&mut self.runners[runner].standing);
            self.forward(poll, now);
            if let Some(next) = self.first_queued(runner) {
                self.take_turn(next);
            }
            self.review(runner, now);
        }
        let most = self.settings.gate.queue;
        while self.polls.queued() > most
            && let Some(id) = self.line.to_shed(most)
            && let Some(poll) = self.first_queued(id)
        {
            self.count(Tally::QueueFull);
            self.release(poll, Outcome::Shed, now);
            // Otherwise a flood of made-up tokens would leave a turn behind for each.
            let runner = &mut self.runners[id];
            if runner.lane() == Lane::Doubtful && runner.counts.queued() == 0 {
                self.line.give_up_turn(&mut runner.standing);
            }
            self.review(id, now);
        }
    }

    fn forward(&mut self, poll: PollId, now: Instant) {
        let Stage::Queued { since, reason, .. } = self.polls[poll].stage else {
            return;
        };
        let runner = &mut self.runners[self.polls[poll].runner];
        runner.trouble.on_forward(now);
        if let Some(stake) = &mut runner.stake {
            stake.on_forward();
        }
        let stage = Stage::Searching {
            began: now,
            reason,
            ticks: runner.sharing.as_ref().map_or(0, |sharing| sharing.ticks),
            is_slow: false,
        };
        self.gate.enter(poll, now);
        self.advance(poll, stage, Some(now + SLOW), now);
        let waited = now - since;
        self.tell(poll, Verdict::Forward { waited });
    }

    pub(super) fn mark_slow(&mut self, poll: PollId, now: Instant) {
        let mut stage = self.polls[poll].stage;
        if let Stage::Searching { is_slow, .. } = &mut stage {
            *is_slow = true;
        }
        self.advance(poll, stage, None, now);
    }

    /// Ends a search. The poll is then told to park or to be released.
    pub fn on_answer(
        &mut self,
        poll: PollId,
        finding: &Finding,
        timing: Option<Timing>,
        now: Instant,
    ) {
        let Poll {
            runner: id,
            manager,
            recalls,
            stage,
            ..
        } = self.polls[poll];
        let Stage::Searching {
            began,
            reason,
            ticks,
            ..
        } = stage
        else {
            return;
        };
        self.gate.leave(poll, &stage);
        let is_wanted = !self.line.is_empty();
        self.gate.on_answer(began, finding, timing, is_wanted, now);

        let polls = self.polls.len();
        let runner = &mut self.runners[id];
        runner.trouble.on_answer(finding, now);
        if *finding == Finding::Throttled {
            // GitLab's rate limit is for one token, so a run is not needed to believe it.
            runner.trouble.begin(now);
        }
        runner.repute = match finding {
            Finding::Job { .. } | Finding::Empty(_) | Finding::Conflict => Repute::Proven,
            Finding::Throttled | Finding::Failed | Finding::Refused => Repute::Failing,
            Finding::Unsent => runner.repute,
        };
        self.allowance
            .on_answer(&mut runner.stake, finding, recalls, polls);
        if let Some(sharing) = &mut runner.sharing {
            sharing.on_answer(Search { began, ticks }, finding, now);
            // This manager stays stale, and is spared like any other.
            if matches!(finding, Finding::Job { .. }) {
                self.allowance.refund_one(&mut runner.stake);
            }
        }
        if let (Some(token), Some(seen)) = (&runner.token, &self.polls[poll].seen)
            && self
                .trust
                .on_answer(token, seen, reason, finding, self.errands.stamp())
            && self.link == Link::Up
        {
            self.errands.read(token, &mut runner.key);
        }
        if let Some(manager) = manager {
            match finding {
                Finding::Job {
                    pins_manager: true, ..
                } => self.directory.pin(manager),
                Finding::Conflict => self.directory.note_conflict(manager, began),
                _ => {}
            }
        }

        self.conclude(poll, reason, finding, now);
        self.review(id, now);
        self.serve_line(now);
    }

    /// GitLab's answer is passed on at once, unless the poll has reason to park after all.
    fn conclude(&mut self, poll: PollId, reason: Reason, finding: &Finding, now: Instant) {
        let Poll {
            runner, expires, ..
        } = self.polls[poll];
        match (finding, reason, self.outage_hold()) {
            _ if self.is_draining => self.release(poll, Outcome::Forwarded, now),
            (Finding::Empty(revision), Reason::RedisAway, Some(hold))
                if self.has_space_for(poll) =>
            {
                self.polls[poll].seen = Some(revision.clone());
                self.check(poll, now + hold, now);
                self.tell(poll, Verdict::Park);
            }
            (Finding::Empty(revision), Reason::SelfCheck, _)
                if self.polls[poll].seen.as_ref() == Some(revision)
                    && self.runners[runner].key.holds(revision)
                    && !self.trust.is_lost() =>
            {
                let then = Outcome::Expired;
                self.park(poll, Stage::Current { then }, expires, now);
            }
            _ => self.release(poll, Outcome::Forwarded, now),
        }
    }

    /// How long to hold the 204 of a poll that could not park, or its runner would be back in 3 s.
    fn outage_hold(&mut self) -> Option<Duration> {
        let settings = &self.settings.poll;
        let hold = settings.outage_hold.mul_f32(0.75 + self.rng.f32() / 2.0);
        Some(hold.min(settings.duration)).filter(|hold| !hold.is_zero())
    }
}
