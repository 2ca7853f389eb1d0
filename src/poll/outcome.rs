//! How a poll can end, and the words for it in metrics and logs.

use bytes::Bytes;
use hyper::{Response, header::HeaderName};

use super::Job;
use crate::upstream;

/// On every answer to a poll, with the value `yes`.
pub const POLLING_HEADER: HeaderName = HeaderName::from_static("gitlab-ci-builds-polling");

pub enum Answer {
    /// Paddock's own 204, which never carries `X-GitLab-Last-Update`: a runner that learned of a
    /// new revision without asking GitLab would park on it and miss the job.
    Empty(Outcome),
    Relayed(Box<Relayed>),
    Failed(upstream::Error),
}

/// GitLab's answer, read whole.
pub struct Relayed {
    pub response: Response<Bytes>,
    pub job: Option<Job>,
    pub outcome: Outcome,
}

impl Answer {
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Empty(outcome) => *outcome,
            Self::Relayed(relayed) => relayed.outcome,
            Self::Failed(_) => Outcome::UpstreamError,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Forwarded,
    Dispatched,
    Paced,
    Woken,
    Expired,
    Drained,
    Shed,
    ParkingFull,
    RedisLost,
    RunnerLeft,
    Refused,
    UpstreamError,
}

impl Outcome {
    /// In the order of the variants.
    pub(super) const LABELS: [&str; Self::UpstreamError as usize + 1] = [
        "forwarded",
        "dispatched",
        "paced",
        "woken",
        "expired",
        "drained",
        "shed",
        "parking-full",
        "redis-lost",
        "runner-left",
        "refused",
        "upstream-error",
    ];

    pub fn label(self) -> &'static str {
        Self::LABELS[self as usize]
    }
}

/// The `status` label of Workhorse's `builds_register_handler_requests`.
#[derive(Clone, Copy)]
pub(super) enum Status {
    BodyReadError,
    BodyParseError,
    MissingValues,
    WatchError,
    AlreadyChanged,
    SeenChange,
    NoChange,
    Timeout,
}

impl Status {
    /// In the order of the variants.
    pub const LABELS: [&str; Self::Timeout as usize + 1] = [
        "body-read-error",
        "body-parse-error",
        "missing-values",
        "watch-error",
        "already-changed",
        "seen-change",
        "no-change",
        "timeout",
    ];
}
