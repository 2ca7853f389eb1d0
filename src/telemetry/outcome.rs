//! What can become of a poll and its job, and the words for that in metrics, logs and `/runners`.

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
