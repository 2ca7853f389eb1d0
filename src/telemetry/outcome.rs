//! What can become of a poll and its job, and the words for that in metrics, logs and `/runners`.

use hyper::StatusCode;

use super::label::labels;

labels! {
    /// How a poll ended.
    pub enum Outcome {
        Forwarded = "forwarded",
        Paced = "paced",
        Woken = "woken",
        Recalled = "recalled",
        Spared = "spared",
        Held = "held",
        Expired = "expired",
        Drained = "drained",
        Shed = "shed",
        ParkingFull = "parking-full",
        RedisLost = "redis-lost",
        RunnerLeft = "runner-left",
        Refused = "refused",
        UpstreamError = "upstream-error",
    }
}

labels! {
    /// Why a poll went to GitLab.
    pub enum Reason {
        NotJson = "not-json",
        MissingValues = "missing-values",
        /// There is no Redis, or the poll duration is zero.
        NotParking = "not-parking",
        RedisAway = "redis-away",
        /// GitLab and Redis disagree, so nothing parks.
        RedisLeft = "redis-left",
        /// It would have parked, and tests whether they agree.
        SelfCheck = "self-check",
        KeyAbsent = "key-absent",
        KeyChanged = "key-changed",
    }
}

labels! {
    /// The status with which GitLab answered a poll.
    pub enum Reply {
        Job = "201",
        NoJob = "204",
        Forbidden = "403",
        Conflict = "409",
        Throttled = "429",
        ServerError = "5xx",
        Other = "other",
    }
}

impl From<StatusCode> for Reply {
    fn from(status: StatusCode) -> Self {
        match status {
            StatusCode::CREATED => Self::Job,
            StatusCode::NO_CONTENT => Self::NoJob,
            StatusCode::FORBIDDEN => Self::Forbidden,
            StatusCode::CONFLICT => Self::Conflict,
            StatusCode::TOO_MANY_REQUESTS => Self::Throttled,
            _ if status.is_server_error() => Self::ServerError,
            _ => Self::Other,
        }
    }
}

labels! {
    /// Why a manager searched for itself, where sharing would have saved that.
    pub enum Unshared {
        /// Its sender is not known to follow a 307.
        NoRecall = "no-recall",
        /// GitLab may hold jobs for it alone.
        Pinned = "pinned",
    }
}

labels! {
    /// What was decided about a poll, in the words of Workhorse's metrics.
    pub enum WorkhorseStatus {
        BodyReadError = "body-read-error",
        BodyParseError = "body-parse-error",
        MissingValues = "missing-values",
        WatchError = "watch-error",
        AlreadyChanged = "already-changed",
        SeenChange = "seen-change",
        NoChange = "no-change",
        Timeout = "timeout",
    }
}

impl From<Reason> for WorkhorseStatus {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::NotJson => Self::BodyParseError,
            Reason::MissingValues => Self::MissingValues,
            Reason::NotParking | Reason::RedisAway | Reason::RedisLeft => Self::WatchError,
            Reason::SelfCheck => Self::NoChange,
            Reason::KeyAbsent | Reason::KeyChanged => Self::AlreadyChanged,
        }
    }
}

labels! {
    /// Where a job that GitLab assigned has got to.
    pub enum JobState {
        Sending = "sending",
        Delivered = "delivered",
        Undelivered = "undelivered",
        HandingBack = "handing-back",
        HandedBack = "handed-back",
    }
}
