//! Every open poll, found by its id, by its runner and stage, or by its deadline.

use std::{
    collections::BTreeSet,
    mem,
    net::IpAddr,
    num::NonZeroU8,
    ops::{Index, IndexMut, Range},
};

use tokio::time::Instant;

use super::{
    census::LabelId,
    key::Stamp,
    runner::{RunnerId, Runners},
};
use crate::{
    poll::{job_mark::JobMark, recall::Recalls},
    table::Slots,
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
    /// Its runner's set, as it was when the poll came to its stage.
    pub set: RunnerId,
    pub manager: Option<ManagerId>,
    pub client: Option<IpAddr>,
    /// Its `last_update`.
    pub seen: Option<Revision>,
    /// What that was marked with, which `seen` is without.
    pub mark: Option<JobMark>,
    pub recalls: Recalls,
    pub may_park: bool,
    /// The first rule that matches it, by its number in the file.
    pub rule: Option<NonZeroU8>,
    /// What it is counted under while it is parked.
    pub label: Option<LabelId>,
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
    Checking {
        since: Instant,
        began: Stamp,
        /// It was by the last that was heard of its key, which is not enough to park on.
        was_current: bool,
    },
    /// Its revision is current. At its deadline it ends as `then`.
    Current { then: Outcome },
    /// It is stale, and other polls search for its runner.
    Spared {
        stale_since: Instant,
        /// It was parked when the tick came.
        was_woken: bool,
        /// Its manager's last job, as [`Directory::last_job`](crate::telemetry::runners::Directory::last_job) counts.
        last_job: u32,
    },
    /// A rule holds it back, for good or until a time.
    Ruled { until: Option<Instant> },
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

impl Stage {
    /// For a poll that is being checked. Returns what was believed before.
    pub fn swap_was_current(&mut self, is_current: bool) -> bool {
        match self {
            Self::Checking { was_current, .. } => mem::replace(was_current, is_current),
            _ => false,
        }
    }
}

/// The lists in which a runner's polls are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Group {
    Checking,
    Current,
    Spared,
    /// The spared ones again, by how long their managers have gone without a job.
    Idlest,
    Ruled,
    QueuedForAll,
    QueuedForItself,
    Searching,
    Slow,
}

impl Group {
    pub const WAITING: [Self; 6] = [
        Self::Checking,
        Self::Current,
        Self::Spared,
        Self::Ruled,
        Self::QueuedForAll,
        Self::QueuedForItself,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Order {
    Any,
    Time(Instant),
    Count(u32),
}

impl Poll {
    /// The lists that it is in: whose, which, and where in it.
    fn listings(&self) -> impl Iterator<Item = (RunnerId, Group, Order)> + use<> {
        use {Group::*, Order::*};
        let (runner, set) = (self.runner, self.set);
        let first = match self.stage {
            Stage::Checking { .. } => Some((runner, Checking, Any)),
            Stage::Current { .. } => Some((runner, Current, Any)),
            Stage::Spared { stale_since, .. } => Some((set, Spared, Time(stale_since))),
            Stage::Ruled { .. } => Some((runner, Ruled, Any)),
            Stage::Queued {
                since,
                is_for_all: true,
                ..
            } => Some((set, QueuedForAll, Time(since))),
            Stage::Queued { since, .. } => Some((runner, QueuedForItself, Time(since))),
            Stage::Searching { is_slow, .. } => {
                Some((set, if is_slow { Slow } else { Searching }, Any))
            }
            Stage::Ended => None,
        };
        let second = match self.stage {
            Stage::Spared { last_job, .. } => Some((set, Idlest, Count(last_job))),
            _ => None,
        };
        first.into_iter().chain(second)
    }

    /// The entry that it is counted in.
    pub fn owner(&self) -> RunnerId {
        self.listings()
            .next()
            .map_or(self.runner, |(owner, ..)| owner)
    }

    /// It says itself that it is stale, and a job may be waiting for it.
    pub fn is_in_a_hurry(&self) -> bool {
        self.recalls.is_returning() || self.mark.is_some()
    }

    pub fn is_just_recalled(&self) -> bool {
        self.recalls.is_returning() && !self.is_parked()
    }

    pub fn is_parked(&self) -> bool {
        self.holds == Holds::Nothing && self.stage != Stage::Ended
    }
}

/// How many polls are in each group.
#[derive(Clone, Copy, Default)]
pub struct Counts([u32; 9]);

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
    polls: Slots<Poll>,
    lists: BTreeSet<(RunnerId, Group, Order, PollId)>,
    deadlines: BTreeSet<(Instant, PollId)>,
    counts: Counts,
    parked: u32,
    held: u32,
}

impl Polls {
    /// Takes a poll whose stage is `Ended`.
    pub fn insert(&mut self, poll: Poll) -> PollId {
        PollId(self.polls.insert(poll))
    }

    /// Takes a poll whose stage is `Ended`.
    pub fn remove(&mut self, id: PollId) -> Poll {
        self.polls.remove(id.0)
    }

    pub fn advance(
        &mut self,
        id: PollId,
        stage: Stage,
        set: RunnerId,
        deadline: Option<Instant>,
        runners: &mut Runners,
    ) {
        self.list(id, false, runners);
        let poll = &mut self.polls[id.0];
        poll.holds = match (poll.stage, stage, poll.holds) {
            (Stage::Searching { .. }, Stage::Checking { .. }, _) => Holds::Answer,
            (
                _,
                Stage::Current { .. } | Stage::Spared { .. } | Stage::Ruled { .. },
                Holds::Request,
            ) => Holds::Nothing,
            (.., holds) => holds,
        };
        if !matches!(poll.stage, Stage::Searching { .. }) {
            poll.set = set;
        }
        poll.stage = stage;
        if let Some(old) = mem::replace(&mut poll.deadline, deadline) {
            self.deadlines.remove(&(old, id));
        }
        self.deadlines.extend(deadline.map(|at| (at, id)));
        self.list(id, true, runners);
    }

    /// Enters a poll in the lists and counts of its stage, or takes it out of them.
    fn list(&mut self, id: PollId, is_in: bool, runners: &mut Runners) {
        let poll = &self.polls[id.0];
        let count = |count: &mut u32| *count = if is_in { *count + 1 } else { *count - 1 };
        for (owner, group, order) in poll.listings() {
            match is_in {
                true => self.lists.insert((owner, group, order, id)),
                false => self.lists.remove(&(owner, group, order, id)),
            };
            count(&mut runners[owner].counts.0[group as usize]);
            count(&mut self.counts.0[group as usize]);
        }
        if poll.stage != Stage::Ended {
            count(&mut runners[poll.runner].open);
            match poll.holds {
                Holds::Nothing => count(&mut self.parked),
                Holds::Answer => count(&mut self.held),
                Holds::Request => {}
            }
        }
    }

    /// Oldest first, where the group has an order.
    pub fn of(&self, runner: RunnerId, group: Group) -> impl Iterator<Item = PollId> {
        let from = self.lists.range((runner, group, Order::Any, PollId(0))..);
        from.map_while(move |&(r, g, _, id)| ((r, g) == (runner, group)).then_some(id))
    }

    pub fn first(&self, runner: RunnerId, group: Group) -> Option<PollId> {
        self.of(runner, group).next()
    }

    /// Above the index of every poll.
    pub fn end(&self) -> u32 {
        self.polls.end()
    }

    /// The polls with these indices that are neither searching nor ended.
    pub fn waiting(&self, indices: Range<u32>) -> Vec<PollId> {
        let open = indices.filter(|index| self.polls.contains(*index));
        let waits =
            |id: &PollId| !matches!(self[*id].stage, Stage::Searching { .. } | Stage::Ended);
        open.map(PollId).filter(waits).collect()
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
        self.parked as usize
    }

    /// Those that count towards the limit on parked polls.
    pub fn parked_or_held(&self) -> usize {
        (self.parked + self.held) as usize
    }
}

impl Index<PollId> for Polls {
    type Output = Poll;

    fn index(&self, id: PollId) -> &Poll {
        &self.polls[id.0]
    }
}

impl IndexMut<PollId> for Polls {
    fn index_mut(&mut self, id: PollId) -> &mut Poll {
        &mut self.polls[id.0]
    }
}
