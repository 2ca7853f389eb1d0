//! The fan-out: tells any number of polls when their runner's queue changes, over one link.
//!
//! The [`registry`] decides and does no I/O. The [`supervisor`] carries its reads and
//! subscriptions over a [`Link`], and replaces the link when it fails.

mod fault;
mod link;
mod memory;
#[cfg(test)]
mod model;
mod redis;
mod registry;
mod supervisor;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, timeout},
};

use self::registry::{Registry, Ticket};
pub use self::{fault::Fault, memory::MemoryStore, redis::Redis, supervisor::Supervisor};
use crate::telemetry::Metrics;

/// How long a poll waits to learn whether it may park.
const PATIENCE: Duration = Duration::from_secs(1);

/// A runner's token, which names its queue. It is a secret, so `Debug` hides it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Token(Arc<str>);

impl Token {
    /// Real tokens are far shorter. Longer ones are not worth sending to Redis.
    const LONGEST: usize = 1024;
    const KEY_PREFIX: &str = "runner:build_queue:";
    const CHANNEL_PREFIX: &str = "workhorse:notifications:runner:build_queue:";

    pub fn new(token: &str) -> Self {
        Self(token.into())
    }

    fn key(&self) -> String {
        [Self::KEY_PREFIX, &self.0].concat()
    }

    fn channel(&self) -> String {
        [Self::CHANNEL_PREFIX, &self.0].concat()
    }
}

impl std::fmt::Debug for Token {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Token(..)")
    }
}

/// The value of a queue's key. GitLab replaces it whenever there may be work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revision(Box<[u8]>);

impl Revision {
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl<T: Into<Vec<u8>>> From<T> for Revision {
    fn from(value: T) -> Self {
        Self(value.into().into())
    }
}

/// Why a poll may not park.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    /// The key holds another revision.
    Different,
    /// There is no such key.
    Absent,
    /// Redis is away, or gave no answer in time.
    Unavailable,
}

/// Why a parked poll was released.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    /// The key changed or vanished, which was learned at this instant.
    Changed(Instant),
    /// A notification carried the revision that the poll already has.
    Repeated,
    /// Redis has been away for too long to go on waiting.
    Lost,
}

pub struct Watcher {
    registry: Mutex<Registry>,
    reads_queued: Notify,
    subscriptions_queued: Notify,
    metrics: Arc<Metrics>,
}

impl Watcher {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        Self {
            registry: Mutex::default(),
            reads_queued: Notify::new(),
            subscriptions_queued: Notify::new(),
            metrics,
        }
    }

    /// Succeeds once `seen` is known to be current and any later change is sure to be noticed.
    pub async fn watch(&self, token: &Token, seen: &Revision) -> Result<Watch<'_>, Miss> {
        if token.0.len() > Token::LONGEST {
            return Err(Miss::Absent);
        }
        let (ticket, verdict) = self.with(|registry| registry.arrive(token, seen))?;
        let seat = Seat {
            watcher: self,
            token: token.clone(),
            ticket,
        };
        match timeout(PATIENCE, verdict).await {
            Ok(Ok(verdict)) => verdict.map(|wake| Watch { _seat: seat, wake }),
            _ => Err(Miss::Unavailable),
        }
    }

    /// Runs one step on the registry, then calls for whatever I/O that step has queued.
    fn with<T>(&self, step: impl FnOnce(&mut Registry) -> T) -> T {
        let mut registry = self.registry.lock();
        let result = step(&mut registry);
        if registry.has_reads() {
            self.reads_queued.notify_one();
        }
        if registry.has_subscription_changes() {
            self.subscriptions_queued.notify_one();
        }
        self.metrics.watch.waiters.set(registry.waiters() as i64);
        self.metrics
            .watch
            .subscriptions
            .set(registry.subscriptions() as i64);
        result
    }
}

/// A parked poll's place in the registry. Dropping it gives the place up.
pub struct Watch<'a> {
    _seat: Seat<'a>,
    wake: oneshot::Receiver<Wake>,
}

impl Watch<'_> {
    pub async fn woken(&mut self) -> Wake {
        (&mut self.wake).await.unwrap_or(Wake::Lost)
    }
}

struct Seat<'a> {
    watcher: &'a Watcher,
    token: Token,
    ticket: Ticket,
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let now = Instant::now();
        self.watcher
            .with(|registry| registry.leave(&self.token, self.ticket, now));
    }
}
