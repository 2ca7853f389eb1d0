//! Rails' answer to a poll, with its checks in Rails' order.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::GitLab;
use super::database::{Found, Offer};
use crate::Manager;
use crate::net::RequestId;

/// How many polls one token may send in a window, over all its managers.
#[derive(Clone, Copy, Debug)]
pub struct RateLimit {
    pub polls: u32,
    pub window: Duration,
}

impl RateLimit {
    pub const OFF: Self = Self {
        polls: u32::MAX,
        window: Duration::MAX,
    };
}

impl Default for RateLimit {
    /// GitLab's, since 18.5.
    fn default() -> Self {
        Self {
            polls: 2_000,
            window: Duration::from_secs(60),
        }
    }
}

pub(super) enum Answer {
    UnknownToken,
    RateLimited { retry_after: Duration },
    RedisIsDown,
    Conflict,
    NoJob { last_update: String },
    Job(Box<Offer>),
}

impl GitLab {
    pub(super) async fn poll(
        &self,
        manager: &Manager,
        last_update: Option<&str>,
        id: Option<RequestId>,
    ) -> Answer {
        let shared = &*self.0;
        let Some(runner) = shared.database.lock().runners.get(&manager.token) else {
            return Answer::UnknownToken;
        };
        let limit = *shared.rate_limit.lock();
        if shared.database.lock().count_poll(manager, limit.window) > limit.polls {
            shared.stats.lock().rate_limited += 1;
            return Answer::RateLimited {
                retry_after: limit.window,
            };
        }
        // Read before the search: a job queued in between then leaves the runner out of date.
        let read_at = Instant::now();
        let Ok(current) = shared.store.ensure(&manager.token).await else {
            shared.stats.lock().redis_errors += 1;
            return Answer::RedisIsDown;
        };
        shared.database.lock().contacts.heard_from(manager);
        if runner.is_paused || last_update == Some(&current) {
            return Answer::NoJob {
                last_update: current,
            };
        }

        shared.stats.lock().queue_queries += 1;
        let latency = *shared.query_latency.lock();
        // Rails commits an assignment partway through the request, and then builds the payload.
        let found = shared.database.lock().search(&runner, manager, latency / 2);
        if !latency.is_zero() {
            sleep(latency).await;
        }
        match found {
            Found::Job(offer) => {
                if let Some(job) = shared.database.lock().job_mut(offer.job.id) {
                    (job.poll, job.answered_at) = (id, Some(Instant::now()));
                }
                Answer::Job(offer)
            }
            Found::Conflict => {
                shared.stats.lock().conflicts += 1;
                let contacts = &mut shared.database.lock().contacts;
                contacts.on_no_job(manager, None, Some(Instant::now()));
                Answer::Conflict
            }
            Found::Nothing => {
                shared.database.lock().told(manager, &current, read_at);
                Answer::NoJob {
                    last_update: current,
                }
            }
        }
    }
}
