//! Simulated runners, which poll, retry and give up as gitlab-runner does.

mod counts;
mod runner;
mod wire;

pub use counts::Counts;
pub(crate) use wire::request as runner_request;
pub use wire::{JOB_ROUTER_POLL_PATH, POLL_PATH, poll_body};

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::Token;
use crate::gitlab::JobId;
use crate::net::Target;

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

/// What the runners saw. Every attempt counts, because a runner's retries hide errors.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub polls: Counts,
    /// State updates and traces of running jobs.
    pub job_calls: Counts,
    /// Polls that are waiting for an answer.
    pub open_polls: u64,
    /// Runners that have stopped polling after three 403s in a row.
    pub disabled_runners: u64,
}

/// A 201 that reached a runner whole.
#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    pub job: JobId,
    pub at: Instant,
}

/// Dropping the fleet stops every runner, which hangs up on its open poll.
pub struct Fleet {
    shared: Arc<Shared>,
    _runners: JoinSet<()>,
}

struct Shared {
    target: Target,
    options: Options,
    tally: Mutex<Tally>,
    receipts: Mutex<Vec<Receipt>>,
}

impl Fleet {
    /// Starts a runner for each token. Repeat a token to give one runner several managers.
    pub fn start(
        target: Target,
        tokens: impl IntoIterator<Item = Token>,
        options: Options,
    ) -> Self {
        let shared = Arc::new(Shared {
            target,
            options,
            tally: Mutex::default(),
            receipts: Mutex::default(),
        });
        let runners = tokens
            .into_iter()
            .map(|token| runner::run(shared.clone(), token))
            .collect();
        Self {
            shared,
            _runners: runners,
        }
    }

    pub fn tally(&self) -> Tally {
        self.shared.tally.lock().clone()
    }

    pub fn receipts(&self) -> Vec<Receipt> {
        self.shared.receipts.lock().clone()
    }
}
