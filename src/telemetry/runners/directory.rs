//! A bounded table of the managers that have polled, and of the latest jobs.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, Hash, RandomState},
    net::IpAddr,
    num::NonZeroU64,
    sync::Arc,
};

use hashbrown::HashTable;
use parking_lot::Mutex;

use super::{
    manager::{JobNote, Manager, PollEnd, Second},
    name::RunnerName,
};
use crate::{
    memory::{Budget, Charge},
    telemetry::outcome::{JobState, Outcome, Reason},
};

/// How many managers with no poll open are remembered.
const MOST_ABSENT: usize = 50_000;
/// How many of those may have tokens that nobody has recognised. They displace only each other.
const MOST_UNRECOGNISED: usize = 4096;
const MOST_JOBS: usize = 16_384;
/// How far to look for an entry to reuse, before the table grows instead.
const SEARCH: usize = 64;

pub struct Directory {
    hasher: RandomState,
    table: Mutex<Table>,
}

#[derive(Clone, Copy)]
pub struct RecentJob {
    pub job: JobNote,
    pub name: RunnerName,
}

struct Table {
    managers: Vec<Manager>,
    index: HashTable<u32>,
    /// Entries in the order of their making. One that was recognised since is passed over.
    unrecognised: VecDeque<u32>,
    /// Where the next search for an entry to reuse begins.
    cursor: usize,
    referenced: usize,
    jobs: VecDeque<RecentJob>,
    memory: Charge,
}

/// hashbrown uses both ends of a hash.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Directory {
    pub fn new(budget: &Arc<Budget>) -> Arc<Self> {
        let table = Table {
            managers: Vec::new(),
            index: HashTable::new(),
            unrecognised: VecDeque::new(),
            cursor: 0,
            referenced: 0,
            jobs: VecDeque::new(),
            memory: budget.nothing(),
        };
        Arc::new(Self {
            hasher: RandomState::new(),
            table: Mutex::new(table),
        })
    }

    pub fn look_up(
        self: &Arc<Self>,
        token: impl Hash,
        name: RunnerName,
        client: Option<IpAddr>,
    ) -> ManagerRef {
        // Runners before 15.7 send no id, and are told apart by their addresses.
        let address = client.filter(|_| name.system_id.text().is_none());
        let hash = self.hasher.hash_one((token, name.system_id, address)) as u32;
        let mut table = self.table.lock();
        let slot = table.find_or_add(hash, name);
        let manager = &mut table.managers[slot as usize];
        manager.client = client;
        manager.references += 1;
        table.referenced += usize::from(manager.references == 1);
        ManagerRef {
            directory: self.clone(),
            slot,
            is_parked: false,
        }
    }

    /// Copies a part of the table at a time, so that polls do not wait for a reader.
    pub(super) fn managers(&self) -> impl Iterator<Item = Manager> {
        let part = |number| {
            Some(
                self.table
                    .lock()
                    .managers
                    .chunks(1024)
                    .nth(number)?
                    .to_vec(),
            )
        };
        (0..).map_while(part).flatten()
    }

    pub(super) fn jobs(&self, is_wanted: impl Fn(&RecentJob) -> bool) -> Vec<RecentJob> {
        let jobs = &self.table.lock().jobs;
        jobs.iter().rev().copied().filter(is_wanted).collect()
    }
}

impl Table {
    fn find_or_add(&mut self, hash: u32, name: RunnerName) -> u32 {
        let is_same = |slot: &u32| {
            let manager = &self.managers[*slot as usize];
            manager.hash == hash && manager.name == name
        };
        if let Some(slot) = self.index.find(widen(hash), is_same) {
            return *slot;
        }
        let slot = match self.reusable() {
            Some(slot) => {
                let old =
                    std::mem::replace(&mut self.managers[slot as usize], Manager::new(hash, name));
                if let Ok(entry) = self.index.find_entry(widen(old.hash), |s| *s == slot) {
                    entry.remove();
                }
                slot
            }
            None => {
                self.managers.push(Manager::new(hash, name));
                self.memory.add(size_of::<Manager>() + 16);
                self.managers.len() as u32 - 1
            }
        };
        let hash_of = |slot: &u32| widen(self.managers[*slot as usize].hash);
        self.index.insert_unique(widen(hash), slot, hash_of);
        self.unrecognised.push_back(slot);
        slot
    }

    fn reusable(&mut self) -> Option<u32> {
        for _ in 0..SEARCH {
            if self.unrecognised.len() < MOST_UNRECOGNISED {
                break;
            }
            let slot = self.unrecognised.pop_front()?;
            match &self.managers[slot as usize] {
                Manager { is_real: true, .. } => {}
                Manager { references: 0, .. } => return Some(slot),
                _ => self.unrecognised.push_back(slot),
            }
        }
        if self.managers.len() - self.referenced < MOST_ABSENT {
            return None;
        }
        (0..SEARCH).find_map(|_| {
            self.cursor = (self.cursor + 1) % self.managers.len();
            (self.managers[self.cursor].references == 0).then_some(self.cursor as u32)
        })
    }
}

/// A poll's or a job's hold on its manager's entry.
pub struct ManagerRef {
    directory: Arc<Directory>,
    slot: u32,
    is_parked: bool,
}

impl ManagerRef {
    fn with<T>(&self, step: impl FnOnce(&mut Manager) -> T) -> T {
        step(&mut self.directory.table.lock().managers[self.slot as usize])
    }

    pub fn name(&self) -> RunnerName {
        self.with(|manager| manager.name)
    }

    pub fn set_parked(&mut self, is_parked: bool) {
        if std::mem::replace(&mut self.is_parked, is_parked) == is_parked {
            return;
        }
        self.with(|manager| {
            if is_parked {
                manager.parked += 1;
                manager.parked_since = Second::now();
                manager.is_real = true;
            } else {
                manager.parked -= 1;
            }
        });
    }

    pub fn ended(&self, outcome: Outcome, status: u16, reason: Option<Reason>, has_searched: bool) {
        let end = PollEnd {
            at: Second::now(),
            status,
            outcome,
            reason,
        };
        self.with(|manager| manager.note(end, has_searched));
    }

    pub fn note_job(&self, id: NonZeroU64, state: JobState) {
        let at = Second::now();
        let job = JobNote { id, at, state };
        let table = &mut *self.directory.table.lock();
        let manager = &mut table.managers[self.slot as usize];
        if state == JobState::Sending || manager.last_job.is_some_and(|last| { last.id } == id) {
            manager.last_job = Some(job);
        }
        let recent = RecentJob {
            job,
            name: manager.name,
        };
        if state == JobState::Sending {
            if table.jobs.len() == MOST_JOBS {
                table.jobs.pop_front();
            } else {
                table.memory.add(size_of::<RecentJob>());
            }
            table.jobs.push_back(recent);
        } else if let Some(noted) = table.jobs.iter_mut().rfind(|noted| { noted.job.id } == id) {
            *noted = recent;
        }
    }
}

impl Clone for ManagerRef {
    fn clone(&self) -> Self {
        self.with(|manager| manager.references += 1);
        Self {
            directory: self.directory.clone(),
            slot: self.slot,
            is_parked: false,
        }
    }
}

impl Drop for ManagerRef {
    fn drop(&mut self) {
        let table = &mut *self.directory.table.lock();
        let manager = &mut table.managers[self.slot as usize];
        manager.parked -= u32::from(self.is_parked);
        manager.references -= 1;
        table.referenced -= usize::from(manager.references == 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn look_up(directory: &Arc<Directory>, token: &str) -> ManagerRef {
        directory.look_up(token, RunnerName::new(token, "s_1"), None)
    }

    #[test]
    fn made_up_tokens_displace_only_each_other() {
        let directory = Directory::new(&Budget::unlimited());
        look_up(&directory, "real-one-and-so-on").set_parked(true);
        let at_the_gate = look_up(&directory, "newcomer-and-so-on");
        for number in 0..3 * MOST_UNRECOGNISED {
            look_up(&directory, &format!("real-one-{number:09}"));
        }
        assert_eq!(directory.managers().count(), MOST_UNRECOGNISED + 1);
        assert_eq!(directory.managers().filter(|m| m.is_real).count(), 1);
        assert_eq!(at_the_gate.name().runner.text(), Some("newcomer"));
    }

    #[test]
    fn real_managers_that_left_are_bounded_too_and_a_parked_one_stays() {
        let directory = Directory::new(&Budget::unlimited());
        let mut parked = look_up(&directory, "stays-on-and-so-on");
        parked.set_parked(true);
        for number in 0..MOST_ABSENT + 5000 {
            look_up(&directory, &format!("{number:020}")).set_parked(true);
        }
        assert_eq!(directory.managers().count(), MOST_ABSENT + 1);
        assert_eq!(directory.table.lock().index.len(), MOST_ABSENT + 1);
        assert_eq!(parked.name().runner.text(), Some("stays-on"));
        assert_eq!(directory.managers().map(|m| m.parked).sum::<u32>(), 1);
    }
}
