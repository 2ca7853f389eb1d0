//! The limit on client connections, and who makes room when it is reached.

use std::{collections::BTreeMap, num::NonZeroUsize, time::Duration};

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{sync::oneshot, time::Instant};

use crate::config::ConfigError;

/// Descriptors for listeners, Redis, probes, files and the runtime.
const OWN_USE: usize = 64;
/// Connections past the limit that are taken only to be told so.
const OVERFLOW: usize = 32;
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
    limit: usize,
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
    /// Raises the descriptor limit as far as it may, and fits the connections into it.
    pub fn new(wanted: Option<NonZeroUsize>) -> Result<Self, ConfigError> {
        let maximum = getrlimit(Resource::Nofile).maximum;
        // If that is refused, the limit that stands is read back below.
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: maximum,
                maximum,
            },
        );
        let descriptors = getrlimit(Resource::Nofile)
            .current
            .unwrap_or(u32::MAX.into());
        Self::within(descriptors as usize, wanted)
    }

    fn within(descriptors: usize, wanted: Option<NonZeroUsize>) -> Result<Self, ConfigError> {
        let for_upstreams = descriptors / 10;
        let room = descriptors.saturating_sub(for_upstreams + OWN_USE + OVERFLOW);
        let limit = wanted.map_or(room.max(1), NonZeroUsize::get);
        if limit > room {
            return Err(ConfigError::new(
                "limits.connections",
                format_args!(
                    "the limit of {descriptors} descriptors leaves room for {room} connections, \
                     not {limit}; lower the setting or raise the hard limit (ulimit -Hn, LimitNOFILE)"
                ),
            ));
        }
        Ok(Self {
            limit,
            idle: Mutex::default(),
        })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn judge(&self, open: usize, has_memory: bool) -> Admittance {
        if open < self.limit && has_memory {
            Admittance::Admit
        } else if self.evict() {
            Admittance::Replace
        } else if open < self.limit + OVERFLOW {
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

    #[test]
    fn the_limit_leaves_room_for_everything_else() {
        assert_eq!(Admission::within(20_000, None).unwrap().limit, 17_904);
        let refusal = Admission::within(1024, NonZeroUsize::new(1000))
            .err()
            .unwrap();
        assert!(refusal.to_string().contains("room for 826"), "{refusal}");
    }

    #[tokio::test(start_paused = true)]
    async fn the_longest_idle_connection_makes_room() {
        let admission = Admission::within(1024, NonZeroUsize::new(2)).unwrap();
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
