//! A poll's first step: it is found to be current or stale, and so parks or joins the line.

use tokio::time::Instant;

use super::{
    Link, Scheduler,
    events::{Arrival, Tally, Verdict},
    polls::{Group, Holds, Poll, PollId, Stage},
    runner::Subject,
};
use crate::{
    poll::{claim::Claim, job_mark::JobMark},
    telemetry::{Outcome, Reason, runners::Setback},
    watch::Revision,
};

impl Scheduler {
    /// The id is the poll's until [`Scheduler::on_departure`].
    pub fn on_arrival(&mut self, arrival: Arrival<'_>, now: Instant) -> PollId {
        let token = arrival.claim.token();
        let usable = token.filter(|token| token.is_plausible()).cloned();
        let known = self.runners.len();
        let runner = self
            .runners
            .find_or_add(usable.map_or(Subject::Nobody, Subject::Token), now);
        if self.runners.len() > known {
            self.runners[runner].short = arrival.name.unwrap_or_default().runner;
            self.assign_set(runner, now);
        }
        let manager = token
            .zip(arrival.name)
            .map(|(token, name)| self.directory.look_up(token, name, arrival.client));
        let (unmarked, mark) = arrival.claim.seen().and_then(JobMark::take_off).unzip();
        let poll = self.polls.insert(Poll {
            runner,
            set: runner,
            manager,
            client: arrival.client,
            seen: unmarked.as_ref().or(arrival.claim.seen()).cloned(),
            mark,
            recalls: arrival.recalls,
            may_park: arrival.may_park,
            rule: None,
            label: None,
            holds: Holds::Request,
            expires: now + self.settings.poll.duration,
            stage: Stage::Ended,
            deadline: None,
        });
        self.polls[poll].rule = self.match_rule(poll, now);
        self.notice_manager(runner, poll, now);

        let is_parking = self.link != Link::Unused && !self.settings.poll.duration.is_zero();
        match arrival.claim {
            _ if self.is_draining => self.release(poll, Outcome::Drained, now),
            Claim::Incomplete { reason, .. } => self.queue(poll, *reason, now),
            _ if !is_parking => self.queue(poll, Reason::NotParking, now),
            _ if self.link == Link::Down => self.queue(poll, Reason::RedisAway, now),
            Claim::Complete { seen, .. } => {
                self.compare(poll, unmarked.as_ref().unwrap_or(seen), now)
            }
        }
        self.settle(now);
        poll
    }

    /// Asks Redis only if what is known does not tell.
    fn compare(&mut self, poll: PollId, seen: &Revision, now: Instant) {
        let id = self.polls[poll].runner;
        if self.runners[id].key.holds(seen) {
            return self.found_current(poll, now);
        }
        if self.replaced_at(poll).is_some() {
            return self.found_stale(poll, now);
        }
        if self.is_plainly_stale(poll, seen, now) {
            self.runners[id].key.replaced = Some(seen.clone());
            return self.found_stale(poll, now);
        }
        match self.runners[id].subject.token() {
            Some(_) => self.check_arrival(poll, now),
            None => self.queue(poll, Reason::KeyAbsent, now),
        }
    }

    pub(super) fn found_current(&mut self, poll: PollId, now: Instant) {
        let Poll {
            holds,
            expires,
            deadline,
            runner,
            ..
        } = self.polls[poll];
        if holds == Holds::Request && self.trust.is_lost() {
            return self.queue(poll, Reason::RedisLeft, now);
        }
        let runners = self.runners.len();
        let is_calm =
            self.line.is_empty() && !self.gate.is_probing() && self.polls[poll].rule.is_none();
        let runner = &mut self.runners[runner];
        runner.key.replaced = None;
        if runner.counts.queued() == 0 {
            self.line.give_up_turn(&mut runner.standing);
        }
        self.allowance.on_next_check(&mut runner.stake);
        if let Some(sharing) = &mut runner.sharing {
            sharing.on_current_poll(now);
        }
        if holds == Holds::Request
            && is_calm
            && self.trust.try_check(&mut runner.next_check, runners, now)
        {
            return self.queue(poll, Reason::SelfCheck, now);
        }
        self.follow_ticks(poll, now);
        let (then, deadline) = match holds {
            Holds::Answer => (Outcome::Paced, deadline.unwrap_or(now)),
            _ => (Outcome::Expired, expires),
        };
        self.park(poll, Stage::Current { then }, deadline, now);
    }

    pub(super) fn found_stale(&mut self, poll: PollId, now: Instant) {
        let Some(stale_since) = self.stale_since(poll).or(self.failed_at(poll, now)) else {
            return self.queue(poll, Reason::KeyChanged, now);
        };
        let Poll {
            runner, recalls, ..
        } = self.polls[poll];
        let (set, is_returning) = (self.runners[runner].set, recalls.is_returning());
        let (spared_until, is_wanted) = (self.spared_until(poll, now), self.is_wanted(poll, now));
        let conflict = self.last_setback(&self.polls[poll], Setback::Conflict);
        let mut is_saving = false;
        if let Some(sharing) = &mut self.runners[set].sharing {
            is_saving = !is_returning && sharing.savings.count_poll(stale_since, conflict, now);
            if is_wanted {
                sharing.on_searcher_found();
            }
        }
        if is_saving {
            self.allowance.on_saved(self.polls.len());
        }
        match self.why_unshared(poll, now) {
            Some(cause) if !is_wanted => self.count(Tally::Unshared(cause)),
            None if is_saving => self.count(Tally::Saved),
            _ => {}
        }
        match spared_until {
            None => self.queue(poll, Reason::KeyChanged, now),
            Some(_) if is_wanted => self.queue_for_all(poll, now),
            // To hold it again would add up, recall by recall, past what frees its runner.
            Some(_) if is_returning => self.release(poll, Outcome::Spared, now),
            Some(until) => self.spare(poll, stale_since, until, now),
        }
    }

    /// Whether a stale poll that has just come is to search for all who share with it.
    fn is_wanted(&self, poll: PollId, now: Instant) -> bool {
        let Poll {
            runner,
            recalls,
            mark,
            ..
        } = self.polls[poll];
        let (set, is_returning) = (self.runners[runner].set, recalls.is_returning());
        let Some(sharing) = &self.runners[set].sharing else {
            return false;
        };
        // A recalled manager that is turned away will not be back by the time that it is needed.
        let unconfirmed = self.to_confirm(set, is_returning, now);
        let confirms = unconfirmed.is_some_and(|it| self.is_worth_asking(poll, it, now));
        // To keep a manager for the next job is to recall it then.
        let cannot_be_kept = mark.is_some() && !self.allowance.has_any() && sharing.is_paused(now);
        // Jobs are spread: one that is expected goes to the manager that has waited longest for one.
        let idlest = self.polls.first(set, Group::Idlest);
        let has_idler = idlest.is_some_and(|other| self.last_job(other) < self.last_job(poll));
        let gives_way = !is_returning && has_idler && sharing.expects_job();
        let under_way = self.runners[set].searches_under_way();
        confirms
            || cannot_be_kept
            || (!gives_way && sharing.has_use_for(under_way, is_returning, now))
    }

    /// Parks a poll, or moves one that is parked, if the limits allow it.
    pub(super) fn park(&mut self, poll: PollId, stage: Stage, deadline: Instant, now: Instant) {
        if self.polls[poll].holds == Holds::Request {
            if !self.has_space_for(poll) {
                return self.release(poll, Outcome::ParkingFull, now);
            }
            self.tell(poll, Verdict::Park);
        }
        self.advance(poll, stage, Some(deadline), now);
    }

    /// Counts the limit that leaves none.
    pub(super) fn has_space_for(&mut self, poll: PollId) -> bool {
        if self.polls.parked_or_held() >= self.settings.most_parked {
            self.count(Tally::TooManyParked);
        } else if !self.polls[poll].may_park {
            self.count(Tally::NoMemoryToPark);
        } else {
            return true;
        }
        false
    }
}
