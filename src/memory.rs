//! The memory budget. Whatever holds memory on a client's behalf holds a [`Charge`] for it.
//!
//! Charges are estimates, and include the kernel's share of each socket. They may fill only a
//! part of the limit: the rest is for the program, the log's buffer and the allocator's slack.

use std::{
    cmp::Ordering,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, System};

/// What memory is wanted for. As the budget fills, these are refused in this order.
#[derive(Clone, Copy, Debug)]
pub enum Purpose {
    /// Parked polls, transfers and outsized polls: what can pile up and stay.
    Lasting,
    /// A large head on an idle HTTP/2 connection, which cannot be refused without closing that.
    /// With this margin, its request can be refused alone.
    Head,
    /// Small proxied requests, such as the updates of running jobs.
    Call,
    /// Connections and ordinary polls, so that a full pod still passes jobs on.
    Brief,
    /// A job that GitLab has assigned.
    Job,
}

pub struct Budget {
    limit: usize,
    used: AtomicUsize,
}

impl Budget {
    /// Without a setting, the limit is the cgroup's, or else the machine's memory.
    pub fn new(setting: Option<u64>) -> Arc<Self> {
        let limit = setting.or_else(available).unwrap_or(u64::MAX);
        Arc::new(Self {
            limit: limit.try_into().unwrap_or(usize::MAX),
            used: AtomicUsize::new(0),
        })
    }

    #[cfg(test)]
    pub fn unlimited() -> Arc<Self> {
        Self::new(Some(u64::MAX))
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub fn has_room(&self, purpose: Purpose, bytes: usize) -> bool {
        self.used().saturating_add(bytes) <= self.ceiling(purpose)
    }

    pub fn charge(self: &Arc<Self>, purpose: Purpose, bytes: usize) -> Option<Charge> {
        let mut charge = self.nothing();
        charge.try_add(purpose, bytes).then_some(charge)
    }

    pub fn nothing(self: &Arc<Self>) -> Charge {
        Charge {
            budget: self.clone(),
            bytes: 0,
        }
    }

    fn ceiling(&self, purpose: Purpose) -> usize {
        let percent = match purpose {
            Purpose::Lasting => 65,
            Purpose::Head => 67,
            Purpose::Call => 69,
            Purpose::Brief => 72,
            Purpose::Job => 80,
        };
        self.limit / 100 * percent
    }
}

fn available() -> Option<u64> {
    let (mut system, me) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let only_me = ProcessesToUpdate::Some(&[me]);
    system.refresh_processes_specifics(only_me, false, ProcessRefreshKind::nothing());
    let cgroup = system.process(me).and_then(|me| me.cgroup_limits());
    let bytes = cgroup.map_or(system.total_memory(), |limits| limits.total_memory);
    (bytes > 0).then_some(bytes)
}

/// Counts against the budget until it is dropped.
pub struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Charge {
    pub fn try_add(&mut self, purpose: Purpose, bytes: usize) -> bool {
        let ceiling = self.budget.ceiling(purpose);
        let grow = |used: usize| used.checked_add(bytes).filter(|sum| *sum <= ceiling);
        let fits = self.budget.used.try_update(Relaxed, Relaxed, grow).is_ok();
        self.bytes += if fits { bytes } else { 0 };
        fits
    }

    /// Charges `bytes` in all. False, with nothing changed, if that is more and does not fit.
    pub fn try_resize(&mut self, purpose: Purpose, bytes: usize) -> bool {
        if bytes > self.bytes {
            return self.try_add(purpose, bytes - self.bytes);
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
    use super::*;

    #[test]
    fn what_lasts_is_refused_first_and_a_job_last() {
        let budget = Budget::new(Some(100));
        let parked = budget.charge(Purpose::Lasting, 65).unwrap();
        assert!(budget.charge(Purpose::Lasting, 1).is_none());
        let polling = budget.charge(Purpose::Brief, 7).unwrap();
        assert!(budget.charge(Purpose::Brief, 1).is_none());
        let job = budget.charge(Purpose::Job, 8).unwrap();
        assert_eq!(budget.used(), 80);

        drop((parked, polling, job));
        assert_eq!(budget.used(), 0);
    }
}
