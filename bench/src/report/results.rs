//! What one case measured. These types are the saved format.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Mark;
use crate::fleet::Counts;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Case {
    pub id: String,
    pub title: String,
    pub description: String,
    /// The mean time to replace every pod once.
    pub rollout: Option<Seconds>,
    pub replacements: Vec<Replacement>,
    pub observed: Observed,
    /// Earliest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marks: Vec<Mark>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub searches: Option<Searches>,
}

impl Case {
    /// The pods that the harness replaced, or saw go.
    pub fn restarts(&self) -> usize {
        self.replacements.len() + self.marks.iter().filter(|it| it.is_restart()).count()
    }

    /// With those that were put off.
    pub fn searches_for_each_job(&self) -> Option<f64> {
        let (searches, jobs) = (self.searches.as_ref()?, self.observed.jobs.queued);
        (jobs > 0).then(|| (searches.made as f64 + searches.put_off as f64) / jobs as f64)
    }

    /// From SIGTERM to the end of the process.
    pub fn exits(&self) -> Option<Percentiles> {
        Percentiles::of(
            self.replacements
                .iter()
                .map(|pod| pod.exited_after)
                .collect(),
        )
    }
}

/// Rails' searches of its job queue, apart from the one with which each manager starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Searches {
    pub made: u64,
    /// One for each manager that had yet to search when the run ended.
    pub put_off: u64,
    /// How many had been made by each time.
    pub timeline: Vec<(Seconds, u64)>,
}

/// The end of one pod.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replacement {
    /// When SIGTERM was due, on the timeline.
    pub at: Seconds,
    /// The polls that it held then.
    pub parked: Option<u64>,
    /// From then until it held none. Absent if it ended still holding some.
    pub released_after: Option<Seconds>,
    pub exited_after: Seconds,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// It exited with status 0.
    Clean,
    /// It exited with another status, or died of SIGTERM.
    Unclean,
    /// The grace period ran out.
    Killed,
}

/// What the clients saw.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observed {
    pub polls: Counts,
    /// Job updates, traces, API calls and uploads.
    pub other_requests: Counts,
    pub jobs: Ledger,
    pub timeline: Vec<Sample>,
}

impl Observed {
    pub fn requests(&self) -> Counts {
        self.polls.clone() + &self.other_requests
    }

    /// Everything that should not have happened, each as a short phrase.
    pub fn faults(&self) -> Vec<String> {
        let Ledger {
            queued,
            assigned,
            lost,
            duplicated,
            ..
        } = self.jobs;
        [
            (self.requests().failed(), "failed request"),
            (lost, "lost job"),
            (duplicated, "duplicated job"),
            (queued.saturating_sub(assigned), "unassigned job"),
        ]
        .into_iter()
        .filter(|&(count, _)| count > 0)
        .map(|(count, what)| format!("{count} {what}{}", if count == 1 { "" } else { "s" }))
        .collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub queued: u64,
    /// Marked as running by GitLab.
    pub assigned: u64,
    /// Whose 201 reached a runner.
    pub received: u64,
    /// Whose success reached GitLab.
    pub finished: u64,
    /// Stuck: assigned, but never received.
    pub lost: u64,
    /// Run twice: received more than once, in any of their attempts.
    pub duplicated: u64,
    /// Handed back to GitLab, and received in a later attempt.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub recovered: u64,
    /// From queueing to receipt.
    pub pick_up: Option<Percentiles>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub at: Seconds,
    /// Polls awaiting an answer, as the runners count them.
    pub open_polls: u64,
    /// Polls parked, as the pods count them.
    pub parked: Option<u64>,
    /// The requests that ended since the previous sample.
    pub requests: Counts,
}

impl Sample {
    pub fn waiting_polls(&self) -> u64 {
        self.parked.unwrap_or(self.open_polls)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Percentiles {
    pub p50: Seconds,
    pub p90: Seconds,
    pub p99: Seconds,
    pub max: Seconds,
}

impl Percentiles {
    /// By nearest rank, so each is a value that was measured.
    pub fn of<T: Into<Seconds>>(values: Vec<T>) -> Option<Self> {
        let mut values: Vec<Seconds> = values.into_iter().map(Into::into).collect();
        values.sort_by(|a, b| a.0.total_cmp(&b.0));
        let at = |percent: usize| {
            values
                .get((values.len() * percent).div_ceil(100).checked_sub(1)?)
                .copied()
        };
        Some(Self {
            p50: at(50)?,
            p90: at(90)?,
            p99: at(99)?,
            max: at(100)?,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Seconds(pub f64);

impl From<Duration> for Seconds {
    fn from(duration: Duration) -> Self {
        Self(duration.as_micros() as f64 / 1e6)
    }
}

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            seconds @ ..1.0 => write!(f, "{:.0} ms", seconds * 1e3),
            seconds => write!(f, "{seconds:.1} s"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let Percentiles { p50, p90, p99, max } =
            Percentiles::of((1..=10).rev().map(Duration::from_secs).collect()).unwrap();
        assert_eq!([p50.0, p90.0, p99.0, max.0], [5.0, 9.0, 10.0, 10.0]);
        assert_eq!(Percentiles::of(Vec::<Duration>::new()), None);
    }
}
