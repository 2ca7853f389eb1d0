//! The one rig that every command measures on, all of it on loopback:
//!
//! ```text
//! runners -> front -> pods -> Pumas -> simulated Rails
//!                      +------- redis-server -------+
//! ```

mod backend;
mod census;
mod pods;
mod proxy;
mod rollout;
mod speed;
mod wiring;

pub use backend::{Backend, Layout};
pub use pods::{Front, Pods};
pub use proxy::{Mode, Proxy};
pub use rollout::{Terminating, Termination};
pub use speed::Speed;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::sleep;

use crate::fleet::{self, Fleet, Habits};
use crate::gitlab::{GitLab, Job, JobId, RateLimit, Registration, Tag};
use crate::{Token, runner_tokens, wait};

#[derive(Clone, Debug)]
pub struct Plan {
    pub proxy: Proxy,
    pub pods: usize,
    /// How many more pods there may be at once, or before a port is used again.
    pub spare_pods: usize,
    pub front: Front,
    pub layout: Layout,
    pub speed: Speed,
    pub rate_limit: RateLimit,
}

impl Plan {
    /// One pod before one Puma.
    pub fn of(proxy: Proxy, speed: Speed) -> Self {
        let limit = RateLimit::default();
        Self {
            proxy,
            pods: 1,
            spare_pods: 0,
            front: Front::Simplest,
            layout: Layout::default(),
            speed,
            rate_limit: RateLimit {
                window: speed.scale(limit.window),
                ..limit
            },
        }
    }

    pub async fn start(self) -> Result<Rig> {
        self.start_with(&[]).await
    }

    /// Registers the first runners with these settings, before any pod can list them.
    pub async fn start_with(self, runners: &[Registration]) -> Result<Rig> {
        let backend = Backend::start(self.layout).await?;
        for (token, settings) in runner_tokens(runners.len()).zip(runners) {
            backend.gitlab.register([token], settings.clone());
        }
        backend.gitlab.set_rate_limit(self.rate_limit);
        let pods = Pods::start(
            &backend.wiring,
            &self.proxy,
            self.front,
            self.pods,
            self.spare_pods,
        );
        Ok(Rig {
            pods: pods.await?,
            backend,
            speed: self.speed,
        })
    }
}

pub struct Rig {
    pub pods: Pods,
    pub backend: Backend,
    speed: Speed,
}

impl Rig {
    pub fn gitlab(&self) -> &GitLab {
        &self.backend.gitlab
    }

    /// Registers the first `count` runners, dealt out to `tags` tags, and returns their tokens.
    pub fn register(&self, count: usize, tags: usize) -> Vec<Token> {
        for (token, tag) in runner_tokens(count).zip((0..tags).cycle()) {
            self.gitlab().register([token], Tag(tag));
        }
        runner_tokens(count).collect()
    }

    pub fn fleet(&self, tokens: &[Token], habits: Habits) -> Fleet {
        let options = fleet::Options {
            check_interval: self.speed.check_interval(),
            job_duration: self.speed.seconds(1),
        };
        Fleet::start_with(self.pods.target(), tokens.to_vec(), options, habits)
    }

    /// Starts a manager for each token, and returns once they are all parked.
    pub async fn parked_fleet(&self, tokens: &[Token]) -> Result<Fleet> {
        let fleet = self.fleet(tokens, Habits::default());
        self.wait_for_parked(tokens.len()).await?;
        Ok(fleet)
    }

    /// Scrapes seldom, because a scrape lists every descriptor of the proxy.
    pub async fn wait_for_parked(&self, polls: usize) -> Result<()> {
        let what = format!("{polls} parked polls");
        wait::within(wait::PATIENCE * 4, &what, async || {
            sleep(self.speed.check_interval() / 10).await;
            self.pods.census.parked().await == polls as u64
        })
        .await
    }

    /// GitLab's count of searches once all `managers` are up to date, so that none is still put off.
    pub async fn searches_once_current(&self, managers: usize) -> Result<u64> {
        let limit = self.speed.share_searches() + wait::PATIENCE * 4;
        wait::within(limit, "every manager to be up to date", async || {
            sleep(self.speed.check_interval() / 6).await;
            let told = self.gitlab().last_updates_told();
            let have_all_polled = told.len() == managers;
            let distinct: HashSet<_> = told.into_iter().collect();
            let (tokens, told): (Vec<_>, Vec<_>) = distinct.into_iter().unzip();
            let current = self.backend.last_updates(&tokens).await;
            have_all_polled && current.into_iter().map(Some).eq(told)
        })
        .await?;
        Ok(self.gitlab().stats().queue_queries)
    }

    /// Waits for the jobs to be assigned, and returns how long each was queued.
    pub async fn time_in_queue(&self, jobs: &[JobId]) -> Result<Vec<Duration>> {
        let waited = |job: Job| Some(job.assigned_at? - job.queued_at);
        let all = || -> Option<Vec<_>> {
            let jobs = jobs.iter().map(|id| self.gitlab().job(*id));
            jobs.map(|job| waited(job?)).collect()
        };
        let are_taken = async || all().is_some();
        wait::within(wait::PATIENCE * 4, "every job to be taken", are_taken).await?;
        all().context("a job went back to the queue")
    }
}
