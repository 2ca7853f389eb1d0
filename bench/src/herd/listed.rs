//! A rig whose runners have a token each, and whose Paddocks have listed them.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::args::{Args, Subject};
use super::steady::SEARCH_TIME;
use crate::fleet::{self, Fleet, Habits};
use crate::gitlab::{ApiTokenFile, JobId, Registration};
use crate::report::Ledger;
use crate::rig::{Front, Rig, Speed};
use crate::{Token, wait};

/// So one job's ticks of 200 runners take 0.4 s.
const TICK_TIME: Duration = Duration::from_millis(2);
/// Enough that Puma never holds the baseline's searches back.
const PUMA_THREADS: usize = 64;

#[derive(Clone, Copy)]
pub struct Site {
    pub pods: usize,
    pub front: Front,
    /// Without it a Paddock lists nothing.
    pub has_api_token: bool,
}

pub struct Listed {
    pub rig: Rig,
    speed: Speed,
    _api_token: ApiTokenFile,
}

impl Listed {
    /// Each runner has the token that is numbered as its place in `runners`.
    pub async fn start(
        args: &Args,
        subject: &Subject,
        pods: usize,
        rules: &str,
        runners: &[Registration],
    ) -> Result<Self> {
        let site = Site {
            pods,
            front: Front::Simplest,
            has_api_token: true,
        };
        Self::start_on(args, subject, site, rules, runners).await
    }

    pub async fn start_on(
        args: &Args,
        subject: &Subject,
        site: Site,
        rules: &str,
        runners: &[Registration],
    ) -> Result<Self> {
        let (speed, api_token) = (args.speed, ApiTokenFile::new()?);
        let listing = site.has_api_token.then(|| api_token.setting());
        let config = listing.unwrap_or_default() + rules;
        let mut plan = args.plan(subject, speed.poll_duration(), &config)?;
        (plan.pods, plan.front) = (site.pods, site.front);
        plan.layout.search_time = speed.scale(SEARCH_TIME);
        plan.layout.tick_time = speed.scale(TICK_TIME);
        plan.layout.puma.threads = PUMA_THREADS;
        let rig = plan.start_with(runners).await?;
        if subject.is_paddock() && site.has_api_token {
            wait::until("every pod to list the runners", async || {
                sleep(speed.check_interval() / 10).await;
                rig.pods.census.sum("paddock_listing_up").await == site.pods as f64
            })
            .await?;
        }
        Ok(Self {
            rig,
            speed,
            _api_token: api_token,
        })
    }

    /// A manager for each token, which runs up to `slots` jobs of `job_seconds` each.
    pub fn fleet(&self, tokens: Vec<Token>, slots: usize, job_seconds: u64) -> Fleet {
        let options = fleet::Options {
            check_interval: self.speed.check_interval(),
            job_duration: self.speed.seconds(job_seconds),
        };
        let habits = Habits {
            concurrent: slots,
            ..Default::default()
        };
        Fleet::start_with(self.rig.pods.target(), tokens, options, habits)
    }

    /// How many of the jobs went to each manager that got any, and its token.
    pub fn takings(&self, jobs: &[JobId]) -> Vec<(Token, usize)> {
        let mut takings = HashMap::new();
        let jobs = jobs.iter().filter_map(|id| self.rig.gitlab().job(*id));
        for manager in jobs.filter_map(|job| job.assigned_to) {
            *takings.entry(manager).or_default() += 1;
        }
        let takings = takings.into_iter();
        takings.map(|(it, jobs)| (it.token, jobs)).collect()
    }

    /// Fails unless each job that GitLab has assigned reached `fleet` once.
    pub async fn audit(&self, fleet: &Fleet) -> Result<()> {
        let ledger = || Ledger::of(&self.rig.gitlab().jobs(), &fleet.receipts());
        wait::until("every job to reach a runner", async || ledger().lost == 0).await?;
        let twice = ledger().duplicated;
        ensure!(twice == 0, "{twice} jobs ran twice");
        Ok(())
    }
}

pub fn tokens(numbers: Range<usize>) -> Vec<Token> {
    numbers.map(Token::numbered).collect()
}
