//! GitLab's database: runners, jobs and the queues between them.

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::Token;

/// Matches jobs to runners: a job ticks, and can be taken by, the runners with the same tag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tag(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobId(pub usize);

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    Pending,
    /// Assigned. GitLab does not know whether the runner heard of it.
    Running,
    Success,
    Failed,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub id: JobId,
    pub state: JobState,
    pub script: String,
    pub queued_at: Instant,
    pub assigned_at: Option<Instant>,
    pub trace: Vec<u8>,
    /// The size of the artifact uploads, multipart framing included.
    pub artifact_bytes: u64,
}

impl Job {
    /// What the runner sends as `Job-Token`.
    pub fn token(&self) -> String {
        format!("simulated-job-{}", self.id)
    }

    pub(super) fn summary(&self) -> JobSummary {
        JobSummary {
            id: self.id,
            state: self.state,
        }
    }
}

/// A job as `/-/sim/jobs` shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobSummary {
    pub id: JobId,
    pub state: JobState,
}

#[derive(Default)]
pub(super) struct Database {
    tags: HashMap<Token, Tag>,
    runners: HashMap<Tag, Vec<Token>>,
    pending: HashMap<Tag, VecDeque<JobId>>,
    /// In order of id, from 1.
    jobs: Vec<Job>,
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

    pub fn queue(&mut self, tag: Tag, script: &str) -> JobId {
        let id = JobId(self.jobs.len() + 1);
        self.jobs.push(Job {
            id,
            state: JobState::Pending,
            script: script.to_owned(),
            queued_at: Instant::now(),
            assigned_at: None,
            trace: Vec::new(),
            artifact_bytes: 0,
        });
        self.pending.entry(tag).or_default().push_back(id);
        id
    }

    /// Marks the oldest pending job as running. As in GitLab, nothing ever queues it again.
    pub fn assign(&mut self, tag: Tag) -> Option<Job> {
        let id = self.pending.get_mut(&tag)?.pop_front()?;
        let job = self.job_mut(id)?;
        job.state = JobState::Running;
        job.assigned_at = Some(Instant::now());
        Some(job.clone())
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
