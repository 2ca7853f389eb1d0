//! GitLab's database: runners, jobs and the queues between them.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::jobs::{Job, JobId, JobState, Tag};
use crate::{Manager, SystemId, Token};

/// How often GitLab retries a job that fails with `scheduler_failure`.
const RETRIES: u8 = 2;

#[derive(Default)]
pub(super) struct Database {
    tags: HashMap<Token, Tag>,
    runners: HashMap<Tag, Vec<Token>>,
    contacts: HashMap<Manager, Instant>,
    windows: HashMap<Token, Window>,
    queues: HashMap<Tag, Queue>,
    /// In order of id, from 1.
    jobs: Vec<Job>,
}

struct Window {
    opened: Instant,
    polls: u32,
}

#[derive(Default)]
struct Queue {
    pending: VecDeque<JobId>,
    /// Until then, other searches still see the job that was assigned last.
    uncommitted_until: Option<Instant>,
}

/// What a search of the queue comes to.
pub(super) enum Found {
    Job(Box<Job>),
    /// Only a job that another search won.
    JustTaken,
    Nothing,
}

impl Database {
    pub fn register(&mut self, token: Token, tag: Tag) {
        self.tags.insert(token.clone(), tag);
        self.runners.entry(tag).or_default().push(token);
    }

    pub fn tag_of(&self, token: &Token) -> Option<Tag> {
        self.tags.get(token).copied()
    }

    pub fn runners(&self, tag: Tag) -> Vec<Token> {
        self.runners.get(&tag).cloned().unwrap_or_default()
    }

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

    pub fn forget_poll_counts(&mut self) {
        self.windows.clear();
    }

    pub fn heard_from(&mut self, manager: &Manager) {
        self.contacts.insert(manager.clone(), Instant::now());
    }

    pub fn last_contact(&self, manager: &Manager) -> Option<Instant> {
        self.contacts.get(manager).copied()
    }

    pub fn queue(&mut self, tag: Tag, script: &str, pinned_to: Option<SystemId>) -> &mut Job {
        let id = JobId(self.jobs.len() + 1);
        self.queues.entry(tag).or_default().pending.push_back(id);
        self.jobs.push_mut(Job::new(id, tag, script, pinned_to))
    }

    /// Queues a failed job again as a new one, unless it has had its retries. Returns its tag.
    pub fn retry(&mut self, id: JobId) -> Option<Tag> {
        let failed = self.job(id).filter(|job| job.retries < RETRIES)?.clone();
        let retry = self.queue(failed.tag, &failed.script, failed.pinned_to);
        retry.retries = failed.retries + 1;
        let retry = retry.id;
        self.job_mut(id)?.retried_as = Some(retry);
        Some(failed.tag)
    }

    /// Marks the oldest job that `manager` may take as running. Nothing but a retry queues it again.
    pub fn assign(&mut self, tag: Tag, manager: &Manager, commit: Duration) -> Found {
        let now = Instant::now();
        let queue = self.queues.entry(tag).or_default();
        let may_take = |id: &JobId| {
            let pinned_to = self.jobs[id.0 - 1].pinned_to.as_ref();
            pinned_to.is_none_or(|only| *only == manager.system_id)
        };
        let position = queue.pending.iter().position(may_take);
        let Some(id) = position.and_then(|position| queue.pending.remove(position)) else {
            return match queue.uncommitted_until {
                Some(until) if now < until => Found::JustTaken,
                _ => Found::Nothing,
            };
        };
        queue.uncommitted_until = Some(now + commit);
        let job = &mut self.jobs[id.0 - 1];
        job.state = JobState::Running;
        job.assigned_at = Some(now);
        job.assigned_to = Some(manager.clone());
        Found::Job(Box::new(job.clone()))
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
