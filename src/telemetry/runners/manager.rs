//! What is kept about one manager, which is one process that polls with a runner's token.
//!
//! Every parked poll has one of these, so each field is as small as it can be.

use std::{
    net::IpAddr,
    num::{NonZeroU32, NonZeroU64},
};

use serde::{Deserialize, Serialize};

use super::{moment::Moment, name::RunnerName};
use crate::telemetry::outcome::{JobState, Outcome, Reason};

/// Searches are counted over this span and the one before it.
const SPAN_SECONDS: u32 = 300;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct PollEnd {
    pub at: Moment,
    pub status: u16,
    pub outcome: Outcome,
    pub reason: Option<Reason>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[repr(Rust, packed)]
pub struct JobNote {
    pub id: NonZeroU64,
    pub at: Moment,
    pub state: JobState,
}

impl JobNote {
    /// Counts its time from 1970, given when its pod started.
    pub fn dated(self, started: Moment) -> Self {
        let at = started + self.at;
        Self { at, ..self }
    }
}

/// An answer that leaves a manager with neither a job nor a revision.
#[derive(Clone, Copy)]
pub enum Setback {
    Conflict,
    Failure,
}

/// A second of the directory's life, with the kind of setback in the lowest bit.
#[derive(Clone, Copy)]
pub struct SetbackNote(NonZeroU32);

impl SetbackNote {
    pub fn new(kind: Setback, second: u32) -> Option<Self> {
        NonZeroU32::new(second << 1 | kind as u32).map(Self)
    }

    pub fn second_if(self, kind: Setback) -> Option<u32> {
        (self.0.get() & 1 == kind as u32).then_some(self.0.get() >> 1)
    }
}

pub struct Manager {
    /// Of the whole token, so that a made-up one cannot pass for a real one that starts alike.
    pub hash: u32,
    pub name: RunnerName,
    pub client: Option<IpAddr>,
    /// The polls that refer to this entry, which stays while there are any.
    pub references: u32,
    pub parked: u32,
    pub parked_since: Moment,
    /// Redis or GitLab has recognised the token.
    pub is_real: bool,
    /// One of its jobs can be suspended, so GitLab may have jobs that no other manager is offered.
    pub is_pinned: bool,
    pub last_assignment: u32,
    pub last_setback: Option<SetbackNote>,
    /// Newest first. A repeat of the newest only moves its time.
    pub latest: [Option<PollEnd>; 3],
    pub last_job: Option<JobNote>,
    /// In the span of the newest end, and in the one before.
    searches: [u16; 2],
}

impl Manager {
    pub fn new(hash: u32, name: RunnerName) -> Self {
        Self {
            hash,
            name,
            client: None,
            references: 0,
            parked: 0,
            parked_since: Moment::default(),
            is_real: false,
            is_pinned: false,
            last_assignment: 0,
            last_setback: None,
            latest: [None; 3],
            last_job: None,
            searches: [0; 2],
        }
    }

    pub fn note(&mut self, end: PollEnd, has_searched: bool) {
        self.searches = self.searches_at(end.at);
        self.searches[0] = self.searches[0].saturating_add(has_searched.into());
        self.is_real |= has_searched && matches!(end.status, 201 | 204 | 409);
        let at = end.at;
        if self.latest[0].map(|newest| PollEnd { at, ..newest }) != Some(end) {
            self.latest.rotate_right(1);
        }
        self.latest[0] = Some(end);
    }

    /// The polls that reached GitLab in the last five to ten minutes.
    pub fn searches(&self, now: Moment) -> u32 {
        self.searches_at(now).into_iter().map(u32::from).sum()
    }

    fn searches_at(&self, now: Moment) -> [u16; 2] {
        let counted = self.latest[0].map_or(now, |newest| newest.at);
        match (now.seconds() / SPAN_SECONDS).saturating_sub(counted.seconds() / SPAN_SECONDS) {
            0 => self.searches,
            1 => [0, self.searches[0]],
            _ => [0, 0],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn end(seconds: u64, status: u16) -> PollEnd {
        PollEnd {
            at: (seconds * 1000).into(),
            status,
            outcome: Outcome::Forwarded,
            reason: None,
        }
    }

    #[test]
    fn repeats_do_not_push_out_what_came_before_and_old_searches_lapse() {
        let mut manager = Manager::new(0, RunnerName::new("", ""));
        for (at, status) in [(1, 500), (2, 204), (3, 204), (301, 204)] {
            manager.note(end(at, status), true);
        }
        let expected = [Some(end(301, 204)), Some(end(1, 500)), None];
        assert_eq!(manager.latest, expected);
        let searches = [599_000, 600_000, 900_000].map(|now: u64| manager.searches(now.into()));
        assert_eq!(searches, [4, 1, 0]);
    }

    #[test]
    fn a_manager_stays_small() {
        assert!(size_of::<Manager>() <= 116, "{}", size_of::<Manager>());
    }
}
