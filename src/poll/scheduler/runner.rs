//! The one table that is keyed by token.

use std::{
    collections::HashMap,
    ops::{Index, IndexMut},
};

use slab::Slab;
use tokio::time::Instant;

use super::{
    allowance::Stake,
    key::Key,
    line::{Lane, Standing},
    lingering::Lingering,
    polls::{Counts, Group},
    sharing::Sharing,
    trouble::Trouble,
};
use crate::{telemetry::runners::ManagerId, watch::Token};

/// A runner's token and revision, and its share of the tables that point to it.
const OTHER_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunnerId(u32);

pub struct Runner {
    /// `None` for the one entry that takes the polls with no usable token.
    pub token: Option<Token>,
    pub key: Key,
    pub counts: Counts,
    /// When GitLab was last asked whether it agrees with Redis, or else when this entry was made.
    pub checked: Instant,
    pub repute: Repute,
    pub trouble: Trouble,
    pub standing: Standing,
    /// The sender of its last poll.
    pub last_manager: Option<ManagerId>,
    /// Once it is seen to have several managers.
    pub sharing: Option<Box<Sharing>>,
    pub stake: Option<Stake>,
    /// From its last poll's end to the next one's arrival.
    pub lingering: Option<Lingering>,
    pub next_review: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Repute {
    /// Its token may be made up.
    Unknown,
    /// Redis has its key, or GitLab has served it.
    Proven,
    /// GitLab refused or failed its last poll.
    Failing,
}

impl Runner {
    /// A slow search is not among them, so that nobody waits for one that hangs.
    pub fn searches_under_way(&self) -> usize {
        self.counts.queued() + self.counts.of(Group::Searching)
    }

    pub fn lane(&self) -> Lane {
        match self.repute {
            Repute::Proven => Lane::Proven,
            Repute::Unknown | Repute::Failing => Lane::Doubtful,
        }
    }
}

#[derive(Default)]
pub struct Runners {
    runners: Slab<Runner>,
    ids: HashMap<Option<Token>, RunnerId>,
    /// What the shared runners' memories of revisions took at the last sweep.
    pub sharing_bytes: usize,
}

impl Runners {
    pub fn find(&self, token: &Token) -> Option<RunnerId> {
        self.ids.get(&Some(token.clone())).copied()
    }

    pub fn find_or_add(&mut self, token: Option<&Token>, now: Instant) -> RunnerId {
        let token = token.filter(|token| token.is_plausible()).cloned();
        *self.ids.entry(token).or_insert_with_key(|token| {
            RunnerId(self.runners.insert(Runner {
                token: token.clone(),
                key: Key::default(),
                counts: Counts::default(),
                checked: now,
                repute: Repute::Unknown,
                trouble: Trouble::default(),
                standing: Standing::default(),
                last_manager: None,
                sharing: None,
                stake: None,
                lingering: None,
                next_review: None,
            }) as u32)
        })
    }

    pub fn remove(&mut self, id: RunnerId) {
        self.ids.remove(&self.runners.remove(id.0 as usize).token);
    }

    pub fn ids(&self) -> Vec<RunnerId> {
        let indices = self.runners.iter().map(|(index, _)| index as u32);
        indices.map(RunnerId).collect()
    }

    pub fn len(&self) -> usize {
        self.runners.len()
    }

    pub fn bytes(&self) -> usize {
        self.len() * (size_of::<Runner>() + OTHER_BYTES) + self.sharing_bytes
    }

    /// Gives back the memory of a past crowd.
    pub fn shrink(&mut self) {
        if self.ids.capacity() > 4 * self.ids.len() {
            self.ids.shrink_to(2 * self.ids.len());
            self.runners.shrink_to_fit();
        }
    }
}

impl Index<RunnerId> for Runners {
    type Output = Runner;

    fn index(&self, id: RunnerId) -> &Runner {
        &self.runners[id.0 as usize]
    }
}

impl IndexMut<RunnerId> for Runners {
    fn index_mut(&mut self, id: RunnerId) -> &mut Runner {
        &mut self.runners[id.0 as usize]
    }
}
