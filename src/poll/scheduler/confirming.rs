//! In a set, one token's answer with no job is confirmed by another's, since the list of runners may be wrong.
//!
//! A runner that has been paused or given other tags is told of none of the set's jobs, and is not
//! ticked for them either. So if the first token missed a tick, the second must be one that had it.

use std::{ops::RangeInclusive, time::Duration};

use tokio::time::Instant;

use super::runner::RunnerId;

/// How long a confirmation is put off, so that another job's search may serve as one.
const PUT_OFF: Duration = Duration::from_millis(1400);
/// By this long after a tick it is due in any case, while the polls that the tick woke are parked.
const LATEST: Duration = Duration::from_millis(2400);

/// A token of a set, and since when its revision has been known.
#[derive(Clone, Copy)]
pub struct Member {
    pub id: RunnerId,
    pub learnt: Option<Instant>,
}

#[derive(Clone, Copy)]
pub struct Unconfirmed {
    first: RunnerId,
    /// A time since which the set was ticked, and the first token was not.
    missed: Option<Instant>,
    pub due: Instant,
}

impl Unconfirmed {
    /// For an answer to `member` that follows the ticks of a span, on top of any `earlier` one.
    pub fn new(
        member: Member,
        ticked: RangeInclusive<Instant>,
        earlier: Option<Self>,
        now: Instant,
    ) -> Self {
        let (first, last) = ticked.into_inner();
        let after_its_own = member
            .learnt
            .map_or(first, |at| at + Duration::from_nanos(1));
        let missed = (member.learnt < Some(last)).then(|| after_its_own.max(first));
        Self {
            first: member.id,
            missed: earlier.and_then(|it| it.missed).or(missed),
            due: earlier.map_or((now + PUT_OFF).min(first + LATEST), |it| it.due),
        }
    }

    /// For a job, on top of any `earlier` answer. One token's jobs may be its alone, and keep it from
    /// ever finding none. So another is asked if there are more, or if it has long been the one to confirm.
    pub fn after_job(
        member: Member,
        has_more: bool,
        earlier: Option<Self>,
        now: Instant,
    ) -> Option<Self> {
        let due = match earlier {
            Some(it) if it.is_for(member) && it.due + PUT_OFF <= now => now,
            None if has_more => now + PUT_OFF,
            _ => return earlier,
        };
        Some(Self {
            first: member.id,
            missed: None,
            due,
        })
    }

    /// In the end, a token that was told of more jobs is asked too, though it missed a tick and cannot confirm.
    pub fn is_worth_asking(&self, member: Member, has_more: bool, now: Instant) -> bool {
        self.is_for(member) || (has_more && member.id != self.first && self.due <= now)
    }

    pub fn is_for(&self, member: Member) -> bool {
        member.id != self.first && member.learnt >= self.missed
    }
}
