//! The registry, shared between the polls that ask and the supervisor that does its I/O.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use super::{
    queue_key::{Known, Miss, Revision, Token},
    registry::Registry,
};
use crate::telemetry::Metrics;

/// How long a poll waits to learn whether its revision is current.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Watcher {
    registry: Mutex<Registry>,
    pub(super) reads_queued: Notify,
    pub(super) subscriptions_queued: Notify,
    pub(super) metrics: Arc<Metrics>,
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

    /// Costs Redis nothing until the key is [checked](Watch::check).
    pub fn watch(&self, token: &Token) -> Result<Watch<'_>, Miss> {
        if !token.is_plausible() {
            return Err(Miss::Absent);
        }
        self.with(|registry| registry.watch(token))?;
        Ok(Watch {
            watcher: self,
            token: token.clone(),
        })
    }

    pub fn known(&self, token: &Token) -> Known {
        self.registry.lock().known(token)
    }

    /// Runs one step on the registry, then calls for whatever I/O that step has queued.
    pub(super) fn with<T>(&self, step: impl FnOnce(&mut Registry) -> T) -> T {
        let mut registry = self.registry.lock();
        let result = step(&mut registry);
        if registry.has_reads() {
            self.reads_queued.notify_one();
        }
        if registry.has_subscription_changes() {
            self.subscriptions_queued.notify_one();
        }
        let metrics = &self.metrics.watch;
        metrics.waiters.set(registry.watchers() as i64);
        metrics.subscriptions.set(registry.subscriptions() as i64);
        result
    }
}

/// One poll's interest in a key. The key's subscription lasts at least as long.
pub struct Watch<'a> {
    watcher: &'a Watcher,
    token: Token,
}

impl Watch<'_> {
    pub fn token(&self) -> &Token {
        &self.token
    }

    /// Reads the key. Succeeds once it is known to hold `seen`, under a subscription.
    pub async fn check(&self, seen: &Revision) -> Result<(), Miss> {
        let checked = self.watcher.with(|r| r.check(&self.token, seen));
        match timeout(PATIENCE, checked).await {
            Ok(Ok(result)) => result,
            _ => Err(Miss::Unavailable),
        }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let now = Instant::now();
        self.watcher.with(|r| r.unwatch(&self.token, now));
    }
}
