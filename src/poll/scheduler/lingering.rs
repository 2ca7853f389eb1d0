//! What becomes of a subscription that no poll is using.
//!
//! Under round robin a runner is back after as many polls as there are pods, which can be an hour.
//! Keeping its key costs Redis next to nothing while the key is quiet, and spares three commands.
//! But Redis writes each notification to every pod that keeps it, so a busy key is let go.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::Instant;

/// A pod keeps at most this many unused keys for longer than [`SHORT`]. Each takes Redis's memory.
pub const MOST_KEPT: usize = 20_000;
const SHORT: Duration = Duration::from_mins(5);
const NOTIFICATIONS_TO_LEAVE: u8 = 2;
/// A runner that left this recently is likely between two polls here, so it misses no re-read.
const BETWEEN_POLLS: Duration = Duration::from_secs(10);
/// GitLab replaces each key once an hour and publishes nothing. Learning that in a batch costs
/// Redis far less than the lone read that the runner's return would otherwise need.
const SWEEPS_PER_READ: u8 = 30;

/// What a pod knows of a key.
#[derive(Clone, Copy, PartialEq)]
pub enum Value {
    Known,
    Unknown,
    /// There is no such key, so its runner has stopped polling.
    Absent,
}

#[derive(Debug, PartialEq)]
pub enum Upkeep {
    Keep,
    Read,
    Unsubscribe,
}

pub struct Lingering {
    pub since: Instant,
    notifications: u8,
    sweeps_to_read: u8,
}

impl Lingering {
    pub fn new(since: Instant, rng: &mut Rng) -> Self {
        Self {
            since,
            notifications: 0,
            sweeps_to_read: rng.u8(..SWEEPS_PER_READ),
        }
    }

    pub fn on_notification(&mut self) {
        self.notifications = self.notifications.saturating_add(1);
    }

    /// `vacancies` count down from [`MOST_KEPT`] over one sweep.
    pub fn sweep(
        &mut self,
        value: Value,
        now: Instant,
        linger: Duration,
        vacancies: &mut usize,
    ) -> Upkeep {
        let unused = now - self.since;
        if unused >= linger {
            return Upkeep::Unsubscribe;
        }
        if unused < BETWEEN_POLLS {
            return Upkeep::Read;
        }
        let needs_vacancy = unused >= SHORT;
        if value == Value::Absent
            || self.notifications >= NOTIFICATIONS_TO_LEAVE
            || (needs_vacancy && *vacancies == 0)
        {
            return Upkeep::Unsubscribe;
        }
        *vacancies -= usize::from(needs_vacancy);
        if self.sweeps_to_read == 0 || value == Value::Unknown {
            self.sweeps_to_read = SWEEPS_PER_READ - 1;
            return Upkeep::Read;
        }
        self.sweeps_to_read -= 1;
        Upkeep::Keep
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LINGER: Duration = Duration::from_hours(6);

    fn sweep(key: &mut Lingering, value: Value, unused: Duration) -> Upkeep {
        key.sweep(value, key.since + unused, LINGER, &mut { MOST_KEPT })
    }

    #[test]
    fn a_quiet_key_is_kept_for_the_linger_and_seldom_read() {
        let key = &mut Lingering::new(Instant::now(), &mut Rng::new());
        assert_eq!(sweep(key, Value::Known, Duration::ZERO), Upkeep::Read);
        let sweeps: Vec<_> = (0..90).map(|_| sweep(key, Value::Known, SHORT)).collect();
        let count = |upkeep| sweeps.iter().filter(|each| **each == upkeep).count();
        assert_eq!((count(Upkeep::Read), count(Upkeep::Keep)), (3, 87));
        assert_eq!(sweep(key, Value::Known, LINGER), Upkeep::Unsubscribe);
    }

    #[test]
    fn a_busy_or_expired_key_goes_unless_its_runner_is_between_polls() {
        let key = &mut Lingering::new(Instant::now(), &mut Rng::new());
        assert_eq!(sweep(key, Value::Absent, Duration::ZERO), Upkeep::Read);
        assert_eq!(sweep(key, Value::Absent, SHORT), Upkeep::Unsubscribe);
        key.on_notification();
        assert_eq!(sweep(key, Value::Unknown, SHORT), Upkeep::Read);
        key.on_notification();
        assert_eq!(sweep(key, Value::Unknown, Duration::ZERO), Upkeep::Read);
        assert_eq!(sweep(key, Value::Unknown, SHORT), Upkeep::Unsubscribe);
    }

    #[test]
    fn only_so_many_keys_are_kept_for_long() {
        let (start, vacancies) = (Instant::now(), &mut 1);
        let mut is_kept = |unused| {
            let upkeep = Lingering::new(start, &mut Rng::new()).sweep(
                Value::Known,
                start + unused,
                LINGER,
                vacancies,
            );
            upkeep != Upkeep::Unsubscribe
        };
        assert_eq!(
            [SHORT, SHORT, SHORT / 2].map(&mut is_kept),
            [true, false, true]
        );
    }
}
