//! A poll's last step: it waits for its runner's turn, goes to GitLab, and is answered.

use std::{iter, time::Duration};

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
        self.join_line(poll, Reason::KeyChanged, true, now);
    }

    fn join_line(&mut self, poll: PollId, reason: Reason, is_for_all: bool, now: Instant) {
        let stage = Stage::Queued {
            since: now,
            reason,
            is_for_all,
        };
        // A manager whose token GitLab fails may have other work for the worker that this occupies.
        let wait = match self.runners[self.polls[poll].runner].trouble.is_on() {
            true => self.settings.gate.wait.min(LONGEST_SPARING),
            false => self.settings.gate.wait,
        };
        self.advance(poll, stage, Some(now + wait), now);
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

    /// When an entry's next poll may go, if GitLab is failing it. A set's probe is also its token's.
    pub(super) fn next_probe(&self, id: RunnerId) -> Option<Instant> {
        let token = self.first_queued(id).map(|poll| self.polls[poll].runner);
        let probe_of = |id| self.runners[id].trouble.next_probe();
        probe_of(id).max(token.and_then(probe_of))
    }

    /// Lets one poll through, if there is one and the gate is open.
    pub(super) fn serve_next(&mut self, now: Instant) -> bool {
        let owner = self.line.next(self.gate.is_probing());
        let Some((owner, poll)) = owner.and_then(|id| Some((id, self.first_queued(id)?))) else {
            return false;
        };
        let Stage::Queued { since, reason, .. } = self.polls[poll].stage else {
            return false;
        };
        let (searching, waited) = (self.polls.count(Group::Searching), now - since);
        if !self.gate.is_open(searching, waited, now) {
            return false;
        }
        self.line.on_served(&mut self.runners[owner].standing);
        for entry in [owner, self.polls[poll].runner] {
            self.runners[entry].trouble.on_forward(now);
        }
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
            self.touch(entry);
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
        if !(is_failure && self.runners[id].trouble.has_failures()) {
            self.gate.trouble.on_answer(finding, now);
        }

        let (set, polls) = (self.polls[poll].set, self.polls.len());
        for entry in iter::once(id).chain((set != id).then_some(set)) {
            let entry = &mut self.runners[entry];
            entry.trouble.on_answer(finding, now);
            if *finding == Finding::Throttled {
                // GitLab's rate limit is for one token, so a run is not needed to believe it.
                entry.trouble.begin(now);
            }
        }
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
                Finding::Failed => self.directory.note_setback(manager, Setback::Failure, now),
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
