//! A GitLab with one proxy in front of it.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::Args;
use crate::fleet::{self, Fleet};
use crate::gitlab::{self, Job, JobId, Tag};
use crate::measure::{Backend, Speed};
use crate::process::Pod;
use crate::{runner_tokens, wait};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proxy {
    Release,
    Dispatch,
    Workhorse(PathBuf),
}

impl Proxy {
    /// `paddocks`, and Workhorse if there is one.
    pub fn lineup(args: &Args, paddocks: &[Self]) -> Vec<Self> {
        let workhorse = args.workhorse_bin.clone().map(Self::Workhorse);
        paddocks.iter().cloned().chain(workhorse).collect()
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Release => "Paddock, release",
            Self::Dispatch => "Paddock, dispatch",
            Self::Workhorse(_) => "Workhorse",
        })
    }
}

pub struct Site {
    pub pod: Pod,
    pub backend: Backend,
    speed: Speed,
}

impl Site {
    pub async fn start(
        args: &Args,
        proxy: &Proxy,
        poll_duration: Duration,
        query_latency: Duration,
    ) -> Result<Self> {
        let gitlab = gitlab::Options {
            query_latency,
            ..Default::default()
        };
        let backend = Backend::start(gitlab).await?;
        let paddock = backend
            .paddock(&args.programs.paddock()?)
            .args([
                "--poll-duration",
                &format!("{}ms", poll_duration.as_millis()),
            ])
            .args(["--jobs-concurrency", &args.jobs_concurrency.to_string()])
            .config(args.speed.paddock_config());
        let pod = match proxy {
            Proxy::Release => paddock.args(["--on-wake", "release"]).start().await?,
            Proxy::Dispatch => paddock.args(["--on-wake", "dispatch"]).start().await?,
            Proxy::Workhorse(binary) => backend.workhorse(binary, poll_duration).await?,
        };
        Ok(Self {
            pod,
            backend,
            speed: args.speed,
        })
    }

    /// Deals the runners out to `tags` tags.
    pub fn register(&self, runners: usize, tags: usize) {
        for (token, tag) in runner_tokens(runners).zip((0..tags).cycle()) {
            self.backend.gitlab.register([token], Tag(tag));
        }
    }

    pub fn fleet(&self, runners: usize) -> Fleet {
        let args = fleet::Options {
            check_interval: self.speed.check_interval(),
            job_duration: self.speed.seconds(1),
        };
        Fleet::start(self.pod.addr().into(), runner_tokens(runners), args)
    }

    /// Scrapes seldom, because a scrape lists every descriptor of the proxy.
    pub async fn wait_for_parked(&self, runners: usize) -> Result<()> {
        wait::within(wait::PATIENCE * 2, "every runner to park", async || {
            tokio::time::sleep(self.speed.check_interval() / 10).await;
            let metrics = self.pod.metrics().await;
            metrics.is_ok_and(|metrics| metrics.parked() == runners as u64)
        })
        .await
    }

    /// Waits for the jobs to be assigned, and returns how long each was queued.
    pub async fn time_in_queue(&self, jobs: &[JobId]) -> Result<Vec<Duration>> {
        let waited = |job: Job| Some(job.assigned_at? - job.queued_at);
        let all = || -> Option<Vec<_>> {
            let jobs = jobs.iter().map(|id| self.backend.gitlab.job(*id));
            jobs.map(|job| waited(job?)).collect()
        };
        let process = self.pod.process();
        process
            .wait_for("every job to be taken", || async { all() })
            .await
    }
}
