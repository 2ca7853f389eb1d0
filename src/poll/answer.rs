//! What a poll is told.

use super::{forward::FromGitLab, recall::Recall};
use crate::{telemetry::CLIENT_LEFT, upstream};

pub enum Answer {
    /// Paddock's own 204, which never carries `X-GitLab-Last-Update`: a runner that learned of a
    /// new revision without asking GitLab would park on it and miss the job.
    NoJob,
    /// A 307, on which the runner sends its poll again at once.
    Recall(Recall),
    GitLab(Box<FromGitLab>),
    Failed(Box<upstream::Error>),
    /// The caller has hung up.
    Nobody,
}

impl Answer {
    pub(super) fn status(&self) -> u16 {
        match self {
            Self::NoJob => 204,
            Self::Recall(_) => 307,
            Self::GitLab(answer) => answer.response.status().as_u16(),
            Self::Failed(error) => error.status().as_u16(),
            Self::Nobody => CLIENT_LEFT,
        }
    }

    pub fn has_job(&self) -> bool {
        matches!(self, Self::GitLab(answer) if answer.job.is_some())
    }
}
