//! A simulated GitLab: the runner API, the list of runners, its Redis keys and a record of every job.
//!
//! One [`GitLab`] is the application and its database. Each [`Endpoint`] is one Puma in front of
//! it. Beside the runner API, an endpoint serves the readiness probe and these routes:
//!
//! | Route | Does |
//! |---|---|
//! | `POST /-/sim/jobs?tag=N` | queues a job; the body, if any, is its shell script |
//! | `GET /-/sim/jobs` | lists every job and its state |
//! | `GET /-/sim/jobs/ID/trace` | shows a job's log |
//! | `GET /-/sim/page/MS` | keeps a thread busy for MS milliseconds, as a web request does |
//! | `GET /-/sim/searches/MS` | shows [`Searches`], for the managers heard from within MS milliseconds |
//! | `GET /-/sim/stats` | shows [`Stats`] |

mod api;
pub mod command;
mod contacts;
mod database;
mod endpoint;
mod graphql;
mod jobs;
mod listener;
mod matching;
mod poll;
mod redis_keys;
mod runners;
mod sidekiq;
mod store;
mod visits;

pub use contacts::Spells;
pub use endpoint::{Endpoint, PumaOptions};
pub use graphql::{API_TOKEN, ApiTokenFile};
pub use jobs::{Job, JobId, JobState, JobSummary};
pub use matching::{Demand, Group, Project, Registration, Scope, Tag};
pub use poll::RateLimit;
pub use store::Store;
pub use visits::Visit;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use crate::net::{Address, RequestId};
use crate::token::random_hex;
use crate::{Manager, SystemId, Token};
use database::Database;
use visits::Visits;

/// Every answer names the simulation that gave it, so that a client can tell where a route leads.
pub const INSTANCE_HEADER: &str = "x-simulated-gitlab";

const DEFAULT_SCRIPT: &str = "echo Hello from the simulated GitLab";

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The relative URL root, such as `/gitlab`, or empty.
    pub root: String,
    /// How long a poll that searches the job queue takes.
    ///
    /// The job is assigned first, so this is also the time during which a 201 can be lost. For
    /// the first half of it, another search that finds nothing else gets 409.
    pub query_latency: Duration,
    /// How far the database's replica is behind.
    ///
    /// For this long, a search does not see a new job and still sees one that was taken. One that
    /// finds nothing this soon after its runner's tick gets 409.
    pub replica_lag: Duration,
    /// How long an update takes that makes GitLab retry the job, which it does within the request.
    pub retry_latency: Duration,
    /// How long a background worker takes over each of a job's ticks, which it makes in a random
    /// order. With zero they are all made at once, as the job is queued.
    pub tick_time: Duration,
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
    /// Searches that got 409: they lost a race, gave up, or read a replica that was behind.
    pub conflicts: u64,
    /// Polls past their token's limit, which got 429.
    pub rate_limited: u64,
    /// Polls that got 500 because Redis was away.
    pub redis_errors: u64,
    /// Connections whose client gave up while they waited for a thread.
    pub skipped: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Searches {
    pub made: u64,
    /// One for each manager that is stale, and so has yet to search.
    pub put_off: u64,
}

#[derive(Clone)]
pub struct GitLab(Arc<Shared>);

struct Shared {
    instance: u64,
    root: String,
    query_latency: Mutex<Duration>,
    retry_latency: Duration,
    tick_time: Duration,
    sidekiq: Arc<Semaphore>,
    store: Store,
    database: Mutex<Database>,
    rate_limit: Mutex<RateLimit>,
    stats: Mutex<Stats>,
    visits: Visits,
}

impl GitLab {
    pub fn new(store: Store, options: Options) -> Self {
        let mut database = Database::default();
        database.replica_lag = options.replica_lag;
        Self(Arc::new(Shared {
            instance: fastrand::u64(..),
            root: options.root,
            query_latency: Mutex::new(options.query_latency),
            retry_latency: options.retry_latency,
            tick_time: options.tick_time,
            sidekiq: Semaphore::new(sidekiq::WORKERS).into(),
            store,
            database: Mutex::new(database),
            rate_limit: Mutex::default(),
            stats: Mutex::default(),
            visits: Visits::default(),
        }))
    }

    /// Serves on `address` with 16 threads, until the endpoint is drained or dropped.
    pub fn listen(&self, address: &Address) -> Result<Endpoint> {
        self.listen_with(address, PumaOptions::default())
    }

    pub fn listen_with(&self, address: &Address, puma: PumaOptions) -> Result<Endpoint> {
        Endpoint::start(self.clone(), address, puma)
    }

    pub fn set_query_latency(&self, latency: Duration) {
        *self.0.query_latency.lock() = latency;
    }

    pub fn set_rate_limit(&self, limit: RateLimit) {
        *self.0.rate_limit.lock() = limit;
    }

    /// Moves to the Redis at `url`, as Rails does when Sentinel names a new primary.
    pub async fn follow_redis(&self, url: &str) -> Result<()> {
        self.0.store.follow(url).await
    }

    /// Makes these runners known. Any other token gets 403.
    pub fn register(
        &self,
        tokens: impl IntoIterator<Item = Token>,
        settings: impl Into<Registration>,
    ) {
        let (mut database, settings) = (self.0.database.lock(), Arc::new(settings.into()));
        for token in tokens {
            database.runners.set(token, settings.clone());
        }
    }

    /// Changes a runner's settings, and ticks that runner alone.
    pub async fn edit(&self, token: &Token, change: impl FnOnce(&mut Registration)) -> Result<()> {
        let settings = self.0.database.lock().runners.get(token);
        let mut settings = Arc::unwrap_or_clone(settings.context("no such runner")?);
        change(&mut settings);
        self.register([token.clone()], settings);
        self.tick(std::slice::from_ref(token)).await
    }

    /// Queues a job and ticks every runner that could take it.
    pub async fn queue_job(&self, demand: impl Into<Demand>) -> JobId {
        self.queue_script(demand, DEFAULT_SCRIPT).await
    }

    /// Like [`Self::queue_job`], with the shell script for a real runner to run.
    pub async fn queue_script(&self, demand: impl Into<Demand>, script: &str) -> JobId {
        self.queue(demand.into(), script, |_| {}).await
    }

    /// Queues a job that only one manager is offered. Every runner that has `tag` is ticked.
    pub async fn queue_pinned(&self, tag: Tag, manager: &SystemId) -> JobId {
        let pin = |job: &mut Job| job.pinned_to = Some(manager.clone());
        self.queue(tag.into(), DEFAULT_SCRIPT, pin).await
    }

    /// Queues a job whose pipeline says `retry: LIMIT`.
    pub async fn queue_with_retry_limit(&self, tag: Tag, limit: u8) -> JobId {
        self.queue(tag.into(), DEFAULT_SCRIPT, |job| job.retry_limit = limit)
            .await
    }

    /// Retries a failed job whatever its limit, as a person can.
    pub async fn retry(&self, id: JobId) -> Option<JobId> {
        let (id, demand) =
            (self.0.database.lock().retry(id)).map(|job| (job.id, job.demand.clone()))?;
        self.announce(&demand).await;
        Some(id)
    }

    async fn queue(&self, demand: Demand, script: &str, adjust: impl FnOnce(&mut Job)) -> JobId {
        let id = {
            let mut database = self.0.database.lock();
            let job = database.queue(demand.clone(), script);
            adjust(job);
            job.id
        };
        self.announce(&demand).await;
        id
    }

    /// Gives each runner's key a new value and publishes it, without queueing anything.
    pub async fn tick(&self, tokens: &[Token]) -> Result<()> {
        self.0.database.lock().note_tick(tokens);
        self.0.store.tick(tokens).await
    }

    /// The `last_update` with which this runner's next poll would park. Creates the key if need be.
    ///
    /// While Redis is away there is none, and this gives a value that matches nothing.
    pub async fn last_update(&self, token: &Token) -> String {
        let value = self.0.store.ensure(token).await;
        value.unwrap_or_else(|_| random_hex())
    }

    /// When a poll of this manager last reached Rails, which is what keeps it online.
    pub fn last_contact(&self, manager: &Manager) -> Option<Instant> {
        self.0.database.lock().contacts.last_contact(manager)
    }

    /// For each manager that has polled, its token and the value that its last empty search gave it.
    pub fn last_updates_told(&self) -> Vec<(Token, Option<String>)> {
        self.0.database.lock().contacts.last_updates_told()
    }

    /// Of the spells that are open, it has those of the managers heard from within `silence`.
    pub fn spells(&self, silence: Duration) -> Spells {
        self.0.database.lock().contacts.spells(silence)
    }

    pub fn searches(&self, silence: Duration) -> Searches {
        Searches {
            made: self.stats().queue_queries,
            put_off: self.spells(silence).open.len() as u64,
        }
    }

    /// The traced requests that reached a Puma.
    pub fn visits(&self) -> HashMap<RequestId, Visit> {
        self.0.visits.all()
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
}
