//! What is kept about one manager, which is one process that polls with a runner's token.
//!
//! Every parked poll has one of these, so each field is as small as it can be.

use std::{
    net::IpAddr,
    num::{NonZeroU8, NonZeroU32, NonZeroU64},
    time::{Duration, SystemTime},
};

use super::name::RunnerName;
use crate::telemetry::outcome::{JobState, Outcome, Reason};

/// Searches are counted over this span and the one before it.
const SPAN_SECONDS: u32 = 300;

/// Seconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Second(pub u32);

impl From<SystemTime> for Second {
    fn from(time: SystemTime) -> Self {
        let elapsed = time.duration_since(SystemTime::UNIX_EPOCH);
        Self(elapsed.unwrap_or_default().as_secs() as u32)
    }
}

impl Second {
    pub fn time(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(self.0.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PollEnd {
    pub at: Second,
    pub status: u16,
    pub outcome: Outcome,
    pub reason: Option<Reason>,
}

#[derive(Clone, Copy)]
#[repr(Rust, packed)]
pub struct JobNote {
    pub id: NonZeroU64,
    pub at: Second,
    pub state: JobState,
}

#[derive(Clone)]
pub struct Manager {
    /// Of the whole token, so that a made-up one cannot pass for a real one that starts alike.
    pub hash: u32,
    pub name: RunnerName,
    pub client: Option<IpAddr>,
    /// The polls that refer to this entry, which stays while there are any.
    pub references: u32,
    pub parked: u32,
    pub parked_since: Second,
    /// Redis or GitLab has recognised the token.
    pub is_real: bool,
    /// One of its jobs can be suspended, so GitLab may have jobs that no other manager is offered.
    pub is_pinned: bool,
    /// The number of the rule that holds its parked poll back.
    pub rule: Option<NonZeroU8>,
    pub last_assignment: u32,
    /// In seconds of the directory's life.
    pub last_conflict: Option<NonZeroU32>,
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
            parked_since: Second(0),
            is_real: false,
            is_pinned: false,
            rule: None,
            last_assignment: 0,
            last_conflict: None,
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
    pub fn searches(&self, now: Second) -> u64 {
        self.searches_at(now).into_iter().map(u64::from).sum()
    }

    fn searches_at(&self, now: Second) -> [u16; 2] {
        let counted = self.latest[0].map_or(now, |newest| newest.at);
        match (now.0 / SPAN_SECONDS).saturating_sub(counted.0 / SPAN_SECONDS) {
            0 => self.searches,
            1 => [0, self.searches[0]],
            _ => [0, 0],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn end(at: u32, status: u16) -> PollEnd {
        PollEnd {
            at: Second(at),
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
        let searches = [599, 600, 900].map(|now| manager.searches(Second(now)));
        assert_eq!(searches, [4, 1, 0]);
    }

    #[test]
    fn a_manager_stays_small() {
        assert!(size_of::<Manager>() <= 108, "{}", size_of::<Manager>());
    }
}
