//! What GitLab has lately answered to polls.

use std::{iter::Sum, ops::Add};

use serde::{Deserialize, Serialize};

use super::{
    manager::PollEnd,
    moment::{Moment, Time},
};
use crate::telemetry::outcome::Outcome;

const STEP_SECONDS: u32 = 5;
const STEPS_IN_A_MINUTE: u32 = 60 / STEP_SECONDS;
const STEPS: u32 = 5 * STEPS_IN_A_MINUTE;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Answers {
    /// Polls that were written to GitLab, or that no endpoint took.
    pub searches: u64,
    pub jobs: u64,
    /// With a 5xx, with no answer, or with one that shows the route to be missing.
    pub failed: u64,
    /// With 429.
    pub throttled: u64,
    /// With 403.
    pub refused: u64,
}

impl Add for Answers {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            searches: self.searches + other.searches,
            jobs: self.jobs + other.jobs,
            failed: self.failed + other.failed,
            throttled: self.throttled + other.throttled,
            refused: self.refused + other.refused,
        }
    }
}

impl Sum for Answers {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct RailsStatus {
    pub last_minute: Answers,
    pub last_five_minutes: Answers,
    /// The failures that no success has followed, if the last was within a minute.
    pub failing: Option<Failing>,
    pub last_success: Option<Time>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Failing {
    pub since: Time,
    pub last: Time,
    pub searches: u64,
    /// What the runner was last told.
    pub status: u16,
}

/// Its times count from the pod's start.
pub struct AnswerHistory {
    /// Each with the number of the step that it counts.
    steps: [(u32, Answers); STEPS as usize],
    failing: Option<Failing>,
    last_success: Option<Moment>,
}

impl Default for AnswerHistory {
    fn default() -> Self {
        Self {
            steps: [Default::default(); STEPS as usize],
            failing: None,
            last_success: None,
        }
    }
}

impl AnswerHistory {
    pub fn on_end(&mut self, end: PollEnd, has_searched: bool) {
        if !has_searched && end.outcome != Outcome::UpstreamError {
            return;
        }
        let has_failed = matches!(end.status, 300..=399 | 404 | 405 | 500..);
        let answers = self.step_at(end.at);
        answers.searches += 1;
        answers.failed += u64::from(has_failed);
        answers.throttled += u64::from(end.status == 429);
        answers.refused += u64::from(end.status == 403);
        if has_failed {
            self.failing = Some(Failing {
                since: self.failing.map_or(Time(end.at), |run| run.since),
                last: Time(end.at),
                searches: self.failing.map_or(0, |run| run.searches) + 1,
                status: end.status,
            });
        } else if matches!(end.outcome, Outcome::Forwarded | Outcome::Paced)
            && matches!(end.status, 201 | 204 | 409)
        {
            (self.failing, self.last_success) = (None, Some(end.at));
        }
    }

    /// Apart from the poll's end, since its runner may have left.
    pub fn on_job(&mut self, at: Moment) {
        self.step_at(at).jobs += 1;
    }

    fn step_at(&mut self, at: Moment) -> &mut Answers {
        let number = at.seconds() / STEP_SECONDS;
        let step = &mut self.steps[(number % STEPS) as usize];
        if step.0 != number {
            *step = (number, Answers::default());
        }
        &mut step.1
    }

    pub fn report(&self, started: Moment, now: Moment) -> RailsStatus {
        let last = |steps: u32| -> Answers {
            let is_recent = |(number, _): &&(u32, _)| now.seconds() / STEP_SECONDS < number + steps;
            self.steps.iter().filter(is_recent).map(|step| step.1).sum()
        };
        let last_minute = last(STEPS_IN_A_MINUTE);
        let failing = self.failing.filter(|_| last_minute.failed > 0);
        RailsStatus {
            last_minute,
            last_five_minutes: last(STEPS),
            failing: failing.map(|run| Failing {
                since: Time(started + run.since.0),
                last: Time(started + run.last.0),
                ..run
            }),
            last_success: self.last_success.map(|at| Time(started + at)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failures_lapse_and_only_a_search_that_works_ends_their_run() {
        let history = &mut AnswerHistory::default();
        let at = |seconds: u64| Moment::from(seconds * 1000);
        let end = |history: &mut AnswerHistory, seconds, status, outcome, has_searched| {
            let (at, reason) = (at(seconds), None);
            history.on_end(
                PollEnd {
                    at,
                    status,
                    outcome,
                    reason,
                },
                has_searched,
            );
        };
        end(history, 1, 204, Outcome::Forwarded, true);
        end(history, 100, 500, Outcome::Forwarded, true);
        end(history, 101, 204, Outcome::Paced, false);
        end(history, 102, 403, Outcome::Forwarded, true);
        end(history, 103, 503, Outcome::UpstreamError, false);

        let status = history.report(at(1000), at(104));
        assert_eq!(
            (status.last_minute.searches, status.last_minute.failed),
            (3, 2)
        );
        assert_eq!(status.last_five_minutes.searches, 4);
        let run = status.failing.unwrap();
        assert_eq!(
            (run.since, run.searches, run.status),
            (Time(at(1100)), 2, 503)
        );
        assert!(history.report(at(0), at(170)).failing.is_none());

        end(history, 400, 204, Outcome::Forwarded, true);
        let status = history.report(at(0), at(400));
        assert_eq!(
            (
                status.last_five_minutes.searches,
                status.last_five_minutes.failed
            ),
            (1, 0)
        );
    }
}
