//! GitLab's database: runners, jobs and the queue between them.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::contacts::Contacts;
use super::jobs::{Job, JobId, JobState};
use super::matching::{Demand, Registration};
use super::runners::Runners;
use crate::{Manager, Token};

/// A search that has tried this many jobs gives up.
const MOST_CANDIDATES: usize = 45;

#[derive(Default)]
pub(super) struct Database {
    /// Searches read a replica, which is this far behind.
    pub replica_lag: Duration,
    pub runners: Runners,
    ticks: HashMap<Token, Instant>,
    pub contacts: Contacts,
    windows: HashMap<Token, Window>,
    /// Oldest first.
    queue: VecDeque<Row>,
    /// In order of id, from 1.
    jobs: Vec<Job>,
}

struct Window {
    opened: Instant,
    polls: u32,
}

struct Row {
    job: JobId,
    /// Set once the job is assigned. Until then, other searches still see the row.
    gone_at: Option<Instant>,
}

/// What a search of the queue comes to.
pub(super) enum Found {
    Job(Box<Offer>),
    /// No job, and no certainty that there is none.
    Conflict,
    Nothing,
}

/// A job that a search has won.
pub(super) struct Offer {
    pub job: Job,
    /// The search's candidates: this job, later ones, and any that others have just taken.
    pub queue_size: usize,
    /// How many of them it tried.
    pub queue_depth: usize,
}

impl Database {
    /// Counts a poll, and returns how many its token has sent in the current window.
    pub fn count_poll(&mut self, manager: &Manager, length: Duration) -> u32 {
        let fresh = || Window {
            opened: Instant::now(),
            polls: 0,
        };
        let window = self.windows.entry(manager.token.clone());
        let window = window.or_insert_with(fresh);
        if window.opened.elapsed() >= length {
            *window = fresh();
        }
        window.polls = window.polls.saturating_add(1);
        window.polls
    }

    pub fn note_tick(&mut self, tokens: &[Token]) {
        let now = Instant::now();
        for token in tokens {
            if self.runners.get(token).is_some() {
                self.ticks.insert(token.clone(), now);
                self.contacts.on_tick(token, now);
            }
        }
    }

    /// A search has ended in a 204 with the value that the key had at `read_at`.
    pub fn told(&mut self, manager: &Manager, last_update: &str, read_at: Instant) {
        let tick = self.ticks.get(&manager.token).copied();
        let stale_again = tick.filter(|at| *at > read_at);
        self.contacts
            .on_no_job(manager, Some(last_update), stale_again);
    }

    pub fn queue(&mut self, demand: Demand, script: &str) -> &mut Job {
        let job = JobId(self.jobs.len() + 1);
        let row = Row { job, gone_at: None };
        self.queue.push_back(row);
        self.jobs.push_mut(Job::new(job, demand, script))
    }

    /// Queues a failed job again as a new one, which inherits the count of its attempts.
    pub fn retry(&mut self, id: JobId) -> Option<&Job> {
        let may_retry = |job: &&Job| job.state == JobState::Failed && job.retried_as.is_none();
        let failed = self.job(id).filter(may_retry)?.clone();
        let retry = self.queue(failed.demand, &failed.script);
        retry.pinned_to = failed.pinned_to;
        retry.retry_limit = failed.retry_limit;
        retry.retries = failed.retries.saturating_add(1);
        let retry = retry.id;
        self.job_mut(id)?.retried_as = Some(retry);
        self.job(retry)
    }

    /// Marks the oldest job that `manager` may take as running. Nothing but a retry queues it again.
    pub fn search(&mut self, runner: &Registration, manager: &Manager, commit: Duration) -> Found {
        let (now, lag) = (Instant::now(), self.replica_lag);
        let queue = &mut self.queue;
        queue.retain(|row| row.gone_at.is_none_or(|at| now < at));
        let is_candidate = |row: &&mut Row| {
            let job = &self.jobs[row.job.0 - 1];
            let pinned_to = job.pinned_to.as_ref();
            runner.takes(&job.demand)
                && job.queued_at + lag <= now
                && pinned_to.is_none_or(|only| *only == manager.system_id)
        };
        let candidates: Vec<_> = queue.iter_mut().filter(is_candidate).collect();
        let queue_size = candidates.len();
        let mut tried = (1..=MOST_CANDIDATES).zip(candidates);
        let Some((queue_depth, row)) = tried.find(|(_, row)| row.gone_at.is_none()) else {
            let tick = self.ticks.get(&manager.token);
            let is_behind = tick.is_some_and(|at| now < *at + lag);
            return if queue_size > 0 || is_behind {
                Found::Conflict
            } else {
                Found::Nothing
            };
        };

        row.gone_at = Some(now + commit + lag);
        let job = &mut self.jobs[row.job.0 - 1];
        job.state = JobState::Running;
        job.assigned_at = Some(now);
        job.assigned_to = Some(manager.clone());
        Found::Job(Box::new(Offer {
            job: job.clone(),
            queue_size,
            queue_depth,
        }))
    }

    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(id.0.checked_sub(1)?)
    }

    pub fn job_mut(&mut self, id: JobId) -> Option<&mut Job> {
        self.jobs.get_mut(id.0.checked_sub(1)?)
    }

    pub fn jobs(&self) -> &[Job] {
        &self.jobs
    }
}
