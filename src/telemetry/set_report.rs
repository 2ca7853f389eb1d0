//! What one pod knows of a runner set's capacity and queue.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The name under which the sets that have no label of their own are summed.
pub const OTHER_SETS: &str = "all others";
/// The upper bounds of the histogram of waits, in seconds. GitLab gives whole ones.
pub const WAIT_BOUNDS: [u32; 9] = [1, 3, 5, 10, 30, 60, 300, 900, 3600];

/// To combine pods, add up the managers, the jobs and the waits. Each pod's backlog is an upper
/// estimate of the same queue, so take the least of those that have one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SetReport {
    /// As listed, or else the short token, or [`OTHER_SETS`].
    pub name: String,
    /// `None` unless GitLab has listed one of its runners that polled.
    pub tags: Option<Vec<String>>,
    /// Those with a parked poll that no rule matches. One that is between two polls, for up to
    /// 3 s, is not among them.
    pub idle_managers: u32,
    /// Those with a parked poll that a rule matches.
    pub ruled_managers: u32,
    /// `None` if this pod cannot tell.
    pub backlog: Option<Backlog>,
    pub jobs: u64,
    pub seconds_since_job: Option<u64>,
    pub waits: Waits,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backlog {
    pub jobs: u32,
    /// For how long it has been above zero. A few seconds are usual even with managers to spare.
    pub seconds: u64,
}

/// How long a set's jobs were queued.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waits {
    /// How many were within each of [`WAIT_BOUNDS`].
    pub within: [u64; WAIT_BOUNDS.len()],
    pub count: u64,
    pub total_seconds: f64,
    pub last_seconds: Option<f64>,
}

impl Waits {
    pub fn add(&mut self, wait: Duration) {
        let seconds = wait.as_secs_f64();
        for (within, bound) in self.within.iter_mut().zip(WAIT_BOUNDS) {
            *within += u64::from(seconds <= bound.into());
        }
        self.count += 1;
        self.total_seconds += seconds;
        self.last_seconds = Some(seconds);
    }
}
