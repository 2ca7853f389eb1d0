//! A bounded table of the managers that have polled, and of the latest jobs. The scheduler owns it.

use std::{
    collections::VecDeque,
    hash::{BuildHasher, Hash, RandomState},
    net::IpAddr,
    num::NonZeroU64,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{
    answers::AnswerHistory,
    manager::{JobNote, Manager, PollEnd, Setback, SetbackNote},
    moment::Moment,
    name::RunnerName,
    notes::Part,
    query::{Query, Selection},
    sighting::{Ruling, Sighting},
};
use crate::{
    table::{Lookup, Pages},
    telemetry::outcome::JobState,
};

/// How many managers with no poll open are remembered.
const MOST_ABSENT: usize = 50_000;
/// How many of those may have tokens that nobody has recognised. They displace only each other.
const MOST_UNRECOGNISED: usize = 4096;
const MOST_JOBS: usize = 16_384;
/// How far to look for an entry to reuse, before the table grows instead.
const REACH: usize = 64;

/// Names a manager for as long as one of its polls holds on to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ManagerId(u32);

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct RecentJob {
    pub job: JobNote,
    pub name: RunnerName,
}

impl RecentJob {
    pub fn dated(self, started: Moment) -> Self {
        let job = self.job.dated(started);
        Self { job, ..self }
    }

    /// The job that was asked for, or else one that did not reach a runner that was asked for.
    pub(super) fn is_in(&self, selection: &Selection<'_>) -> bool {
        match (selection.query, self.job.state) {
            (Query::Job(id), _) => { self.job.id }.get() == *id,
            (_, JobState::Sending | JobState::Delivered) => false,
            _ => selection.has(self.name, None),
        }
    }
}

pub struct Directory {
    epoch: Instant,
    hasher: RandomState,
    managers: Pages<Manager>,
    index: Lookup,
    /// Entries in the order of their making. One that was recognised since is passed over.
    unrecognised: VecDeque<u32>,
    /// Where the next look for an entry to reuse begins.
    cursor: usize,
    referenced: usize,
    assignments: u32,
    jobs: VecDeque<RecentJob>,
    pub answers: AnswerHistory,
}

impl Directory {
    pub fn new(now: Instant) -> Self {
        Self {
            epoch: now,
            hasher: RandomState::new(),
            managers: Pages::default(),
            index: Lookup::default(),
            unrecognised: VecDeque::new(),
            cursor: 0,
            referenced: 0,
            assignments: 0,
            jobs: VecDeque::new(),
            answers: AnswerHistory::default(),
        }
    }

    pub fn moment(&self, now: Instant) -> Moment {
        (now - self.epoch).into()
    }

    pub fn bytes(&self) -> usize {
        self.managers.len() * (size_of::<Manager>() + 16) + self.jobs.len() * size_of::<RecentJob>()
    }

    /// The entry stays until [`Self::let_go`].
    pub fn look_up(
        &mut self,
        token: impl Hash,
        name: RunnerName,
        client: Option<IpAddr>,
    ) -> ManagerId {
        // Runners before 15.7 send no id, and are told apart by their addresses.
        let address = client.filter(|_| name.system_id.text().is_none());
        let hash = self.hasher.hash_one((token, name.system_id, address)) as u32;
        let slot = self.find_or_add(hash, name);
        let manager = &mut self.managers[slot as usize];
        manager.client = client;
        manager.references += 1;
        self.referenced += usize::from(manager.references == 1);
        ManagerId(slot)
    }

    pub fn let_go(&mut self, id: ManagerId) {
        let manager = &mut self.managers[id.0 as usize];
        manager.references -= 1;
        self.referenced -= usize::from(manager.references == 0);
    }

    pub fn set_parked(&mut self, id: ManagerId, is_parked: bool, now: Instant) {
        let moment = self.moment(now);
        let manager = &mut self.managers[id.0 as usize];
        if is_parked {
            manager.parked += 1;
            manager.parked_since = moment;
            manager.is_real = true;
        } else {
            manager.parked -= 1;
        }
    }

    pub fn name(&self, id: ManagerId) -> RunnerName {
        self.managers[id.0 as usize].name
    }

    pub fn note_assignment(&mut self, id: ManagerId, pins: bool) {
        self.assignments = self.assignments.wrapping_add(1);
        let manager = &mut self.managers[id.0 as usize];
        manager.last_assignment = self.assignments;
        manager.is_pinned |= pins;
    }

    /// How many jobs had come through this pod with the manager's last one. Zero if it has had none.
    pub fn last_job(&self, id: ManagerId) -> u32 {
        self.managers[id.0 as usize].last_assignment
    }

    pub fn is_pinned(&self, id: ManagerId) -> bool {
        self.managers[id.0 as usize].is_pinned
    }

    pub fn note_setback(&mut self, id: ManagerId, kind: Setback, at: Instant) {
        let second = (at - self.epoch).as_secs() as u32;
        self.managers[id.0 as usize].last_setback = SetbackNote::new(kind, second);
    }

    /// When its last setback came, rounded down, if that was of this kind.
    pub fn last_setback(&self, id: ManagerId, kind: Setback) -> Option<Instant> {
        let note = self.managers[id.0 as usize].last_setback?;
        Some(self.epoch + Duration::from_secs(note.second_if(kind)?.into()))
    }

    pub fn note_end(&mut self, id: ManagerId, end: PollEnd, has_searched: bool) {
        self.managers[id.0 as usize].note(end, has_searched);
        self.answers.on_end(end, has_searched);
    }

    pub fn note_job(&mut self, manager: ManagerId, id: NonZeroU64, state: JobState, now: Instant) {
        let at = self.moment(now);
        let job = JobNote { id, at, state };
        let manager = &mut self.managers[manager.0 as usize];
        if state == JobState::Sending || manager.last_job.is_some_and(|last| { last.id } == id) {
            manager.last_job = Some(job);
        }
        let recent = RecentJob {
            job,
            name: manager.name,
        };
        if state == JobState::Sending {
            self.answers.on_job(at);
            if self.jobs.len() == MOST_JOBS {
                self.jobs.pop_front();
            }
            self.jobs.push_back(recent);
        } else if let Some(noted) = self.jobs.iter_mut().rfind(|noted| { noted.job.id } == id) {
            *noted = recent;
        }
    }

    /// A copy of a few of the managers, so that polls do not wait for the reader of them all.
    pub fn part(
        &self,
        number: usize,
        ruling: impl Fn(RunnerName, Option<IpAddr>) -> Option<Ruling>,
        now: Instant,
    ) -> Part {
        let now = self.moment(now);
        let managers = self.managers.page(number).unwrap_or_default().iter();
        let sighting = |it: &Manager| Sighting::new(it, ruling(it.name, it.client), now);
        Part {
            now,
            managers: managers.map(sighting).collect(),
            is_last: self.managers.page(number.saturating_add(1)).is_none(),
        }
    }

    /// Newest first.
    pub fn jobs(&self) -> Vec<RecentJob> {
        self.jobs.iter().rev().copied().collect()
    }

    fn find_or_add(&mut self, hash: u32, name: RunnerName) -> u32 {
        let is_same = |slot| self.managers[slot as usize].name == name;
        if let Some(slot) = self.index.find(hash, is_same) {
            return slot;
        }
        let slot = match self.reusable() {
            Some(slot) => {
                let old =
                    std::mem::replace(&mut self.managers[slot as usize], Manager::new(hash, name));
                self.index.remove(old.hash, slot);
                slot
            }
            None => {
                self.managers.push(Manager::new(hash, name));
                self.managers.len() as u32 - 1
            }
        };
        self.index.insert(hash, slot);
        self.unrecognised.push_back(slot);
        slot
    }

    fn reusable(&mut self) -> Option<u32> {
        for _ in 0..REACH {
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
        (0..REACH).find_map(|_| {
            self.cursor = (self.cursor + 1) % self.managers.len();
            (self.managers[self.cursor].references == 0).then_some(self.cursor as u32)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn look_up(directory: &mut Directory, token: &str) -> ManagerId {
        directory.look_up(token, RunnerName::new(token, "s_1"), None)
    }

    fn park_and_leave(directory: &mut Directory, token: &str) {
        let id = look_up(directory, token);
        for is_parked in [true, false] {
            directory.set_parked(id, is_parked, Instant::now());
        }
        directory.let_go(id);
    }

    #[test]
    fn made_up_tokens_displace_only_each_other() {
        let directory = &mut Directory::new(Instant::now());
        park_and_leave(directory, "real-one-and-so-on");
        let at_the_gate = look_up(directory, "newcomer-and-so-on");
        for number in 0..3 * MOST_UNRECOGNISED {
            let id = look_up(directory, &format!("real-one-{number:09}"));
            directory.let_go(id);
        }
        let managers = &directory.managers;
        assert_eq!(managers.len(), MOST_UNRECOGNISED + 1);
        assert_eq!(managers.iter().filter(|m| m.is_real).count(), 1);
        let name = managers[at_the_gate.0 as usize].name;
        assert_eq!(name.runner.text(), Some("newcomer"));
    }

    #[test]
    fn real_managers_that_left_are_bounded_too_and_a_parked_one_stays() {
        let directory = &mut Directory::new(Instant::now());
        let parked = look_up(directory, "stays-on-and-so-on");
        directory.set_parked(parked, true, Instant::now());
        for number in 0..MOST_ABSENT + 5000 {
            park_and_leave(directory, &format!("{number:020}"));
        }
        let managers = &directory.managers;
        assert_eq!(managers.len(), MOST_ABSENT + 1);
        assert_eq!(directory.index.len(), MOST_ABSENT + 1);
        assert_eq!(
            managers[parked.0 as usize].name.runner.text(),
            Some("stays-on")
        );
        assert_eq!(managers.iter().map(|m| m.parked).sum::<u32>(), 1);
    }
}
