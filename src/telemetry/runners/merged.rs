//! The notes of several pods as one. A balancer may send each of a manager's polls to another pod.

use std::{
    collections::{BTreeSet, HashSet},
    net::IpAddr,
};

use indexmap::{IndexMap, map::Entry};

use super::{
    directory::RecentJob, moment::Moment, name::RunnerName, notes::Notes, profile::Profile,
    query::Query, report::Report, sighting::Sighting,
};

/// About 50 MB. The command may run inside a pod, where it shares the proxy's memory limit.
const MOST_MANAGERS: usize = 300_000;

#[derive(Default)]
pub struct MergedNotes {
    /// Runners before 15.7 send no system id, and are told apart by their addresses.
    managers: IndexMap<(RunnerName, Option<IpAddr>), Sighting>,
    jobs: Vec<RecentJob>,
    profiles: BTreeSet<Profile>,
    pages: HashSet<(u32, usize)>,
    /// By the pods' clocks, since the asker's may be off.
    pub now: Moment,
    /// When the youngest pod started.
    pub last_start: Moment,
    pub has_listing: bool,
}

impl MergedNotes {
    /// Takes the page with this number.
    pub fn absorb(&mut self, number: usize, notes: Notes) -> Result<(), &'static str> {
        if !self.pages.insert((notes.process, number)) {
            return Ok(());
        }
        self.now = self.now.max(notes.now);
        self.last_start = self.last_start.max(notes.started);
        self.has_listing |= notes.has_listing;
        self.profiles.extend(notes.profiles);
        (self.jobs).extend(notes.jobs.iter().map(|job| job.dated(notes.started)));
        for sighting in notes.managers {
            let sighting = sighting.dated(notes.started);
            let address = (sighting.client).filter(|_| sighting.name.system_id.text().is_none());
            let is_full = self.managers.len() == MOST_MANAGERS;
            match self.managers.entry((sighting.name, address)) {
                Entry::Occupied(mut known) => known.get_mut().absorb(sighting),
                Entry::Vacant(_) if is_full => {
                    return Err("there are over 300,000 managers to merge; ask for fewer runners");
                }
                Entry::Vacant(place) => drop(place.insert(sighting)),
            }
        }
        Ok(())
    }

    pub fn managers(&self) -> impl Iterator<Item = &Sighting> {
        self.managers.values()
    }

    /// Replaces the managers with what a second round of asking found of them.
    pub fn take_managers_from(&mut self, fuller: Self) {
        self.managers.extend(fuller.managers);
    }

    pub fn report(&self, query: &Query) -> Report {
        let profiles = self.profiles.iter().cloned().collect();
        let managers = || self.managers().cloned();
        Report::new(managers, self.jobs.clone(), &profiles, query, self.now)
    }
}
