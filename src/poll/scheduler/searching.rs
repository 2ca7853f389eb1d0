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
    waiting::LONGEST_SPARING,
};
use crate::telemetry::{Outcome, Reason, runners::Setback};

/// A search that has taken this long is no longer waited for, by its runner or by the bound.
const SLOW: Duration = Duration::from_secs(1);

impl Scheduler {
    pub(super) fn queue(&mut self, poll: PollId, reason: Reason, now: Instant) {
        if !self.restrain(poll, self.replaced_at(poll), now) {
            self.join_line(poll, reason, false, now);
        }
    }

    pub(super) fn queue_for_all(&mut self, poll: PollId, now: Instant) {
        let is_for_all = !self.is_failing_member(self.polls[poll].runner);
        self.join_line(poll, Reason::KeyChanged, is_for_all, now);
    }

    fn join_line(&mut self, poll: PollId, reason: Reason, is_for_all: bool, now: Instant) {
        let stage = Stage::Queued {
            since: now,
            reason,
            is_for_all,
        };
        // A manager whose token GitLab fails may have other work for the worker that this occupies.
        let freed = self.waiting_since(poll, now) + LONGEST_SPARING;
        let deadline = match self.is_failing(self.polls[poll].runner) {
            true => freed.clamp(now, now + self.settings.gate.wait),
            false => now + self.settings.gate.wait,
        };
        self.advance(poll, stage, Some(deadline), now);
        self.tell(poll, Verdict::Queue(reason));
        let has_to_wait = !self.line.is_empty();
        self.take_turn(poll);
        // If a first poll has to wait, its key may show that it need not wait among made-up tokens.
        let runner = &mut self.runners[self.polls[poll].runner];
        let is_unproven = reason == Reason::MissingValues && runner.repute == Repute::Unknown;
        if is_unproven
            && has_to_wait
            && self.link == Link::Up
            && let Some(token) = runner.subject.token()
        {
            self.errands.read(token, &mut runner.key);
        }
    }

    /// Whether GitLab failed its last search.
    pub(super) fn is_failing(&self, id: RunnerId) -> bool {
        self.runners[id].trouble.has_failures()
    }

    /// Gives a queued poll's runner a turn at the back of the line, unless it has one.
    pub(super) fn take_turn(&mut self, poll: PollId) {
        let client = self.polls[poll].client;
        let id = self.polls[poll].owner();
        let runner = &mut self.runners[id];
        let lane = runner.lane(self.gate.is_probing());
        self.line.take_turn(&mut runner.standing, lane, client);
        // The other polls of one read take their turns before any review, and count rounds from this one.
        if lane == Lane::Doubtful {
            let (queued, may_go) = (runner.counts.queued(), !runner.trouble.is_on());
            self.line.update(id, &mut runner.standing, queued, may_go);
        }
    }

    pub(super) fn first_queued(&self, runner: RunnerId) -> Option<PollId> {
        let first = |group| self.polls.first(runner, group);
        first(Group::QueuedForItself).or_else(|| first(Group::QueuedForAll))
    }

    /// Lets one poll through, if there is one and the gate is open.
    pub(super) fn serve_next(&mut self, now: Instant) -> bool {
        let searching = self.polls.count(Group::Searching);
        let Some(admission) = self.gate.admission(searching, now) else {
            return false;
        };
        let owner = self.line.next(admission);
        let Some((owner, poll)) = owner.and_then(|id| Some((id, self.first_queued(id)?))) else {
            return false;
        };
        let Stage::Queued { since, reason, .. } = self.polls[poll].stage else {
            return false;
        };
        let waited = now - since;
        if !self.gate.has_place(searching, waited, now) {
            return false;
        }
        self.line.on_served(&mut self.runners[owner].standing);
        self.runners[owner].trouble.on_forward(now);
        self.forward(poll, reason, now);
        self.tell(poll, Verdict::Forward { waited });
        if let Some(next) = self.first_queued(owner) {
            self.take_turn(next);
        }
        // This search is for them too, and the next turn is likely as far off as this one was.
        while let Some(other) = self.polls.first(owner, Group::QueuedForAll)
            && matches!(self.polls[other].stage, Stage::Queued { since, .. } if since + LONGEST_SPARING <= now)
        {
            self.release(other, Outcome::Spared, now);
        }
        true
    }

    /// Sheds one poll, if the queue has too many.
    pub(super) fn shed_next(&mut self, now: Instant) -> bool {
        let most = self.settings.gate.queue;
        let owner = (self.polls.queued() > most)
            .then(|| self.line.to_shed(most))
            .flatten();
        let Some((owner, poll)) = owner.and_then(|id| Some((id, self.first_queued(id)?))) else {
            return false;
        };
        self.count(Tally::QueueFull);
        self.release(poll, Outcome::Shed, now);
        // Otherwise a flood of made-up tokens would leave a turn behind for each.
        let owner = &mut self.runners[owner];
        if owner.repute != Repute::Proven && owner.counts.queued() == 0 {
            self.line.give_up_turn(&mut owner.standing);
        }
        true
    }

    fn forward(&mut self, poll: PollId, reason: Reason, now: Instant) {
        let id = self.polls[poll].runner;
        let set = self.runners[id].set;
        for entry in [id, set] {
            if let Some(stake) = &mut self.runners[entry].stake {
                stake.on_forward(self.polls[poll].recalls);
            }
        }
        let runner = &self.runners[set];
        let stage = Stage::Searching {
            began: now,
            reason,
            ticks: runner.sharing.as_ref().map_or(0, |sharing| sharing.ticks),
            is_slow: false,
        };
        self.gate.enter(poll, now);
        self.pace_others(poll, now);
        self.advance(poll, stage, Some(now + SLOW), now);
    }

    /// For how long searches have been open with no answer to any.
    pub fn silence(&self, now: Instant) -> Duration {
        (self.gate.silent_since()).map_or(Duration::ZERO, |since| now - since)
    }

    pub(super) fn mark_slow(&mut self, poll: PollId, now: Instant) {
        if !self.line.is_empty() {
            self.gate.bound.on_slow(SLOW);
        }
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
        self.gate.on_answer(began, timing, is_wanted, now);
        // A runner that GitLab fails again and again says nothing new of the others.
        let is_failure = matches!(finding, Finding::Throttled | Finding::Failed);
        if !(is_failure && self.is_failing(id)) {
            self.gate.trouble.on_answer(finding, now);
        }
        self.runners[id].trouble.on_answer(finding, now);
        if *finding == Finding::Throttled {
            // GitLab's rate limit is for one token, so a run is not needed to believe it.
            self.runners[id].trouble.begin(now);
        }

        let (set, polls) = (self.polls[poll].set, self.polls.len());
        // GitLab answers a current poll from the key, without a search.
        if !matches!(finding, Finding::Empty(same) if self.polls[poll].seen.as_ref() == Some(same))
        {
            let has_own_stake = self.runners[id].stake.is_some();
            let stake = &mut self.runners[if has_own_stake { id } else { set }].stake;
            self.allowance.on_answer(stake, finding, recalls, polls);
            let search = Search {
                began,
                ticks,
                member: (set != id).then(|| self.member(id)),
            };
            self.share_finding(poll, search, finding, now);
        }
        self.pace(poll, finding, now);
        self.count_answer(id, finding, now);

        let runner = &mut self.runners[id];
        runner.repute = match finding {
            Finding::Job { .. } | Finding::Empty(_) | Finding::Conflict => Repute::Proven,
            Finding::Refused => Repute::Refused,
            Finding::Throttled | Finding::Failed | Finding::Unsent => runner.repute,
        };
        self.compare_with_redis(poll, reason, finding);
        if let Some(manager) = manager {
            match finding {
                Finding::Job { pins_manager, .. } => {
                    self.directory.note_assignment(manager, *pins_manager)
                }
                Finding::Conflict => self
                    .directory
                    .note_setback(manager, Setback::Conflict, began),
                Finding::Failed => self
                    .directory
                    .note_setback(manager, Setback::Failure, began),
                _ => {}
            }
        }

        self.conclude(poll, reason, finding, now);
        self.settle(now);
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
