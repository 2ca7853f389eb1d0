//! An operator's rules, which hold a poll back where it would have been recalled or forwarded.

use std::{collections::HashMap, num::NonZeroU8, time::Duration};

use tokio::time::Instant;

use super::{
    Scheduler,
    events::{Action, Finding, Verdict, Waking},
    history::{Digest, digest},
    polls::{Group, Poll, PollId, Stage},
};
use crate::{
    config::Restraint,
    telemetry::{Outcome, runners::ManagerId},
};

/// How long after its delay a manager that has not come back is remembered.
const REMEMBERED: Duration = Duration::from_mins(5);

/// Where each delayed manager stands. Polls that name no token count as one manager.
#[derive(Default)]
pub struct Delays(HashMap<Option<ManagerId>, Pace>);

#[derive(Clone, Copy)]
struct Pace {
    last: Last,
    /// Its `last_update` then. If that has changed, it has since searched through another pod.
    seen: Option<Digest>,
    forgotten: Instant,
}

#[derive(Clone, Copy)]
enum Last {
    /// It has been held back since then, and has not searched yet.
    Waiting(Instant),
    NoJob(Instant),
    Job,
}

impl Delays {
    pub fn sweep(&mut self, now: Instant) {
        self.0.retain(|_, pace| now < pace.forgotten);
        self.0.shrink_to(2 * self.0.len());
    }

    pub fn bytes(&self) -> usize {
        self.0.len() * size_of::<(Option<ManagerId>, Pace)>()
    }

    fn note(&mut self, poll: &Poll, last: Last, delay: Duration, now: Instant) {
        let (seen, forgotten) = (poll.seen.as_ref().map(digest), now + delay + REMEMBERED);
        self.0.insert(
            poll.manager,
            Pace {
                last,
                seen,
                forgotten,
            },
        );
    }

    fn last(&self, poll: &Poll) -> Option<Last> {
        let pace = self.0.get(&poll.manager)?;
        let is_same = pace.seen == poll.seen.as_ref().map(digest);
        (is_same || matches!(pace.last, Last::NoJob(_))).then_some(pace.last)
    }
}

impl Scheduler {
    pub(super) fn match_rule(&self, poll: PollId) -> Option<NonZeroU8> {
        if self.settings.rules.is_empty() {
            return None;
        }
        let poll = &self.polls[poll];
        let name = poll
            .manager
            .map(|manager| self.directory.name(manager))
            .unwrap_or_default();
        let tags = self
            .roster
            .runners
            .get(&name.runner)
            .map_or(&[][..], |listed| &listed.tags);
        let numbers = (1..=u8::MAX).filter_map(NonZeroU8::new);
        let mut rules = numbers.zip(self.settings.rules.iter());
        let (number, _) = rules.find(|(_, rule)| rule.matches(name, tags, poll.client))?;
        Some(number)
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
        let (manager, expires) = (poll.manager, poll.expires);
        let until = match restraint {
            Restraint::Hold => None,
            Restraint::Delay(delay) => {
                // The pod that recalled a poll has already made it wait for its tick.
                let is_recalled = poll.recalls.is_returning() && !poll.is_parked();
                let ticked = (!is_recalled).then(|| ticked.unwrap_or(now));
                let since = match self.delays.last(poll) {
                    Some(Last::Job) => None,
                    Some(Last::Waiting(since)) => ticked.min(Some(since)),
                    Some(Last::NoJob(at)) => ticked.max(Some(at)),
                    None => ticked,
                };
                let Some(since) = since.filter(|since| now < *since + delay) else {
                    return false;
                };
                self.delays.note(poll, Last::Waiting(since), delay, now);
                Some(since + delay)
            }
        };
        self.actions.push_back(Action::Restrain(id, rule));
        if let Some(manager) = manager {
            self.directory.note_rule(manager, rule);
        }
        let deadline = until.map_or(expires, |until| until.min(expires));
        self.park(id, Stage::Ruled { until }, deadline, now);
        true
    }

    /// At a ruled poll's deadline.
    pub(super) fn end_restraint(&mut self, poll: PollId, until: Option<Instant>, now: Instant) {
        match until.is_some_and(|until| until <= now) {
            true => self.let_go(poll, now),
            false => self.release(poll, Outcome::Held, now),
        }
    }

    fn let_go(&mut self, poll: PollId, now: Instant) {
        let waking = self
            .next_recall(poll)
            .map_or(Waking::Changed, Waking::Recall);
        self.end(poll, Verdict::Wake(waking), now);
    }

    pub(super) fn pace(&mut self, poll: PollId, finding: &Finding, now: Instant) {
        let last = match finding {
            Finding::Job { .. } => Last::Job,
            Finding::Unsent => return,
            _ => Last::NoJob(now),
        };
        if let Some((_, Restraint::Delay(delay))) = self.rule_for(poll) {
            self.delays.note(&self.polls[poll], last, delay, now);
        }
    }

    fn match_rule_anew(&mut self, id: PollId) {
        let rule = self.match_rule(id);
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
                self.match_rule_anew(poll);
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
                if !self.restrain(poll, None, now) {
                    self.let_go(poll, now);
                }
            }
        }
    }
}
