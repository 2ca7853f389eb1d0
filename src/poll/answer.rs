//! What a poll is told.

use super::{forward::FromGitLab, recall::Recall};
use crate::upstream;

pub enum Answer {
    /// Paddock's own 204, which never carries `X-GitLab-Last-Update`: a runner that learned of a
    /// new revision without asking GitLab would park on it and miss the job.
    NoJob,
    /// A 307, on which the runner sends its poll again at once.
    Recall(Recall),
    GitLab(Box<FromGitLab>),
    Failed(Box<upstream::Error>),
    /// The runner has hung up.
    Nobody,
}

impl Answer {
    pub(super) fn body_length(&self) -> usize {
        match self {
            Self::GitLab(answer) => answer.response.body().len(),
            _ => 0,
        }
    }

    pub fn has_job(&self) -> bool {
        matches!(self, Self::GitLab(answer) if answer.job.is_some())
    }
}
