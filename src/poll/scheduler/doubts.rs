//! When one token's answer does not stand for the others of its set, and which of them is asked then.
//!
//! The list of runners may be out of date, and shows no pause. A token that [is left out] of the ticks,
//! or [is contradicted], searches for itself. Any other's empty answer is [confirmed](super::confirming).
//!
//! [is left out]: Scheduler::is_left_out
//! [is contradicted]: Scheduler::is_contradicted

use tokio::time::Instant;

use super::{
    CHECK_INTERVAL, Scheduler,
    confirming::{Member, Unconfirmed},
    polls::{Group, Poll, PollId},
    runner::RunnerId,
};
use crate::{poll::job_mark::JobMark, telemetry::runners::Setback};

impl Scheduler {
    /// Whether others of its set were ticked without it, as when it or they have been paused. Until
    /// its own next tick, their searches say nothing of it, and its searches nothing of them.
    pub(super) fn is_left_out(&self, id: RunnerId) -> bool {
        let runner = &self.runners[id];
        let sharing = self.runners[runner.set].sharing.as_ref();
        let learnt = runner.history.as_ref().and_then(|history| history.learnt);
        learnt < sharing.and_then(|sharing| sharing.waves.last_shared)
    }

    /// GitLab may be failing this token alone, so its set does not rely on its searches.
    pub(super) fn is_failing_member(&self, id: RunnerId) -> bool {
        self.runners[id].set != id && self.is_failing(id)
    }

    /// Whether a poll's manager was told of more jobs, or got 409, and only other tokens have found none.
    pub(super) fn is_contradicted(&self, poll: &Poll, now: Instant) -> bool {
        let set = self.runners[poll.runner].set;
        let sharing = self.runners[set]
            .sharing
            .as_ref()
            .filter(|_| set != poll.runner);
        let conflict = self.last_setback(poll, Setback::Conflict);
        let had_conflict = conflict.is_some_and(|at| now < at + 2 * CHECK_INTERVAL);
        (had_conflict || poll.mark == Some(JobMark::MoreQueued))
            && sharing.is_some_and(|it| !it.is_owed(now))
    }

    /// An empty answer that is due to be confirmed, unless a search that will do so is under way.
    pub(super) fn to_confirm(
        &self,
        set: RunnerId,
        is_urgent: bool,
        now: Instant,
    ) -> Option<Unconfirmed> {
        let answer = self.runners[set].sharing.as_ref()?.unconfirmed;
        let answer = answer.filter(|it| is_urgent || it.due <= now)?;
        let groups = [Group::QueuedForAll, Group::Searching].into_iter();
        let mut under_way = groups.flat_map(|group| self.polls.of(set, group));
        let confirms = |poll| answer.is_for(self.member(self.polls[poll].runner));
        (!under_way.any(confirms)).then_some(answer)
    }

    pub(super) fn is_worth_asking(&self, poll: PollId, answer: Unconfirmed, now: Instant) -> bool {
        let Poll { runner, mark, .. } = self.polls[poll];
        answer.is_worth_asking(self.member(runner), mark == Some(JobMark::MoreQueued), now)
    }

    /// The polls of a set's group that are worth asking about an answer, or all if there is none.
    pub(super) fn able(
        &self,
        set: RunnerId,
        group: Group,
        answer: Option<Unconfirmed>,
        now: Instant,
    ) -> impl Iterator<Item = PollId> {
        let polls = self.polls.of(set, group);
        polls.filter(move |poll| answer.is_none_or(|it| self.is_worth_asking(*poll, it, now)))
    }

    pub(super) fn member(&self, id: RunnerId) -> Member {
        let history = self.runners[id].history.as_ref();
        let learnt = history.and_then(|history| history.learnt);
        Member { id, learnt }
    }
}
