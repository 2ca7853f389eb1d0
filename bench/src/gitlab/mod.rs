//! A simulated GitLab: the runner API, its Redis keys and a record of every job.
//!
//! One [`GitLab`] is the application and its database. Each [`Endpoint`] is one Puma in front of
//! it. Beside the runner API, an endpoint serves the readiness probe and these routes:
//!
//! | Route | Does |
//! |---|---|
//! | `POST /-/sim/jobs?tag=N` | queues a job; the body, if any, is its shell script |
//! | `GET /-/sim/jobs` | lists every job and its state |
//! | `GET /-/sim/jobs/ID/trace` | shows a job's log |
//! | `GET /-/sim/stats` | shows [`Stats`] |

mod api;
pub mod command;
mod endpoint;
mod jobs;
mod redis_keys;
mod store;

pub use endpoint::Endpoint;
pub use jobs::{Job, JobId, JobState, JobSummary, Tag};
pub use store::Store;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::Token;
use crate::net::Address;
use jobs::Database;

const DEFAULT_SCRIPT: &str = "echo Hello from the simulated GitLab";
const TICK_RETRY: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The relative URL root, such as `/gitlab`, or empty.
    pub root: String,
    /// How long a poll that searches the job queue takes.
    ///
    /// The job is assigned first, so this is also the time during which a 201 can be lost.
    pub query_latency: Duration,
}

/// What has reached GitLab, over all its endpoints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stats {
    pub connections: u64,
    /// Requests on the two poll routes.
    pub polls: u64,
    /// The polls whose `last_update` was out of date, so that the queue had to be searched.
    pub queue_queries: u64,
    pub polls_in_flight: u64,
    pub peak_polls_in_flight: u64,
    /// Requests on every other route, probes aside.
    pub other_requests: u64,
}

/// What GitLab tells a polling runner.
enum Answer {
    UnknownToken,
    NoJob { last_update: String },
    Job(Job),
}

#[derive(Clone)]
pub struct GitLab(Arc<Shared>);

struct Shared {
    options: Options,
    store: Store,
    database: Mutex<Database>,
    stats: Mutex<Stats>,
}

impl GitLab {
    pub fn new(store: Store, options: Options) -> Self {
        Self(Arc::new(Shared {
            options,
            store,
            database: Mutex::default(),
            stats: Mutex::default(),
        }))
    }

    /// Serves on `address` until the endpoint is drained or dropped.
    pub fn listen(&self, address: &Address) -> Result<Endpoint> {
        Endpoint::start(self.clone(), address)
    }

    /// Lets these runners take the jobs that have `tag`. Any other token gets 403.
    pub fn register(&self, tokens: impl IntoIterator<Item = Token>, tag: Tag) {
        let mut database = self.0.database.lock();
        tokens
            .into_iter()
            .for_each(|token| database.register(token, tag));
    }

    /// Queues a job and ticks every runner that has `tag`.
    pub async fn queue_job(&self, tag: Tag) -> JobId {
        self.queue_script(tag, DEFAULT_SCRIPT).await
    }

    /// Like [`Self::queue_job`], with the shell script for a real runner to run.
    pub async fn queue_script(&self, tag: Tag, script: &str) -> JobId {
        let id = self.0.database.lock().queue(tag, script);
        let tokens = self.0.database.lock().runners(tag);
        if self.tick(&tokens).await.is_err() {
            // GitLab ticks from a Sidekiq job, which is retried until Redis is back.
            let gitlab = Arc::downgrade(&self.0);
            tokio::spawn(async move {
                while let Some(gitlab) = gitlab.upgrade()
                    && gitlab.store.tick(&tokens).await.is_err()
                {
                    sleep(TICK_RETRY).await;
                }
            });
        }
        id
    }

    /// Gives each runner's key a new value and publishes it, without queueing anything.
    pub async fn tick(&self, tokens: &[Token]) -> Result<()> {
        self.0.store.tick(tokens).await
    }

    /// The `last_update` with which this runner's next poll would park. Creates the key if need be.
    pub async fn last_update(&self, token: &Token) -> String {
        self.0.store.ensure(token).await
    }

    pub fn job(&self, id: JobId) -> Option<Job> {
        self.0.database.lock().job(id).cloned()
    }

    pub fn jobs(&self) -> Vec<Job> {
        self.0.database.lock().jobs().to_vec()
    }

    pub fn stats(&self) -> Stats {
        *self.0.stats.lock()
    }

    /// Starts the peak of polls in flight afresh.
    pub fn forget_peak(&self) {
        let mut stats = self.0.stats.lock();
        stats.peak_polls_in_flight = stats.polls_in_flight;
    }

    async fn poll(&self, token: &Token, last_update: Option<&str>) -> Answer {
        let Some(tag) = self.0.database.lock().tag_of(token) else {
            return Answer::UnknownToken;
        };
        // Read before the search: a job queued in between then leaves the runner out of date.
        let current = self.0.store.ensure(token).await;
        if last_update == Some(&current) {
            return Answer::NoJob {
                last_update: current,
            };
        }
        self.0.stats.lock().queue_queries += 1;
        let job = self.0.database.lock().assign(tag);
        if !self.0.options.query_latency.is_zero() {
            sleep(self.0.options.query_latency).await;
        }
        job.map_or(
            Answer::NoJob {
                last_update: current,
            },
            Answer::Job,
        )
    }
}
