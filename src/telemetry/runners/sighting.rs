//! What is known of one manager, on one pod or on all, and what state it is therefore in.

use std::{cmp::Reverse, net::IpAddr, num::NonZeroU8, time::Duration};

use serde::{Deserialize, Serialize};

use super::{
    manager::{JobNote, Manager, PollEnd},
    moment::Moment,
    name::RunnerName,
};
use crate::telemetry::{
    label::labels,
    outcome::{JobState, Outcome},
};

/// A runner that has a free worker asks again within its check interval, which is 3 s by default.
const BETWEEN_POLLS: Duration = Duration::from_secs(10);
/// GitLab's default timeout for a job.
const LONGEST_JOB: Duration = Duration::from_hours(1);

labels! {
    /// Those that are connected come first.
    #[derive(PartialOrd, Ord)]
    pub enum State {
        /// Connected, and a rule lets it have no job.
        Held = "held",
        /// Its poll is parked or with GitLab, or it is about to send the next.
        Idle = "idle",
        /// It took a job and has not asked since, as one does that has no free worker.
        Busy = "busy",
        /// GitLab answered its last poll with 403.
        Refused = "refused",
        /// It hung up on its last poll.
        Left = "left",
        /// It got no job, and has not asked again.
        Silent = "silent",
        /// Nothing has come from it for an hour.
        Gone = "gone",
    }
}

impl State {
    pub fn is_connected(self) -> bool {
        self <= Self::Idle
    }
}

/// The first rule that matches a manager.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Ruling {
    pub number: NonZeroU8,
    pub holds: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Sighting {
    pub name: RunnerName,
    pub client: Option<IpAddr>,
    pub has_open_poll: bool,
    pub parked: u32,
    pub parked_since: Option<Moment>,
    pub ruling: Option<Ruling>,
    pub searches: u32,
    /// Newest first.
    pub latest: [Option<PollEnd>; 3],
    pub last_job: Option<JobNote>,
}

impl Sighting {
    pub(super) fn new(manager: &Manager, ruling: Option<Ruling>, now: Moment) -> Self {
        Self {
            name: manager.name,
            client: manager.client,
            has_open_poll: manager.references > 0,
            parked: manager.parked,
            parked_since: (manager.parked > 0).then_some(manager.parked_since),
            ruling,
            searches: manager.searches(now),
            latest: manager.latest,
            last_job: manager.last_job,
        }
    }

    /// Counts its times from 1970, given when its pod started.
    pub fn dated(mut self, started: Moment) -> Self {
        self.parked_since = self.parked_since.map(|since| started + since);
        self.last_job = self.last_job.map(|job| job.dated(started));
        for end in self.latest.iter_mut().flatten() {
            end.at = started + end.at;
        }
        self
    }

    /// Greater for the one that was heard from last.
    pub fn recency(&self) -> (bool, Option<Moment>) {
        (self.has_open_poll, self.latest[0].map(|end| end.at))
    }

    /// Takes in what another pod knows of the same manager.
    pub(super) fn absorb(&mut self, other: Self) {
        if other.recency() > self.recency() {
            (self.client, self.ruling) = (other.client, other.ruling);
        }
        self.has_open_poll |= other.has_open_poll;
        self.parked = self.parked.saturating_add(other.parked);
        self.parked_since = self.parked_since.max(other.parked_since);
        self.searches = self.searches.saturating_add(other.searches);
        let jobs = [self.last_job, other.last_job].into_iter().flatten();
        self.last_job = jobs.max_by_key(|job| job.at);
        let mut ends: Vec<PollEnd> = self
            .latest
            .into_iter()
            .chain(other.latest)
            .flatten()
            .collect();
        // Within one millisecond, a recall comes before whatever it led to.
        ends.sort_by_key(|end| (Reverse(end.at), end.outcome == Outcome::Recalled));
        self.latest = std::array::from_fn(|index| ends.get(index).copied());
    }

    pub fn state(&self, now: Moment) -> State {
        let connected = match self.ruling {
            Some(Ruling { holds: true, .. }) => State::Held,
            _ => State::Idle,
        };
        let Some(end) = self.latest[0].filter(|_| self.parked == 0) else {
            return connected;
        };
        let is_lost = |job: JobNote| !matches!(job.state, JobState::Sending | JobState::Delivered);
        match (end.status, now.since(end.at)) {
            _ if self.has_open_poll => connected,
            (_, quiet) if quiet > LONGEST_JOB => State::Gone,
            (403, _) => State::Refused,
            (201, _) if self.last_job.is_some_and(is_lost) => State::Left,
            (201, _) => State::Busy,
            _ if end.outcome == Outcome::RunnerLeft => State::Left,
            (_, quiet) if quiet <= BETWEEN_POLLS => connected,
            _ => State::Silent,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ended(millis: u64, status: u16, outcome: Outcome) -> Sighting {
        let mut manager = Manager::new(0, RunnerName::default());
        let end = PollEnd {
            at: millis.into(),
            status,
            outcome,
            reason: None,
        };
        manager.note(end, false);
        Sighting::new(&manager, None, millis.into())
    }

    #[test]
    fn the_last_answer_and_the_time_since_tell_the_state() {
        use {Outcome::*, State::*};
        for (status, outcome, states) in [
            (204, Expired, [Idle, Silent, Gone]),
            (500, Forwarded, [Idle, Silent, Gone]),
            (201, Forwarded, [Busy, Busy, Gone]),
            (403, Forwarded, [State::Refused, State::Refused, Gone]),
            (499, RunnerLeft, [Left, Left, Gone]),
        ] {
            let sighting = ended(0, status, outcome);
            let state = |seconds: u64| sighting.state((seconds * 1000).into());
            assert_eq!([4, 600, 3700].map(state), states, "{status}");
        }
    }

    #[test]
    fn pods_are_merged_in_the_order_of_events_whichever_answers_first() {
        // The second pod started later, so its own count of time is the lower.
        let recall = ended(9000, 307, Outcome::Recalled).dated(1000.into());
        let job = ended(2, 201, Outcome::Forwarded).dated(10_000.into());
        for (mut one, other) in [(recall.clone(), job.clone()), (job, recall)] {
            one.absorb(other);
            let statuses = one.latest.map(|end| end.map(|end| end.status));
            assert_eq!(statuses, [Some(201), Some(307), None]);
            assert_eq!(one.state(60_000.into()), State::Busy);

            let mut parked = ended(0, 204, Outcome::Expired);
            (parked.has_open_poll, parked.parked) = (true, 1);
            one.absorb(parked);
            assert_eq!(one.state(60_000.into()), State::Idle);
        }
    }
}
