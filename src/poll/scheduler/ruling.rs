//! An operator's rules, which hold a poll back where it would have been recalled or forwarded.

use std::{net::IpAddr, num::NonZeroU8, time::Duration};

use tokio::time::Instant;

use super::{
    CHECK_INTERVAL, Scheduler,
    delays::Last,
    events::{Action, Finding, Verdict, Waking},
    polls::{Group, Poll, PollId, Stage},
};
use crate::{
    config::{Restraint, Rule},
    poll::recall::Recalls,
    telemetry::{Outcome, RunnerName},
};

/// How long past its delay a poll may wait for a moment at which it would take no fresh job.
const LONGEST_YIELD: Duration = Duration::from_millis(2500);

/// Whether the rule would hold a runner that turned out to have its tag.
fn may_hold(rule: &Rule, name: RunnerName, client: Option<IpAddr>) -> bool {
    let tag = rule.tag.as_slice();
    !tag.is_empty() && rule.restraint == Restraint::Hold && rule.matches(name, tag, client)
}

impl Scheduler {
    /// The first rule that matches a poll. A runner whose tags are about to be known may have any.
    pub(super) fn match_rule(&mut self, poll: PollId, now: Instant) -> Option<NonZeroU8> {
        let rules = &self.settings.rules;
        if rules.is_empty() {
            return None;
        }
        let Poll {
            manager, client, ..
        } = self.polls[poll];
        let name = manager.map(|manager| self.directory.name(manager));
        let name = name.unwrap_or_default();
        if rules.iter().any(|rule| may_hold(rule, name, client))
            && self.strangers.notice(name.runner, &self.roster, now)
        {
            self.actions.push_back(Action::List);
        }
        Some(self.first_rule(name, client)?.0)
    }

    pub fn first_rule(
        &self,
        name: RunnerName,
        client: Option<IpAddr>,
    ) -> Option<(NonZeroU8, Restraint)> {
        let is_awaited = self.strangers.is_awaited(name.runner, &self.roster);
        let listed = self.roster.runners.get(&name.runner);
        let tags = listed.map_or(&[][..], |listed| &listed.tags);
        let is_match = |rule: &Rule| {
            rule.matches(name, tags, client) || (is_awaited && may_hold(rule, name, client))
        };
        let index = self.settings.rules.iter().position(is_match)?;
        let number = NonZeroU8::new((index + 1).try_into().ok()?)?;
        Some((number, self.settings.rules[index].restraint))
    }

    fn rule_for(&self, poll: PollId) -> Option<(NonZeroU8, Restraint)> {
        let number = self.polls[poll].rule?;
        let rule = self.settings.rules.get(usize::from(number.get() - 1))?;
        Some((number, rule.restraint))
    }

    /// Parks a poll that is owed a search, and returns true, if a rule does not let it go yet.
    /// `ticked` is when its revision was replaced, if that is known.
    pub(super) fn restrain(&mut self, id: PollId, ticked: Option<Instant>, now: Instant) -> bool {
        let Some((rule, restraint)) = self.rule_for(id) else {
            return false;
        };
        let poll = &self.polls[id];
        let expires = poll.expires;
        let until = match restraint {
            Restraint::Hold => None,
            Restraint::Delay(delay) => {
                let Some(since) = self.delayed_since(id, ticked, delay, now) else {
                    return false;
                };
                if self.yield_until(id, since + delay) <= now {
                    return false;
                }
                let waiting = Last::Waiting(since);
                self.delays.note(&self.polls[id], waiting, delay, now);
                Some(since + delay)
            }
        };
        self.actions.push_back(Action::Restrain(id, rule));
        let deadline = until.map_or(expires, |until| until.clamp(now, expires.max(now)));
        self.park(id, Stage::Ruled { until }, deadline, now);
        true
    }

    /// When a poll's delay began. `None` if it may go at once.
    fn delayed_since(
        &self,
        id: PollId,
        ticked: Option<Instant>,
        delay: Duration,
        now: Instant,
    ) -> Option<Instant> {
        let poll = &self.polls[id];
        // The pod that recalled a poll has already made it wait for its tick.
        let is_recalled = poll.is_just_recalled();
        // A tick that this pod did not hear may have been waited for on another, and to start over
        // would make its job late. But no pod sees the end of a delay that outlasts a poll.
        let unheard = (delay > self.settings.poll.duration).then_some(now);
        let ticked = ticked.or(unheard).filter(|_| !is_recalled);
        match self.delays.last(poll) {
            Some(Last::Job | Last::Unanswered) => None,
            Some(Last::Waiting(since)) => (!is_recalled).then_some(since),
            // A short delay must not have a runner ask more often than it would by itself.
            Some(Last::NoJob(at))
                if poll.seen.is_some() && poll.recalls != Recalls::Unsupported =>
            {
                ticked.max(Some(at + CHECK_INTERVAL.saturating_sub(delay)))
            }
            Some(Last::NoJob(at) | Last::Searching(at)) => ticked.max(Some(at)),
            None => ticked,
        }
    }

    /// When a poll whose delay ends at `until` may go. A search takes any job, even one that has
    /// only just come and whose preferred manager is between two checks. So it waits for that check.
    fn yield_until(&self, id: PollId, until: Instant) -> Instant {
        let poll = &self.polls[id];
        let history = self.runners[poll.runner].history.as_ref();
        let ticked = history.and_then(|history| history.last_tick);
        // A shorter delay may already have been stretched to a check, and a job must not wait for both.
        let is_long = matches!(self.rule_for(id), Some((_, Restraint::Delay(delay))) if delay >= CHECK_INTERVAL);
        let can_wait = is_long && self.next_recall(id).is_some() && !poll.is_just_recalled();
        match ticked.filter(|at| can_wait && self.delays.emptied < Some(*at)) {
            Some(at) => (at + CHECK_INTERVAL).clamp(until, until + LONGEST_YIELD),
            None => until,
        }
    }

    /// At a ruled poll's deadline.
    pub(super) fn end_restraint(&mut self, poll: PollId, until: Option<Instant>, now: Instant) {
        let Some(until) = until.filter(|until| *until <= now) else {
            return self.release(poll, Outcome::Held, now);
        };
        let deadline = self.yield_until(poll, until).min(self.polls[poll].expires);
        if deadline <= now {
            return self.let_go(poll, now);
        }
        let until = Some(until);
        self.advance(poll, Stage::Ruled { until }, Some(deadline), now);
        self.delays.yielding.insert(poll);
    }

    fn let_go(&mut self, poll: PollId, now: Instant) {
        let waking = self
            .next_recall(poll)
            .map_or(Waking::Changed, Waking::Recall);
        self.end(poll, Verdict::Wake(waking), now);
    }

    /// A manager may have several polls open, and only one of them is to go.
    pub(super) fn pace_others(&mut self, poll: PollId, now: Instant) {
        if let Some((_, Restraint::Delay(delay))) = self.rule_for(poll) {
            (self.delays).note(&self.polls[poll], Last::Searching(now), delay, now);
        }
    }

    pub(super) fn pace(&mut self, poll: PollId, finding: &Finding, now: Instant) {
        match (self.rule_for(poll), finding) {
            (Some((_, Restraint::Delay(delay))), _) => {
                self.delays
                    .on_answer(&self.polls[poll], finding, delay, now);
                if matches!(finding, Finding::Job { .. } | Finding::Empty(_)) {
                    self.follow_ticks(poll, now);
                }
            }
            (
                None,
                Finding::Empty(_)
                | Finding::Job {
                    backlog: Some(0), ..
                },
            ) => {
                self.delays.emptied = Some(now);
                while let Some(yielding) = self.delays.yielding.pop_first() {
                    self.let_go(yielding, now);
                }
            }
            _ => {}
        }
    }

    /// So that this pod can tell when a delayed manager was ticked, wherever it was parked then.
    pub(super) fn follow_ticks(&mut self, poll: PollId, now: Instant) {
        if let Some((_, Restraint::Delay(_))) = self.rule_for(poll) {
            let runner = self.polls[poll].runner;
            self.delays.watch(runner, &mut self.runners, now);
            self.keep_watching(runner);
        }
    }

    fn match_rule_anew(&mut self, id: PollId, now: Instant) {
        let rule = self.match_rule(id, now);
        let poll = &mut self.polls[id];
        if poll.is_parked() {
            self.census.count(poll, false);
        }
        poll.rule = rule;
        if poll.is_parked() {
            self.census.count(poll, true);
        }
    }

    /// After the rules or the runners' tags have changed.
    pub(super) fn apply_rules_anew(&mut self, now: Instant) {
        for runner in self.runners.ids() {
            let open = Group::WAITING
                .into_iter()
                .chain([Group::Searching, Group::Slow])
                .flat_map(|group| self.polls.of(runner, group));
            for poll in open.collect::<Vec<_>>() {
                self.match_rule_anew(poll, now);
            }
            let of = |group| self.polls.of(runner, group);
            let queued: Vec<_> = of(Group::QueuedForAll)
                .chain(of(Group::QueuedForItself))
                .collect();
            let ruled: Vec<_> = of(Group::Ruled).collect();
            for poll in queued {
                if matches!(self.rule_for(poll), Some((_, Restraint::Hold))) {
                    self.release(poll, Outcome::Held, now);
                }
            }
            for poll in ruled {
                if !self.restrain(poll, self.replaced_at(poll), now) {
                    self.let_go(poll, now);
                }
            }
        }
    }
}
