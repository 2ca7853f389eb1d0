//! How the runners of a fleet are set up.

use std::num::NonZeroUsize;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Options {
    /// After a poll without a job, a runner waits for the next multiple of this.
    /// Runners start at random moments within the first one.
    pub check_interval: Duration,
    /// How long a job runs before the runner sends its trace and reports success.
    pub job_duration: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            check_interval: Duration::from_secs(3),
            job_duration: Duration::from_secs(1),
        }
    }
}

/// What sets one fleet apart from another. By default a runner always has a spare worker.
#[derive(Clone, Copy, Debug)]
pub struct Habits {
    /// The `[[runners]]` entries of each process, which takes that many of the tokens in a row.
    pub entries: NonZeroUsize,
    /// A process's workers, each of which polls or runs a job. With 1, gitlab-runner's default,
    /// a poll that was held for a check interval is followed by the next at once.
    pub concurrent: usize,
    /// The most polls that an entry keeps open. It adds one at each check.
    pub request_concurrency: usize,
    /// Closes a poll's connection at a random moment within this, unless it is answered first.
    pub hang_up_within: Option<Duration>,
    /// The share of polls to which that happens.
    pub hang_up_share: f64,
    /// Decides when each runner starts and hangs up.
    pub seed: u64,
}

impl Default for Habits {
    fn default() -> Self {
        Self {
            entries: NonZeroUsize::MIN,
            concurrent: usize::MAX,
            request_concurrency: 1,
            hang_up_within: None,
            hang_up_share: 1.0,
            seed: fastrand::u64(..),
        }
    }
}
