//! Jobs, as GitLab records them.

use std::fmt;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::matching::Demand;
use crate::net::RequestId;
use crate::{Manager, SystemId};

/// How often GitLab retries a `scheduler_failure`, unless the pipeline says `retry:`.
const USUAL_RETRY_LIMIT: u8 = 2;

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

impl JobState {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Success => "success",
            Self::Failed => "failed",
        }
    }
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
    pub demand: Demand,
    /// The only manager that is offered the job.
    pub pinned_to: Option<SystemId>,
    pub assigned_to: Option<Manager>,
    /// The poll that it was assigned to, if that was traced.
    pub poll: Option<RequestId>,
    /// When Rails had the 201 ready.
    pub answered_at: Option<Instant>,
    /// How many attempts came before this one, whoever asked for them.
    pub retries: u8,
    /// With this many, GitLab makes no more by itself.
    pub retry_limit: u8,
    /// The job that GitLab queued in place of this one.
    pub retried_as: Option<JobId>,
}

impl Job {
    pub(crate) fn new(id: JobId, demand: impl Into<Demand>, script: &str) -> Self {
        Self {
            id,
            state: JobState::Pending,
            script: script.to_owned(),
            queued_at: Instant::now(),
            assigned_at: None,
            trace: Vec::new(),
            artifact_bytes: 0,
            demand: demand.into(),
            pinned_to: None,
            assigned_to: None,
            poll: None,
            answered_at: None,
            retries: 0,
            retry_limit: USUAL_RETRY_LIMIT,
            retried_as: None,
        }
    }

    /// Whether GitLab would make no further attempt by itself.
    pub fn is_last_attempt(&self) -> bool {
        self.retries >= self.retry_limit
    }

    /// What the runner sends as `Job-Token`.
    pub fn token(&self) -> String {
        format!("simulated-job-{}", self.id)
    }

    pub(crate) fn summary(&self) -> JobSummary {
        JobSummary {
            id: self.id,
            state: self.state,
            retried_as: self.retried_as,
        }
    }
}

/// A job as `/-/sim/jobs` shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobSummary {
    pub id: JobId,
    pub state: JobState,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retried_as: Option<JobId>,
}
