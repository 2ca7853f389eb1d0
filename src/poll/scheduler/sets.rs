//! Which runners share their searches: the managers of one token, and the tokens of one set.
//!
//! A set has an entry in the table of runners, which has no key. It holds the polls that are spared
//! and those that search for all, and so one turn in the line. A runner in no set is its own.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Scheduler,
    events::{Action, Finding},
    history::History,
    polls::{Group, Poll, PollId, Stage},
    runner::{Repute, RunnerId, Subject},
    sharing::{Emptied, Search, Sharing},
};
use crate::{
    poll::roster::Roster,
    telemetry::{Outcome, runners::ShortToken},
    watch::Revision,
};

/// A job that waited this long while its set's searches found nothing was offered to no other.
const WRONGLY_WAITED: Duration = Duration::from_secs(10);
/// How long a runner then stays alone. The list may be wrong in a way that it never shows.
const EXILE: Duration = Duration::from_hours(1);

impl Scheduler {
    pub fn on_roster(&mut self, roster: Roster, now: Instant) {
        self.roster = roster;
        self.strangers.on_roster(&self.roster, now);
        self.count_listed(now);
        self.exiles.retain(|_, until| now < *until);
        self.regroup(now);
    }

    pub fn on_slow_listing(&mut self, now: Instant) {
        if self.roster.complete_at.take().is_some() {
            self.regroup(now);
        }
    }

    /// After the roster or the settings have changed.
    pub(super) fn regroup(&mut self, now: Instant) {
        for id in self.runners.ids() {
            self.assign_set(id, now);
        }
        for set in self.runners.ids() {
            self.follow_moves(set, now);
        }
        self.sweep_census(now);
        self.apply_rules_anew(now);
        self.settle(now);
    }

    /// Nobody searches any longer for the polls of runners that have left `set`. So one that is spared
    /// is recalled, and one that waits for the set's turn gets a turn of its own.
    fn follow_moves(&mut self, set: RunnerId, now: Instant) {
        let has_moved = |poll: &PollId| self.runners[self.polls[*poll].runner].set != set;
        let moved = |group| {
            self.polls
                .of(set, group)
                .filter(has_moved)
                .collect::<Vec<_>>()
        };
        let (spared, queued) = (moved(Group::Spared), moved(Group::QueuedForAll));
        for poll in spared {
            self.recall(poll, false, now);
        }
        for poll in queued {
            let Poll {
                mut stage,
                deadline,
                ..
            } = self.polls[poll];
            if let Stage::Queued { is_for_all, .. } = &mut stage {
                *is_for_all = false;
            }
            self.advance(poll, stage, deadline, now);
            self.take_turn(poll);
        }
    }

    fn set_of(&self, short: ShortToken) -> Option<Arc<str>> {
        let is_shared = self.settings.sharing().is_some() && !self.exiles.contains_key(&short);
        let listed = self.roster.runners.get(&short).filter(|_| is_shared);
        listed.filter(|listed| listed.shares)?.set.clone()
    }

    /// Moves a runner to the set that the roster gives it, or to none.
    pub(super) fn assign_set(&mut self, id: RunnerId, now: Instant) {
        let Subject::Token(_) = self.runners[id].subject else {
            return;
        };
        let name = self.set_of(self.runners[id].short);
        let set = name.map_or(id, |name| self.runners.find_or_add(Subject::Set(name), now));
        let old = std::mem::replace(&mut self.runners[id].set, set);
        if old == set {
            return;
        }
        if old != id {
            self.runners[old].members -= 1;
            self.touch(old);
        }
        // What another set has searched for says nothing of this one.
        (self.runners[id].history, self.runners[id].sharing) = (None, None);
        if set != id {
            self.runners[set].members += 1;
            self.runners[set].repute = Repute::Proven;
            self.begin_sharing(id, now);
        }
    }

    /// A runner shares searches from the moment that a second manager or a second poll shows.
    pub(super) fn notice_manager(&mut self, id: RunnerId, poll: PollId, now: Instant) {
        let (manager, is_ruled) = (self.polls[poll].manager, self.polls[poll].rule.is_some());
        let runner = &mut self.runners[id];
        let last = std::mem::replace(&mut runner.last_manager, manager);
        let has_several = runner.open > 0 || last.is_some_and(|_| last != manager);
        // Its history also tells each pod when a delayed manager was ticked.
        if (has_several || is_ruled || runner.set != id) && self.settings.sharing().is_some() {
            self.begin_sharing(id, now);
        }
    }

    fn begin_sharing(&mut self, id: RunnerId, now: Instant) {
        let set = self.runners[id].set;
        let sharing = &mut self.runners[set].sharing;
        sharing.get_or_insert_with(|| Sharing::new(now).into());
        let runner = &mut self.runners[id];
        if runner.history.is_none() {
            runner.history = Some(History::default().into());
            if let Some(revision) = runner.key.revision.clone() {
                self.learn_revision(id, &revision, now);
            }
        }
    }

    /// Counts a tick for the runner's set, if the revision is new.
    pub(super) fn learn_revision(&mut self, id: RunnerId, revision: &Revision, now: Instant) {
        let runner = &mut self.runners[id];
        let (set, Some(history), Subject::Token(token)) =
            (runner.set, &mut runner.history, &runner.subject)
        else {
            return;
        };
        let is_first = history.is_empty();
        if !history.learn(revision, now) {
            return;
        }
        let (token, mut had) = (token.clone(), history.waves);
        let owner = &mut self.runners[set];
        if let Some(sharing) = &mut owner.sharing {
            if !is_first {
                sharing.savings.count_round(now);
            }
            match set == id || (!is_first && sharing.waves.on_tick(&token, &mut had, now)) {
                true => {
                    sharing.on_job_ticked(now);
                    self.allowance.on_tick(&mut owner.stake);
                }
                false => sharing.on_further_tick(now),
            }
        }
        if let Some(history) = &mut self.runners[id].history {
            history.waves = had;
        }
        self.touch(set);
    }

    /// A tick that no other member shared, such as an edit, gets a search by its own token.
    pub(super) fn end_waves(&mut self, set: RunnerId, now: Instant) {
        let sharing = self.runners[set].sharing.as_mut();
        for token in sharing
            .map(|sharing| sharing.waves.end(now))
            .unwrap_or_default()
        {
            if let Some(id) = self.runners.find(&token)
                && let Some(history) = &mut self.runners[id].history
            {
                history.forget_replaced();
            }
        }
    }

    /// Tells a search's set what it found.
    pub(super) fn share_finding(
        &mut self,
        poll: PollId,
        search: Search,
        finding: &Finding,
        now: Instant,
    ) {
        let (id, set) = (self.polls[poll].runner, self.polls[poll].set);
        let runner = &self.runners[id];
        let emptied = match (finding, &runner.history) {
            _ if runner.set != set => return,
            (Finding::Empty(revision), Some(history)) if history.is_latest(revision) => {
                match set == id {
                    true => Emptied::Now,
                    false => Emptied::AsItBegan,
                }
            }
            (Finding::Empty(revision), Some(history))
                if history
                    .replaced_at(revision)
                    .is_some_and(|at| at >= search.began) =>
            {
                Emptied::AsItBegan
            }
            _ => Emptied::No,
        };
        let (short, owner) = (runner.short, &mut self.runners[set]);
        let Some(sharing) = &mut owner.sharing else {
            return;
        };
        if let Finding::Job {
            waited: Some(waited),
            ..
        } = *finding
        {
            let created = search
                .began
                .checked_sub(waited)
                .filter(|_| waited >= WRONGLY_WAITED);
            if set != id
                && created
                    .is_some_and(|at| sharing.was_empty_after(at + WRONGLY_WAITED / 2, search))
            {
                self.exiles.insert(short, now + EXILE);
                self.actions.push_back(Action::Exile(short));
                self.assign_set(id, now);
                return self.follow_moves(set, now);
            }
        }
        sharing.on_answer(search, finding, emptied, now);
        let is_settled = matches!(finding, Finding::Empty(_)) && !sharing.is_owed(now);
        while is_settled && let Some(poll) = self.polls.first(set, Group::QueuedForAll) {
            self.release(poll, Outcome::Spared, now);
        }
    }
}
