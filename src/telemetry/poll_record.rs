//! What the access log says of a poll, beside what it says of any request.

use std::num::NonZeroU64;

use super::{
    outcome::{Outcome, Reason},
    runners::RunnerName,
};

/// All is empty for a request that is no poll.
#[derive(Default)]
pub struct PollRecord {
    /// A poll's is `runner-left` until it has ended otherwise.
    pub outcome: Option<Outcome>,
    pub reason: Option<Reason>,
    pub name: RunnerName,
    pub job_id: Option<NonZeroU64>,
}
