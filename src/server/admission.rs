//! The limits on client connections and proxied requests, and who makes room at the first.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, oneshot},
    time::{Instant, timeout},
};

use super::descriptors::{Descriptors, OVERFLOW};

/// How long a proxied request waits for another to end.
const PATIENCE: Duration = Duration::from_secs(1);
/// A connection idle for less than this is most likely about to send its request.
const TOO_YOUNG: Duration = Duration::from_millis(100);

#[derive(Debug, PartialEq)]
pub enum Admittance {
    Admit,
    /// Admit, in the place of an idle connection that is now closing.
    Replace,
    /// Answer one request with a refusal.
    Refuse,
    /// Close at once: there is no room even to refuse.
    Drop,
}

pub struct Admission {
    pub descriptors: Descriptors,
    proxied: Arc<Semaphore>,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    /// Dropping a sender evicts its connection.
    by_age: BTreeMap<Age, oneshot::Sender<()>>,
    tickets: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Age {
    since: Instant,
    ticket: u64,
}

impl Admission {
    pub fn new(descriptors: Descriptors) -> Self {
        Self {
            descriptors,
            proxied: Arc::new(Semaphore::new(descriptors.proxied)),
            idle: Mutex::default(),
        }
    }

    pub fn limit(&self) -> usize {
        self.descriptors.clients
    }

    /// The right to use one upstream connection for a request that is not a poll.
    pub async fn admit_proxied(&self) -> Option<OwnedSemaphorePermit> {
        let permit = timeout(PATIENCE, self.proxied.clone().acquire_owned());
        permit.await.ok()?.ok()
    }

    pub fn judge(&self, open: usize, has_memory: bool) -> Admittance {
        if open < self.limit() && has_memory {
            Admittance::Admit
        } else if self.evict() {
            Admittance::Replace
        } else if open < self.limit() + OVERFLOW {
            Admittance::Refuse
        } else {
            Admittance::Drop
        }
    }

    /// Tells the longest-idle connection to close, if there is one.
    pub fn evict(&self) -> bool {
        let by_age = &mut self.idle.lock().by_age;
        let is_flood = by_age.len() > OVERFLOW;
        let oldest = by_age.first_entry();
        let oldest = oldest.filter(|oldest| is_flood || oldest.key().since.elapsed() >= TOO_YOUNG);
        oldest.map(|oldest| oldest.remove()).is_some()
    }

    /// Offers a connection that has had no whole request `since` then. Resolves if it must close.
    pub async fn evicted(&self, since: Instant) {
        let (evict, evicted) = oneshot::channel();
        let _offer = {
            let mut idle = self.idle.lock();
            idle.tickets += 1;
            let age = Age {
                since,
                ticket: idle.tickets,
            };
            idle.by_age.insert(age, evict);
            Offer {
                admission: self,
                age,
            }
        };
        let _ = evicted.await;
    }
}

struct Offer<'a> {
    admission: &'a Admission,
    age: Age,
}

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        self.admission.idle.lock().by_age.remove(&self.age);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::poll;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_longest_idle_connection_makes_room() {
        let admission = Admission::new(Descriptors {
            clients: 2,
            polls: 1,
            proxied: 1,
        });
        let now = Instant::now();
        let (mut newer, mut older) = (
            pin!(admission.evicted(now + TOO_YOUNG)),
            pin!(admission.evicted(now)),
        );
        assert!(poll!(&mut newer).is_pending() && poll!(&mut older).is_pending());
        assert_eq!(admission.judge(1, true), Admittance::Admit);
        assert_eq!(admission.judge(2, true), Admittance::Refuse);
        assert_eq!(admission.judge(2 + OVERFLOW, true), Admittance::Drop);

        tokio::time::advance(2 * TOO_YOUNG).await;
        assert_eq!(admission.judge(2, true), Admittance::Replace);
        assert!(poll!(older).is_ready() && poll!(newer).is_pending());
    }
}
