//! The memory budget. Whatever holds memory on a client's behalf holds a [`Charge`] for it.
//!
//! Charges are estimates, and include the kernel's share of each socket. They may fill only a
//! part of the limit: the rest is for the program and the allocator's slack.
//!
//! What [`Idle`] clients hold never causes a refusal. They are evicted instead, oldest first,
//! when the charges together pass the ceiling for serving.

mod idle;
mod limit;

use std::{
    cmp::Ordering,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::{Instant, sleep};

pub use self::idle::{Idle, Idler};

/// Few jobs have a longer description.
const ORDINARY_JOB: usize = 256 * 1024;
const JOB_RETRY: Duration = Duration::from_millis(20);

/// How far the budget may fill.
#[derive(Clone, Copy, Debug)]
pub enum Ceiling {
    /// For what can pile up and stay: polls that wait, transfers and outsized requests.
    Parking,
    /// For what it takes to pass a job on: a connection, an ordinary poll and its answer.
    Serving,
}

pub struct Budget {
    limit: AtomicUsize,
    used: AtomicUsize,
    pub idle: Idle,
}

impl Budget {
    /// Without a setting, the limit is the cgroup's, or else the machine's memory.
    pub fn new(setting: Option<u64>) -> Arc<Self> {
        let limit = setting.or_else(limit::of_cgroup).or_else(limit::of_machine);
        Arc::new(Self {
            limit: limit.map_or(usize::MAX, limit::in_bytes).into(),
            used: AtomicUsize::new(0),
            idle: Idle::default(),
        })
    }

    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    /// All that is charged, with what idle clients hold.
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn fits(&self, ceiling: Ceiling, bytes: usize) -> bool {
        self.used().saturating_add(bytes) <= self.allowed(ceiling)
    }

    pub fn charge(self: &Arc<Self>, ceiling: Ceiling, bytes: usize) -> Option<Charge> {
        let mut charge = self.nothing();
        charge.try_add(ceiling, bytes).then_some(charge)
    }

    pub fn nothing(self: &Arc<Self>) -> Charge {
        Charge {
            budget: self.clone(),
            bytes: 0,
        }
    }

    fn bytes_at(&self, ceiling: Ceiling) -> usize {
        let percent = match ceiling {
            Ceiling::Parking => 65,
            Ceiling::Serving => 75,
        };
        self.limit() / 100 * percent
    }

    fn allowed(&self, ceiling: Ceiling) -> usize {
        // In a burst the evicted are slow to go, and until they have, their memory is not free.
        let is_behind = self.idle.leaving() > self.limit() / 32;
        match ceiling {
            Ceiling::Parking if is_behind => self.bytes_at(ceiling),
            _ => self.bytes_at(ceiling).saturating_add(self.idle.bytes()),
        }
    }

    fn evict_surplus(&self) {
        let surplus = || self.used().saturating_sub(self.bytes_at(Ceiling::Serving));
        if surplus() > 0 {
            self.idle.evict_bytes(surplus);
        }
    }
}

/// Counts against the budget until it is dropped.
pub struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// A charge of nothing against the same budget.
    pub fn beside(&self) -> Self {
        self.budget.nothing()
    }

    /// The limit of the budget that it counts against.
    pub fn limit(&self) -> usize {
        self.budget.limit()
    }

    pub fn try_add(&mut self, ceiling: Ceiling, bytes: usize) -> bool {
        let allowed = self.budget.allowed(ceiling);
        let grow = |used: usize| used.checked_add(bytes).filter(|sum| *sum <= allowed);
        let fits = self.budget.used.try_update(Relaxed, Relaxed, grow).is_ok();
        if fits {
            self.bytes += bytes;
            self.budget.evict_surplus();
        }
        fits
    }

    /// Charges `bytes` in all. False, with nothing changed, if that is more and does not fit.
    pub fn try_resize(&mut self, ceiling: Ceiling, bytes: usize) -> bool {
        if bytes > self.bytes {
            return self.try_add(ceiling, bytes - self.bytes);
        }
        self.resize(bytes);
        true
    }

    /// Charges `bytes` in all, whether they fit or not.
    pub fn resize(&mut self, bytes: usize) {
        match bytes.cmp(&self.bytes) {
            Ordering::Greater => self.add(bytes - self.bytes),
            Ordering::Less => self.shrink_to(bytes),
            Ordering::Equal => {}
        }
    }

    /// For memory that is in use already, or that cannot be refused.
    pub fn add(&mut self, bytes: usize) {
        self.budget.used.fetch_add(bytes, Relaxed);
        self.bytes += bytes;
        self.budget.evict_surplus();
    }

    /// A job is never refused. An ordinary one is charged at once, and a larger one when it fits
    /// or at the `deadline`.
    pub async fn add_for_job(&mut self, bytes: usize, deadline: Instant) {
        while !self.try_add(Ceiling::Serving, bytes) {
            if self.bytes + bytes <= ORDINARY_JOB || Instant::now() >= deadline {
                return self.add(bytes);
            }
            sleep(JOB_RETRY).await;
        }
    }

    /// Gives back what is charged above `bytes`.
    pub fn shrink_to(&mut self, bytes: usize) {
        let surplus = self.bytes.saturating_sub(bytes);
        self.budget.used.fetch_sub(surplus, Relaxed);
        self.bytes -= surplus;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::poll;

    use super::*;

    #[test]
    fn parking_is_refused_before_serving() {
        let budget = Budget::new(Some(100));
        let parked = budget.charge(Ceiling::Parking, 65).unwrap();
        assert!(budget.charge(Ceiling::Parking, 1).is_none());
        let polling = budget.charge(Ceiling::Serving, 10).unwrap();
        assert!(budget.charge(Ceiling::Serving, 1).is_none());

        drop((parked, polling));
        assert_eq!(budget.used(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn idle_clients_cause_no_refusal_and_only_as_many_go_as_must() {
        let (budget, since) = (Budget::new(Some(100)), Instant::now());
        let _held = budget.charge(Ceiling::Serving, 60).unwrap();
        let mut older = pin!(budget.idle.evicted(Idler::Request, since, || 30));
        let mut newer = pin!(budget.idle.evicted(Idler::Connection, since, || 30));
        assert!(poll!(&mut older).is_pending() && poll!(&mut newer).is_pending());
        sleep(Duration::from_secs(1)).await;

        let mut parked = budget.charge(Ceiling::Parking, 15).unwrap();
        assert!(poll!(&mut older).is_pending());
        assert!(parked.try_add(Ceiling::Parking, 1));
        assert!(
            !budget.fits(Ceiling::Parking, 1),
            "the evicted one is still there"
        );
        assert!(parked.try_add(Ceiling::Serving, 29) && !budget.fits(Ceiling::Serving, 31));
        assert!(poll!(older).is_ready() && poll!(newer).is_pending());
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_large_job_waits_for_memory_and_not_past_its_deadline() {
        let (budget, start) = (Budget::new(Some(100)), Instant::now());
        let (mut job, deadline) = (budget.nothing(), start + 100 * JOB_RETRY);
        job.add_for_job(ORDINARY_JOB, deadline).await;
        assert_eq!(Instant::now(), start);
        job.add_for_job(1, deadline).await;
        assert_eq!((Instant::now(), job.bytes()), (deadline, ORDINARY_JOB + 1));
    }
}
