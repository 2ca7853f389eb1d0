//! What is known of each watched key, and what Redis must be asked. No I/O happens here.
//!
//! One counter stamps every event, and two rules on those stamps keep changes from being missed:
//!
//! - A read is *current* only if it was sent after the key's subscription was confirmed and after
//!   its last notification. Only a current read confirms a revision.
//! - A read that differs refutes only the checks that began before it was sent. A later one may
//!   know a newer revision than the read does.
//!
//! The caller must report reads in the order in which it took them, and none after `disconnect`.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    ops::RangeInclusive,
    time::Duration,
};

use indexmap::IndexMap;
use tokio::{sync::oneshot, time::Instant};

use super::{
    lingering::{Lingering, MOST_KEPT, Upkeep, Value},
    queue_key::{Change, Known, Miss, Revision, Token},
};

/// The most keys in one command, so that none keeps Redis from its other clients for long.
pub const BATCH: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Stamp(u64);

impl Stamp {
    fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

/// Identifies a check. It names one life of an entry, so it cannot touch a successor's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct CheckId {
    entry: Stamp,
    began: Stamp,
}

pub struct Reads {
    pub tokens: Vec<Token>,
    sent: Stamp,
}

pub enum SubscriptionChange {
    Subscribe(Vec<Token>),
    Unsubscribe(Vec<Token>),
}

#[derive(Clone, Copy, PartialEq)]
enum Subscription {
    None,
    Requested,
    Confirmed,
}

struct Entry {
    born: Stamp,
    subscription: Subscription,
    /// Reads sent before this are not current.
    voided: Stamp,
    /// What the last current read found, until a change of it has been reported.
    revision: Option<Revision>,
    is_current: bool,
    is_read_queued: bool,
    /// Some poll's revision has matched, so the token is not made up.
    has_matched: bool,
    watchers: u32,
    /// From the last watcher's leaving to the next one's coming.
    lingering: Option<Lingering>,
}

impl Entry {
    fn check_ids(&self) -> RangeInclusive<CheckId> {
        let id = |began| CheckId {
            entry: self.born,
            began: Stamp(began),
        };
        id(0)..=id(u64::MAX)
    }

    fn value(&self) -> Value {
        match self.revision {
            _ if !self.is_current => Value::Unknown,
            Some(_) => Value::Known,
            None => Value::Absent,
        }
    }

    fn void(&mut self, now: Stamp) {
        self.voided = now;
        self.is_current = false;
    }

    fn queue_read(&mut self, token: &Token, queue: &mut VecDeque<Token>) {
        if !mem::replace(&mut self.is_read_queued, true) {
            queue.push_back(token.clone());
        }
    }
}

/// The question whether a key still holds `seen`.
struct Check {
    seen: Revision,
    /// A send fails only if the poll has left, so its result is ignored.
    result: oneshot::Sender<Result<(), Miss>>,
}

#[derive(Default)]
pub struct Registry {
    is_connected: bool,
    clock: Stamp,
    entries: IndexMap<Token, Entry>,
    /// Those of all keys, ordered by entry: most keys have none, and some have thousands.
    checks: BTreeMap<CheckId, Check>,
    watchers: usize,
    subscriptions: usize,
    /// Reads that a poll waits for. They go ahead of the routine ones.
    urgent_reads: VecDeque<Token>,
    routine_reads: VecDeque<Token>,
    to_subscribe: VecDeque<Token>,
    to_unsubscribe: VecDeque<Token>,
}

impl Registry {
    /// Keeps the key's entry, and any subscription that it gets, until `unwatch`.
    pub fn watch(&mut self, token: &Token) -> Result<(), Miss> {
        if !self.is_connected {
            return Err(Miss::Unavailable);
        }
        let now = self.clock.advance();
        let entry = self.entries.entry(token.clone()).or_insert(Entry {
            born: now,
            subscription: Subscription::None,
            voided: now,
            revision: None,
            is_current: false,
            is_read_queued: false,
            has_matched: false,
            watchers: 0,
            lingering: None,
        });
        entry.lingering = None;
        entry.watchers += 1;
        self.watchers += 1;
        Ok(())
    }

    /// To be called once for each `watch` that succeeded.
    pub fn unwatch(&mut self, token: &Token, now: Instant) {
        let Some(entry) = self.entries.get_mut(token) else {
            return;
        };
        self.watchers -= 1;
        entry.watchers -= 1;
        if entry.watchers == 0 {
            entry.lingering = Some(Lingering::new(now));
            self.checks
                .extract_if(entry.check_ids(), |_, _| true)
                .for_each(drop);
            if entry.subscription == Subscription::None {
                self.entries.swap_remove(token);
            }
        }
    }

    pub fn known(&self, token: &Token) -> Known {
        match self.entries.get(token) {
            Some(entry) if entry.subscription == Subscription::Confirmed => {
                let current = entry.revision.clone().filter(|_| entry.is_current);
                current.map_or(Known::Subscribed, Known::Current)
            }
            _ => Known::Nothing,
        }
    }

    /// Has Redis asked whether a watched key holds `seen`. Yields `Ok` once that is current.
    pub fn check(&mut self, token: &Token, seen: &Revision) -> oneshot::Receiver<Result<(), Miss>> {
        let (result, checked) = oneshot::channel();
        if let Some(entry) = self.entries.get_mut(token).filter(|_| self.is_connected) {
            let id = CheckId {
                entry: entry.born,
                began: self.clock.advance(),
            };
            let seen = seen.clone();
            self.checks.insert(id, Check { seen, result });
            entry.queue_read(token, &mut self.urgent_reads);
        }
        checked
    }

    /// Takes the next keys to read. Send the command only after this, since it stamps them.
    pub fn take_reads(&mut self) -> Option<Reads> {
        let mut tokens = take(&mut self.urgent_reads, BATCH);
        for token in &tokens {
            if let Some(entry) = self.entries.get_mut(token) {
                entry.is_read_queued = false;
            }
        }
        tokens.extend(take(&mut self.routine_reads, BATCH - tokens.len()));
        (!tokens.is_empty()).then(|| Reads {
            tokens,
            sent: self.clock.advance(),
        })
    }

    /// Returns the changes that no notification has told of.
    pub fn on_reads(&mut self, reads: &Reads, found: Vec<Option<Revision>>) -> Vec<Change> {
        let keys = reads.tokens.iter().zip(found);
        keys.filter_map(|(token, found)| self.on_read(token, found, reads.sent))
            .collect()
    }

    fn on_read(&mut self, token: &Token, found: Option<Revision>, sent: Stamp) -> Option<Change> {
        let entry = self.entries.get_mut(token)?;
        let replaced = entry
            .revision
            .take_if(|known| found.as_ref() != Some(known));
        entry.is_current = entry.subscription == Subscription::Confirmed && sent > entry.voided;
        if entry.is_current && entry.revision.is_none() {
            entry.revision = found.clone();
        }

        let matches = |check: &Check| found.as_ref() == Some(&check.seen);
        let is_decided = |id: &CheckId, check: &mut Check| {
            if matches(check) {
                entry.is_current
            } else {
                id.began < sent
            }
        };
        for (_, check) in self.checks.extract_if(entry.check_ids(), is_decided) {
            let result = match found {
                _ if matches(&check) => Ok(()),
                Some(_) => Err(Miss::Different),
                None => Err(Miss::Absent),
            };
            let _ = check.result.send(result);
        }

        // Only a key that was seen to match gets a subscription: a made-up token leaves nothing.
        let mut open = self.checks.range(entry.check_ids());
        if open.any(|(_, check)| matches(check)) {
            entry.has_matched = true;
            match entry.subscription {
                Subscription::None => {
                    entry.subscription = Subscription::Requested;
                    // Ahead of a reconnect's backlog, whose polls are parked already.
                    self.to_subscribe.push_front(token.clone());
                }
                Subscription::Requested => {}
                Subscription::Confirmed => entry.queue_read(token, &mut self.urgent_reads),
            }
        }
        replaced.map(|_| Change::Found {
            token: token.clone(),
            revision: found,
        })
    }

    /// Takes the next change to make. Finish it before taking another.
    pub fn take_subscription_change(&mut self) -> Option<SubscriptionChange> {
        // Old subscriptions go first, or ending one could end its successor.
        if !self.to_unsubscribe.is_empty() {
            Some(SubscriptionChange::Unsubscribe(take(
                &mut self.to_unsubscribe,
                BATCH,
            )))
        } else if !self.to_subscribe.is_empty() {
            Some(SubscriptionChange::Subscribe(take(
                &mut self.to_subscribe,
                BATCH,
            )))
        } else {
            None
        }
    }

    pub fn on_subscribed(&mut self, tokens: &[Token]) {
        let now = self.clock.advance();
        for token in tokens {
            let Some(entry) = self.entries.get_mut(token) else {
                continue;
            };
            self.subscriptions += 1;
            entry.subscription = Subscription::Confirmed;
            entry.void(now);
            if self.checks.range(entry.check_ids()).next().is_some() {
                entry.queue_read(token, &mut self.urgent_reads);
            } else if entry.watchers > 0 {
                self.routine_reads.push_back(token.clone());
            }
        }
    }

    /// A notification's payload is never taken for the key's value: GitLab sets and publishes in
    /// two commands, so notifications can arrive out of order.
    pub fn on_notification(&mut self, token: &Token) {
        if let Some(entry) = self.entries.get_mut(token) {
            entry.void(self.clock.advance());
            entry.revision = None;
            if let Some(lingering) = &mut entry.lingering {
                lingering.on_notification();
            }
        }
    }

    /// Reads the watched keys again, since expiry publishes nothing, and tends the [`Lingering`].
    pub fn sweep(&mut self, now: Instant, linger: Duration) {
        self.routine_reads.clear();
        let mut room = MOST_KEPT;
        self.entries.retain(|token, entry| {
            if entry.subscription != Subscription::Confirmed {
                return true;
            }
            let value = entry.value();
            let upkeep = match &mut entry.lingering {
                Some(lingering) => lingering.sweep(value, now, linger, &mut room),
                None => Upkeep::Read,
            };
            match upkeep {
                Upkeep::Keep => {}
                Upkeep::Read => self.routine_reads.push_back(token.clone()),
                Upkeep::Unsubscribe => {
                    self.subscriptions -= 1;
                    self.to_unsubscribe.push_back(token.clone());
                }
            }
            upkeep != Upkeep::Unsubscribe
        });
        self.entries.shrink_to(2 * self.entries.len());
    }

    /// Voids everything known. Watched keys stay, to be read once the link is back.
    pub fn disconnect(&mut self) {
        self.is_connected = false;
        self.subscriptions = 0;
        self.urgent_reads = VecDeque::new();
        self.routine_reads = VecDeque::new();
        self.to_subscribe = VecDeque::new();
        self.to_unsubscribe = VecDeque::new();
        self.checks.clear();
        self.entries.retain(|_, entry| {
            entry.subscription = Subscription::None;
            entry.is_current = false;
            entry.is_read_queued = false;
            entry.watchers > 0
        });
    }

    /// Subscribes anew, but not for a token that may be made up.
    pub fn connect(&mut self) {
        self.is_connected = true;
        for (token, entry) in &mut self.entries {
            if entry.has_matched {
                entry.subscription = Subscription::Requested;
                self.to_subscribe.push_back(token.clone());
            }
        }
    }

    pub fn has_reads(&self) -> bool {
        !self.urgent_reads.is_empty() || !self.routine_reads.is_empty()
    }

    pub fn has_subscription_changes(&self) -> bool {
        !self.to_subscribe.is_empty() || !self.to_unsubscribe.is_empty()
    }

    pub fn watchers(&self) -> usize {
        self.watchers
    }

    pub fn subscriptions(&self) -> usize {
        self.subscriptions
    }

    #[cfg(test)]
    pub fn keys(&self) -> usize {
        self.entries.len()
    }

    #[cfg(test)]
    pub fn room_for_keys(&self) -> usize {
        self.entries.capacity()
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
