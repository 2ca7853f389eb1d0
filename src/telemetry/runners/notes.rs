//! The page at `/notes`: a part of one pod's directory, in the form in which pods can be merged.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{
    directory::RecentJob,
    moment::Moment,
    profile::{Profile, Profiles},
    query::Query,
    sighting::{Sighting, State},
};

/// How many jobs a page has at most, and how many of the listed runners that the query names.
const PART_LENGTH: usize = 1024;

/// A copy of one part of a directory. Its times count from the pod's start.
pub struct Part {
    pub now: Moment,
    pub managers: Vec<Sighting>,
    pub is_last: bool,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct Notes {
    /// The same on every page of one process, under whichever address it is asked.
    pub process: u32,
    /// These two count from 1970, and all other times from `started`.
    pub started: Moment,
    pub now: Moment,
    pub managers: Vec<Sighting>,
    /// On the first page alone.
    pub jobs: Vec<RecentJob>,
    /// Of these managers, and a part of those that the query names.
    pub profiles: Vec<Profile>,
    pub has_listing: bool,
    pub is_last: bool,
}

impl Notes {
    pub fn new(
        process: u32,
        number: usize,
        mut part: Part,
        mut jobs: Vec<RecentJob>,
        profiles: &Profiles,
        query: &Query,
    ) -> Self {
        let selection = query.select(profiles);
        jobs.retain(|job| job.is_in(&selection));
        part.managers.retain(|it| match query {
            Query::Busiest => it.state(part.now) != State::Gone,
            Query::Job(_) => jobs.iter().any(|job| job.name == it.name),
            _ => selection.has(it.name, it.client),
        });
        jobs.truncate(if number == 0 { PART_LENGTH } else { 0 });

        let mut listed =
            (selection.listed.iter().copied()).skip(number.saturating_mul(PART_LENGTH));
        let mut runners: BTreeSet<_> = listed.by_ref().take(PART_LENGTH).collect();
        runners.extend(part.managers.iter().map(|it| it.name.runner));
        let now = Moment::now();
        Self {
            process,
            started: now.since(part.now).into(),
            now,
            managers: part.managers,
            jobs,
            profiles: (runners.iter().flat_map(|it| profiles.of(*it)).cloned()).collect(),
            has_listing: !profiles.all().is_empty(),
            is_last: part.is_last && listed.next().is_none(),
        }
    }
}
