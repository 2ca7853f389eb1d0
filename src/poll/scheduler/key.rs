//! What is known of a runner's key.
//!
//! One counter stamps every event, and two rules on those stamps keep changes from being missed:
//!
//! - A read is *current* only if it was sent after the key's subscription was confirmed and after
//!   its last notification. Only a current read confirms a revision.
//! - A read that differs refutes only the polls that arrived before it was sent. A later one may
//!   know a newer revision than the read does.

use tokio::time::Instant;

use super::history::Digest;
use crate::watch::{Revision, Token};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(u64);

impl Stamp {
    pub fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Subscription {
    #[default]
    None,
    Requested,
    Confirmed,
}

#[derive(Default)]
pub struct Key {
    pub subscription: Subscription,
    /// Reads sent before this are not current.
    voided: Stamp,
    /// What the last current read found, which every `Current` poll has seen. A notification ends it.
    pub revision: Option<Revision>,
    /// A revision that a poll was found stale with, and that its manager brings again after a 409.
    pub replaced: Option<Revision>,
    /// What the last notification said. That is only a hint, since two can arrive out of order.
    pub announced: Option<Digest>,
    pub is_current: bool,
    pub is_read_queued: bool,
}

impl Key {
    pub fn holds(&self, revision: &Revision) -> bool {
        self.is_current && self.revision.as_ref() == Some(revision)
    }

    pub fn void(&mut self, now: Stamp) {
        self.voided = now;
        self.is_current = false;
    }

    pub fn forget(&mut self) {
        (self.subscription, self.is_current) = (Subscription::None, false);
        (self.revision, self.replaced, self.announced) = (None, None, None);
    }

    pub fn would_trust(&self, reads: &Reads) -> bool {
        self.subscription == Subscription::Confirmed && reads.sent > self.voided
    }
}

pub struct Reads {
    pub tokens: Vec<Token>,
    pub(super) sent: Stamp,
    /// When they were due to be sent, if they could have gathered.
    pub(super) released: Option<Instant>,
}
