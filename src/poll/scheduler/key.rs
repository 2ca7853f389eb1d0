//! What is known of a runner's key, and what Redis must be asked.
//!
//! One counter stamps every event, and two rules on those stamps keep changes from being missed:
//!
//! - A read is *current* only if it was sent after the key's subscription was confirmed and after
//!   its last notification. Only a current read confirms a revision.
//! - A read that differs refutes only the polls that arrived before it was sent. A later one may
//!   know a newer revision than the read does.

use std::{collections::VecDeque, mem};

use crate::watch::{Revision, Token};

/// The most keys in one command, so that none keeps Redis from its other clients for long.
pub const BATCH: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(u64);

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

    pub fn would_trust(&self, reads: &Reads) -> bool {
        self.subscription == Subscription::Confirmed && reads.sent > self.voided
    }
}

pub struct Reads {
    pub tokens: Vec<Token>,
    pub(super) sent: Stamp,
}

pub enum SubscriptionChange {
    Subscribe(Vec<Token>),
    Unsubscribe(Vec<Token>),
}

/// The commands that wait to be sent.
#[derive(Default)]
pub struct Errands {
    clock: Stamp,
    pub subscriptions: usize,
    /// Reads that a poll waits for. They go ahead of the routine ones.
    urgent_reads: VecDeque<Token>,
    pub routine_reads: VecDeque<Token>,
    pub to_subscribe: VecDeque<Token>,
    pub to_unsubscribe: VecDeque<Token>,
}

impl Errands {
    pub fn stamp(&mut self) -> Stamp {
        self.clock.0 += 1;
        self.clock
    }

    pub fn read(&mut self, token: &Token, key: &mut Key) {
        if !mem::replace(&mut key.is_read_queued, true) {
            self.urgent_reads.push_back(token.clone());
        }
    }

    /// Goes ahead of a reconnect's backlog, whose polls are parked already.
    pub fn subscribe(&mut self, token: &Token, key: &mut Key) {
        if key.subscription == Subscription::None {
            key.subscription = Subscription::Requested;
            self.to_subscribe.push_front(token.clone());
        }
    }

    /// `on_urgent` is told of each key whose urgent read is no longer queued.
    pub fn take_reads(&mut self, on_urgent: impl FnMut(&Token)) -> Option<Reads> {
        let mut tokens = take(&mut self.urgent_reads, BATCH);
        tokens.iter().for_each(on_urgent);
        tokens.extend(take(&mut self.routine_reads, BATCH - tokens.len()));
        (!tokens.is_empty()).then(|| Reads {
            tokens,
            sent: self.stamp(),
        })
    }

    pub fn take_subscription_change(&mut self) -> Option<SubscriptionChange> {
        // Old subscriptions go first, or ending one could end its successor.
        if !self.to_unsubscribe.is_empty() {
            let tokens = take(&mut self.to_unsubscribe, BATCH);
            return Some(SubscriptionChange::Unsubscribe(tokens));
        }
        let tokens = take(&mut self.to_subscribe, BATCH);
        (!tokens.is_empty()).then_some(SubscriptionChange::Subscribe(tokens))
    }

    pub fn has_reads(&self) -> bool {
        !self.urgent_reads.is_empty() || !self.routine_reads.is_empty()
    }

    pub fn has_subscription_changes(&self) -> bool {
        !self.to_subscribe.is_empty() || !self.to_unsubscribe.is_empty()
    }

    /// Drops all that was meant for a link that has failed.
    pub fn clear(&mut self) {
        *self = Self {
            clock: self.clock,
            ..Self::default()
        };
    }
}

/// Takes up to `most` from the front, and gives back the memory of a past burst.
fn take(queue: &mut VecDeque<Token>, most: usize) -> Vec<Token> {
    let taken = queue.drain(..most.min(queue.len())).collect();
    if queue.is_empty() {
        queue.shrink_to(BATCH);
    }
    taken
}
