//! What the runners saw.

use std::time::Instant;

use bytes::Bytes;
use hyper::Response;
use parking_lot::Mutex;

use super::Counts;
use crate::Manager;
use crate::gitlab::JobId;
use crate::net::Failure;

/// Every attempt counts, because a runner's retries hide errors.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub polls: Counts,
    /// State updates and traces of running jobs.
    pub job_calls: Counts,
    /// Polls that are waiting for an answer.
    pub open_polls: u64,
    /// Runners that have stopped polling after three 403s in a row.
    pub disabled_runners: u64,
}

/// A 201 that reached a runner whole.
#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    pub job: JobId,
    pub at: Instant,
}

/// A poll that its runner gave up on.
#[derive(Clone, Debug)]
pub struct HangUp {
    pub manager: Manager,
    pub sent_at: Instant,
    /// By then the socket was closed.
    pub at: Instant,
}

/// Picks the counts that a kind of call goes in.
pub(super) type Counter = fn(&mut Tally) -> &mut Counts;

#[derive(Default)]
pub(super) struct Record {
    pub tally: Mutex<Tally>,
    pub receipts: Mutex<Vec<Receipt>>,
    pub hang_ups: Mutex<Vec<HangUp>>,
}

impl Record {
    pub fn count(&self, counter: Counter, outcome: &Result<Response<Bytes>, Failure>) {
        counter(&mut self.tally.lock()).record(outcome);
    }
}
