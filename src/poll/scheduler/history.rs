//! When each of a runner's recent revisions was replaced.
//!
//! A spared manager keeps its old revision, so any pod can tell from this how long it has been spared.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    time::Duration,
};

use tokio::time::Instant;

use crate::watch::Revision;

/// Past this, the older half is forgotten, and managers that hold one search for themselves.
const MOST_REVISIONS: usize = 8192;

pub type Digest = u64;

pub fn digest(value: &impl Hash) -> Digest {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

#[derive(Default)]
pub struct History {
    latest: Option<Digest>,
    replaced: HashMap<Digest, Instant>,
    pub last_tick: Option<Instant>,
    /// Since when `latest` has been known.
    pub learnt: Option<Instant>,
    /// How many of its set's jobs this runner has been ticked for.
    pub waves: u64,
}

impl History {
    pub fn is_latest(&self, revision: &Revision) -> bool {
        self.latest == Some(digest(revision))
    }

    pub fn is_empty(&self) -> bool {
        self.latest.is_none()
    }

    pub fn replaced_at(&self, revision: &Revision) -> Option<Instant> {
        self.replaced.get(&digest(revision)).copied()
    }

    /// Returns whether the revision is new.
    pub fn learn(&mut self, revision: &Revision, now: Instant) -> bool {
        let new = digest(revision);
        if self.latest == Some(new) {
            return false;
        }
        self.replaced.remove(&new);
        let old = self.latest.replace(new);
        self.learnt = Some(now);
        self.last_tick = old.map(|_| now);
        self.replaced.extend(old.map(|old| (old, now)));
        if self.replaced.len() > MOST_REVISIONS
            && let Some(oldest) = self.replaced.values().min()
        {
            self.forget_older_than((now - *oldest) / 2, now);
        }
        true
    }

    pub fn forget_older_than(&mut self, age: Duration, now: Instant) {
        self.replaced.retain(|_, replaced| now < *replaced + age);
        self.replaced.shrink_to(2 * self.replaced.len());
    }

    pub fn forget(&mut self) {
        *self = Self::default();
    }

    /// Sends every stale manager to GitLab once.
    pub fn forget_replaced(&mut self) {
        self.replaced = HashMap::new();
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.replaced.capacity() * size_of::<(Digest, Instant)>()
    }
}
