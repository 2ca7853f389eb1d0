//! How many connections and proxied requests there may be at once.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::descriptors::{Descriptors, OVERFLOW};

/// How long a proxied request waits for another to end.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Capacity {
    pub descriptors: Descriptors,
    proxied: Arc<Semaphore>,
    refused: Arc<Semaphore>,
}

impl Capacity {
    pub fn new(descriptors: Descriptors) -> Self {
        Self {
            descriptors,
            proxied: Arc::new(Semaphore::new(descriptors.proxied)),
            refused: Arc::new(Semaphore::new(OVERFLOW)),
        }
    }

    pub fn connections(&self) -> usize {
        self.descriptors.clients
    }

    /// The right to use one upstream connection for a request that is not a poll.
    pub async fn proxy(&self) -> Option<OwnedSemaphorePermit> {
        if let Ok(permit) = self.proxied.clone().try_acquire_owned() {
            return Some(permit);
        }
        let permit = timeout(PATIENCE, self.proxied.clone().acquire_owned());
        permit.await.ok()?.ok()
    }

    /// The right to keep a connection that is past a limit for long enough to tell it so.
    pub fn refuse(&self) -> Option<OwnedSemaphorePermit> {
        self.refused.clone().try_acquire_owned().ok()
    }
}
