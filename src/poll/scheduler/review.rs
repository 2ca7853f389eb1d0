//! What follows every event: the runners that it touched are brought up to date, and the line moves.

use std::{mem, time::Duration};

use tokio::time::Instant;

use super::{
    Scheduler,
    key::Subscription,
    polls::Group,
    runner::{Repute, Runner, RunnerId, Subject},
};

/// How long a runner with no poll and no subscription is remembered: a few of its checks.
const REMEMBERED: Duration = Duration::from_secs(10);
/// The same for a real one that is owed a search or that GitLab fails. Its polls may go round many pods.
const TURN_KEPT: Duration = Duration::from_mins(5);

impl Scheduler {
    pub(super) fn touch(&mut self, id: RunnerId) {
        if !mem::replace(&mut self.runners[id].is_touched, true) {
            self.touched.push(id);
        }
    }

    pub(super) fn settle(&mut self, now: Instant) {
        loop {
            while let Some(id) = self.touched.pop() {
                self.review(id, now);
            }
            if !self.serve_next(now) && !self.shed_next(now) {
                return self.touched.shrink_to(64);
            }
        }
    }

    fn review(&mut self, id: RunnerId, now: Instant) {
        self.end_waves(id, now);
        self.share(id, now);
        let runner = &mut self.runners[id];
        runner.is_touched = false;
        self.allowance.on_time(&mut runner.stake, now);
        let next_probe = runner.trouble.next_probe().filter(|at| now < *at);
        let queued = runner.counts.queued();
        self.line
            .update(id, &mut runner.standing, queued, next_probe.is_none());

        if runner.open + runner.members + runner.counts.total() > 0 || runner.must_stay_watched() {
            runner.unused_since = None;
        } else {
            runner.unused_since.get_or_insert(now);
        }
        let unwatched = self.linger(id, now);
        let runner = &mut self.runners[id];
        let forgotten = runner.forgotten_at();
        let has_spared = runner.counts.of(Group::Spared) > 0;
        let sharing = runner.sharing.as_ref().filter(|_| has_spared);
        let next = [
            next_probe.filter(|_| queued > 0),
            sharing.and_then(|sharing| sharing.next_change(now)),
            runner.stake.as_ref().map(|stake| stake.until),
            runner
                .sharing
                .as_ref()
                .and_then(|sharing| sharing.waves.next_end()),
            unwatched,
            forgotten,
        ];
        let is_forgotten = forgotten.is_some_and(|at| at <= now);
        let next = next.into_iter().flatten().min().filter(|_| !is_forgotten);
        if let Some(old) = mem::replace(&mut runner.next_review, next) {
            self.reviews.remove(&(old, id));
        }
        self.reviews.extend(next.map(|at| (at, id)));
        if is_forgotten {
            let set = runner.set;
            self.runners.remove(id);
            if set != id {
                self.runners[set].members -= 1;
                self.touch(set);
            }
        }
    }

    /// Has as many of a set's polls search as it is owed searches.
    fn share(&mut self, id: RunnerId, now: Instant) {
        let Some(sharing) = &self.runners[id].sharing else {
            return;
        };
        let group = if sharing.expects_job() {
            Group::Idlest
        } else {
            Group::Spared
        };
        let is_late = sharing.is_recall_late(now);
        let must_confirm = self.to_confirm(id, false, now).is_some();
        let must_recheck = self.runners[id].members > 0 && sharing.is_recheck_due(now);
        // A check that is made for another reason may as well confirm.
        let unconfirmed = sharing
            .unconfirmed
            .filter(|_| must_confirm || !sharing.is_job_owed());
        let can_confirm = must_confirm && self.able(id, group, unconfirmed, now).next().is_some();

        let runner = &mut self.runners[id];
        let under_way = runner.searches_under_way();
        let sharing = runner.sharing.as_mut();
        let due = sharing.map_or(0, |it| it.recalls_due(under_way, can_confirm, now));
        if due == 0 {
            return;
        }
        let mut first_choice = match must_confirm || must_recheck {
            // The token that was ticked last is the least likely to have been paused.
            true => (self.able(id, group, unconfirmed, now))
                .max_by_key(|poll| self.member(self.polls[*poll].runner).learnt),
            false => self.able(id, group, unconfirmed, now).next(),
        };
        let mut recalled = 0;
        while recalled < due
            && let Some(poll) = first_choice.take().or_else(|| self.polls.first(id, group))
        {
            recalled += usize::from(self.recall(poll, is_late, now));
        }
        if let Some(sharing) = &mut self.runners[id].sharing {
            sharing.on_recalled(recalled, now);
        }
    }
}

impl Runner {
    /// `None` while it has polls, or a subscription.
    fn forgotten_at(&self) -> Option<Instant> {
        let is_watched = self.key.subscription != Subscription::None;
        let since = self.unused_since.filter(|_| !is_watched)?;
        Some(match (self.repute, self.standing.has_turn()) {
            _ if matches!(self.subject, Subject::Set(_)) => since,
            (Repute::Proven, true) => since + TURN_KEPT,
            (Repute::Proven, false) if self.trouble.has_failures() => since + TURN_KEPT,
            (Repute::Proven, false) | (_, true) => since + REMEMBERED,
            _ if self.trouble.has_failures() => since + REMEMBERED,
            // A made-up token leaves nothing behind.
            _ => since,
        })
    }
}
