//! Every open poll, found by its id, by its runner and stage, or by its deadline.

use std::{
    collections::BTreeSet,
    net::IpAddr,
    ops::{Index, IndexMut},
};

use slab::Slab;
use tokio::time::Instant;

use super::{key::Stamp, runner::RunnerId};
use crate::{
    poll::recall::Recalls,
    telemetry::{Outcome, Reason, runners::ManagerId},
    watch::Revision,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PollId(u32);

impl PollId {
    /// Small, and not shared with any other open poll.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub struct Poll {
    pub runner: RunnerId,
    pub manager: Option<ManagerId>,
    pub client: Option<IpAddr>,
    /// Its `last_update`.
    pub seen: Option<Revision>,
    pub recalls: Recalls,
    pub may_park: bool,
    /// What the driver has in hand for it, which follows from the stages that it has passed.
    pub holds: Holds,
    /// The end of the poll duration.
    pub expires: Instant,
    pub stage: Stage,
    pub deadline: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holds {
    Request,
    /// It is parked.
    Nothing,
    /// GitLab's 204, which is held back because the poll could not park.
    Answer,
}

/// Why a poll has no answer yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Redis has yet to say whether its revision is current.
    Checking { began: Stamp },
    /// Its revision is current. At its deadline it ends as `then`.
    Current { then: Outcome },
    /// It is stale, and other polls search for its runner.
    Spared {
        stale_since: Instant,
        /// It was parked when the tick came.
        was_woken: bool,
    },
    /// It waits for its runner's turn.
    Queued {
        since: Instant,
        reason: Reason,
        /// It could be spared, and goes only because its runner is owed a search.
        is_for_all: bool,
    },
    Searching {
        began: Instant,
        reason: Reason,
        /// How many ticks its runner had had by then.
        ticks: u64,
        is_slow: bool,
    },
    /// It has its last verdict, or has yet to get any.
    Ended,
}

/// The lists in which a runner's polls are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Checking,
    Current,
    Spared,
    QueuedForAll,
    QueuedForItself,
    Searching,
    Slow,
}

impl Group {
    pub const WAITING: [Self; 5] = [
        Self::Checking,
        Self::Current,
        Self::Spared,
        Self::QueuedForAll,
        Self::QueuedForItself,
    ];
}

impl Stage {
    /// Its list, and the time by which that list is ordered.
    fn listing(&self) -> Option<(Group, Option<Instant>)> {
        Some(match *self {
            Self::Checking { .. } => (Group::Checking, None),
            Self::Current { .. } => (Group::Current, None),
            Self::Spared { stale_since, .. } => (Group::Spared, Some(stale_since)),
            Self::Queued {
                since, is_for_all, ..
            } => match is_for_all {
                true => (Group::QueuedForAll, Some(since)),
                false => (Group::QueuedForItself, Some(since)),
            },
            Self::Searching { is_slow: false, .. } => (Group::Searching, None),
            Self::Searching { is_slow: true, .. } => (Group::Slow, None),
            Self::Ended => return None,
        })
    }
}

impl Poll {
    pub fn is_parked(&self) -> bool {
        self.holds == Holds::Nothing && self.stage != Stage::Ended
    }
}

/// How many polls are in each group.
#[derive(Clone, Copy, Default)]
pub struct Counts([u32; 7]);

impl Counts {
    pub fn of(&self, group: Group) -> usize {
        self.0[group as usize] as usize
    }

    pub fn queued(&self) -> usize {
        self.of(Group::QueuedForAll) + self.of(Group::QueuedForItself)
    }

    pub fn total(&self) -> u32 {
        self.0.iter().sum()
    }
}

#[derive(Default)]
pub struct Polls {
    polls: Slab<Poll>,
    lists: BTreeSet<(RunnerId, Group, Option<Instant>, PollId)>,
    deadlines: BTreeSet<(Instant, PollId)>,
    counts: Counts,
    parked: usize,
    held: usize,
}

impl Polls {
    /// Takes a poll whose stage is `Ended`.
    pub fn insert(&mut self, poll: Poll) -> PollId {
        PollId(self.polls.insert(poll) as u32)
    }

    /// Takes a poll whose stage is `Ended`.
    pub fn remove(&mut self, id: PollId) -> Poll {
        self.polls.remove(id.index())
    }

    /// `counts` are those of the poll's runner.
    pub fn advance(
        &mut self,
        id: PollId,
        stage: Stage,
        deadline: Option<Instant>,
        counts: &mut Counts,
    ) {
        let poll = &mut self.polls[id.index()];
        if let Some((group, order)) = poll.stage.listing() {
            self.lists.remove(&(poll.runner, group, order, id));
            counts.0[group as usize] -= 1;
            self.counts.0[group as usize] -= 1;
            self.parked -= usize::from(poll.holds == Holds::Nothing);
            self.held -= usize::from(poll.holds == Holds::Answer);
        }
        poll.holds = match (poll.stage, stage, poll.holds) {
            (Stage::Searching { .. }, Stage::Checking { .. }, _) => Holds::Answer,
            (_, Stage::Current { .. } | Stage::Spared { .. }, Holds::Request) => Holds::Nothing,
            (.., holds) => holds,
        };
        poll.stage = stage;
        if let Some((group, order)) = stage.listing() {
            self.lists.insert((poll.runner, group, order, id));
            counts.0[group as usize] += 1;
            self.counts.0[group as usize] += 1;
            self.parked += usize::from(poll.holds == Holds::Nothing);
            self.held += usize::from(poll.holds == Holds::Answer);
        }
        if let Some(old) = std::mem::replace(&mut poll.deadline, deadline) {
            self.deadlines.remove(&(old, id));
        }
        self.deadlines.extend(deadline.map(|at| (at, id)));
    }

    /// Oldest first, where the group has an order.
    pub fn of(&self, runner: RunnerId, group: Group) -> impl Iterator<Item = PollId> {
        let from = self.lists.range((runner, group, None, PollId(0))..);
        from.map_while(move |&(r, g, _, id)| ((r, g) == (runner, group)).then_some(id))
    }

    pub fn first(&self, runner: RunnerId, group: Group) -> Option<PollId> {
        self.of(runner, group).next()
    }

    pub fn next_deadline(&self) -> Option<(Instant, PollId)> {
        self.deadlines.first().copied()
    }

    pub fn count(&self, group: Group) -> usize {
        self.counts.of(group)
    }

    pub fn queued(&self) -> usize {
        self.counts.queued()
    }

    pub fn len(&self) -> usize {
        self.polls.len()
    }

    pub fn parked(&self) -> usize {
        self.parked
    }

    /// Those that count towards the limit on parked polls.
    pub fn parked_or_held(&self) -> usize {
        self.parked + self.held
    }
}

impl Index<PollId> for Polls {
    type Output = Poll;

    fn index(&self, id: PollId) -> &Poll {
        &self.polls[id.index()]
    }
}

impl IndexMut<PollId> for Polls {
    fn index_mut(&mut self, id: PollId) -> &mut Poll {
        &mut self.polls[id.index()]
    }
}
