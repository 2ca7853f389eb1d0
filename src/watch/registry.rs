//! Who waits for which key, and what is known of each. No I/O happens here.
//!
//! One counter stamps every event, and two rules on those stamps keep wake-ups from being lost:
//!
//! - A read is *current* only if it was sent after the key's subscription was confirmed and after
//!   its last notification. Only a current read parks a poll.
//! - A read that differs turns away only the polls that arrived before it was sent. A later one
//!   may know a newer revision than the read does.
//!
//! The caller must report reads in the order in which it took them, and none after `disconnect`.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    mem,
    ops::RangeInclusive,
    time::Duration,
};

use tokio::{sync::oneshot, time::Instant};

use super::{Miss, Revision, Token, Wake};

/// The most keys in one command, so that none keeps Redis from its other clients for long.
pub const BATCH: usize = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Stamp(u64);

impl Stamp {
    fn tick(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

/// Identifies a poll. It names one life of an entry, so it cannot touch a successor's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    entry: Stamp,
    arrived: Stamp,
}

pub type Verdict = Result<oneshot::Receiver<Wake>, Miss>;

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
    /// The last revision read, which is the one that every parked poll has seen.
    revision: Option<Revision>,
    is_current: bool,
    is_read_queued: bool,
    polls: usize,
    last_left: Option<Instant>,
}

impl Entry {
    fn tickets(&self) -> RangeInclusive<Ticket> {
        let ticket = |arrived| Ticket {
            entry: self.born,
            arrived: Stamp(arrived),
        };
        ticket(0)..=ticket(u64::MAX)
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

/// A poll that does not know yet whether it may park.
struct Undecided {
    seen: Revision,
    verdict: oneshot::Sender<Verdict>,
}

/// The polls of all keys, ordered by entry: most keys have one poll, and some have thousands.
#[derive(Default)]
struct Polls {
    undecided: BTreeMap<Ticket, Undecided>,
    parked: BTreeMap<Ticket, oneshot::Sender<Wake>>,
}

// A send fails only when the poll is already leaving, so the results are ignored.
impl Polls {
    fn park(&mut self, ticket: Ticket, verdict: oneshot::Sender<Verdict>) {
        let (wake, woken) = oneshot::channel();
        self.parked.insert(ticket, wake);
        let _ = verdict.send(Ok(woken));
    }

    fn release(&mut self, entry: &Entry, wake: Wake) -> usize {
        let released = self.parked.extract_if(entry.tickets(), |_, _| true);
        released
            .map(|(_, poll)| poll.send(wake))
            .filter(Result::is_ok)
            .count()
    }

    fn undecided(&self, entry: &Entry) -> impl Iterator<Item = &Undecided> {
        self.undecided.range(entry.tickets()).map(|(_, poll)| poll)
    }
}

#[derive(Default)]
pub struct Registry {
    is_connected: bool,
    clock: Stamp,
    entries: HashMap<Token, Entry>,
    polls: Polls,
    subscriptions: usize,
    /// Reads that a poll waits for. They go ahead of the routine ones.
    urgent_reads: VecDeque<Token>,
    routine_reads: VecDeque<Token>,
    to_subscribe: VecDeque<Token>,
    to_unsubscribe: VecDeque<Token>,
}

impl Registry {
    pub fn arrive(
        &mut self,
        token: &Token,
        seen: &Revision,
    ) -> Result<(Ticket, oneshot::Receiver<Verdict>), Miss> {
        if !self.is_connected {
            return Err(Miss::Unavailable);
        }
        let now = self.clock.tick();
        let entry = self.entries.entry(token.clone()).or_insert(Entry {
            born: now,
            subscription: Subscription::None,
            voided: now,
            revision: None,
            is_current: false,
            is_read_queued: false,
            polls: 0,
            last_left: None,
        });
        entry.polls += 1;
        let ticket = Ticket {
            entry: entry.born,
            arrived: now,
        };
        let (verdict, decided) = oneshot::channel();
        if entry.is_current && entry.revision.as_ref() == Some(seen) {
            self.polls.park(ticket, verdict);
        } else {
            self.polls.undecided.insert(
                ticket,
                Undecided {
                    seen: seen.clone(),
                    verdict,
                },
            );
            entry.queue_read(token, &mut self.urgent_reads);
        }
        Ok((ticket, decided))
    }

    /// To be called once for each `arrive`, however the poll ended.
    pub fn leave(&mut self, token: &Token, ticket: Ticket, now: Instant) {
        if self.polls.parked.remove(&ticket).is_none() {
            self.polls.undecided.remove(&ticket);
        }
        let Some(entry) = self.entries.get_mut(token) else {
            return;
        };
        entry.polls -= 1;
        entry.last_left = Some(now);
        if entry.polls == 0 && entry.subscription == Subscription::None {
            self.entries.remove(token);
        }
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
            sent: self.clock.tick(),
        })
    }

    pub fn on_reads(&mut self, reads: &Reads, revisions: Vec<Option<Revision>>, now: Instant) {
        for (token, revision) in reads.tokens.iter().zip(revisions) {
            self.on_read(token, revision, reads.sent, now);
        }
    }

    fn on_read(&mut self, token: &Token, revision: Option<Revision>, sent: Stamp, now: Instant) {
        let Some(entry) = self.entries.get_mut(token) else {
            return;
        };
        if entry.revision != revision {
            self.polls.release(entry, Wake::Changed(now));
            entry.revision = revision;
        }
        entry.is_current = entry.subscription == Subscription::Confirmed && sent > entry.voided;

        let matches = |poll: &Undecided| entry.revision.as_ref() == Some(&poll.seen);
        let is_decided = |ticket: &Ticket, poll: &mut Undecided| {
            if matches(poll) {
                entry.is_current
            } else {
                ticket.arrived < sent
            }
        };
        let decided: Vec<_> = self
            .polls
            .undecided
            .extract_if(entry.tickets(), is_decided)
            .collect();
        for (ticket, poll) in decided {
            if matches(&poll) {
                self.polls.park(ticket, poll.verdict);
            } else {
                let miss = if entry.revision.is_some() {
                    Miss::Different
                } else {
                    Miss::Absent
                };
                let _ = poll.verdict.send(Err(miss));
            }
        }

        // Only a key that was seen to match gets a subscription: a made-up token leaves nothing.
        if self.polls.undecided(entry).any(matches) {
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
        let now = self.clock.tick();
        for token in tokens {
            let Some(entry) = self.entries.get_mut(token) else {
                continue;
            };
            self.subscriptions += 1;
            entry.subscription = Subscription::Confirmed;
            entry.void(now);
            if self.polls.undecided(entry).next().is_some() {
                entry.queue_read(token, &mut self.urgent_reads);
            } else if entry.polls > 0 {
                self.routine_reads.push_back(token.clone());
            }
        }
    }

    /// Releases the key's polls and returns their number. The payload is never remembered:
    /// GitLab sets and publishes in two commands, so notifications can arrive out of order.
    pub fn on_notification(&mut self, token: &Token, payload: &Revision, now: Instant) -> usize {
        let Some(entry) = self.entries.get_mut(token) else {
            return 0;
        };
        entry.void(self.clock.tick());
        let is_repeat = entry.revision.as_ref() == Some(payload);
        self.polls.release(
            entry,
            if is_repeat {
                Wake::Repeated
            } else {
                Wake::Changed(now)
            },
        )
    }

    /// Drops the keys that no poll has wanted for `linger`, and reads the rest again, since expiry
    /// publishes nothing. Even an unused one: in a batch it costs Redis far less than the lone
    /// read that its runner's return would otherwise need.
    pub fn sweep(&mut self, now: Instant, linger: Duration) {
        self.routine_reads.clear();
        self.entries.retain(|token, entry| {
            if entry.subscription != Subscription::Confirmed {
                return true;
            }
            if entry.polls == 0 && entry.last_left.is_some_and(|left| now - left >= linger) {
                self.subscriptions -= 1;
                self.to_unsubscribe.push_back(token.clone());
                return false;
            }
            self.routine_reads.push_back(token.clone());
            true
        });
        self.entries.shrink_to(2 * self.entries.len());
    }

    /// Voids everything known. Parked polls stay, to be checked once the link is back.
    pub fn disconnect(&mut self) {
        self.is_connected = false;
        self.subscriptions = 0;
        self.urgent_reads = VecDeque::new();
        self.routine_reads = VecDeque::new();
        self.to_subscribe = VecDeque::new();
        self.to_unsubscribe = VecDeque::new();
        for poll in mem::take(&mut self.polls.undecided).into_values() {
            let _ = poll.verdict.send(Err(Miss::Unavailable));
        }
        self.entries.retain(|_, entry| {
            entry.subscription = Subscription::None;
            entry.is_current = false;
            entry.is_read_queued = false;
            entry.polls > 0
        });
    }

    /// Subscribes anew for the parked polls only. Any other may have a made-up token.
    pub fn connect(&mut self) {
        self.is_connected = true;
        for (token, entry) in &mut self.entries {
            if self.polls.parked.range(entry.tickets()).next().is_some() {
                entry.subscription = Subscription::Requested;
                self.to_subscribe.push_back(token.clone());
            }
        }
    }

    /// Releases every parked poll, when the link has been down for too long.
    pub fn give_up(&mut self) {
        for poll in mem::take(&mut self.polls.parked).into_values() {
            let _ = poll.send(Wake::Lost);
        }
    }

    pub fn has_reads(&self) -> bool {
        !self.urgent_reads.is_empty() || !self.routine_reads.is_empty()
    }

    pub fn has_subscription_changes(&self) -> bool {
        !self.to_subscribe.is_empty() || !self.to_unsubscribe.is_empty()
    }

    pub fn waiters(&self) -> usize {
        self.polls.undecided.len() + self.polls.parked.len()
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
