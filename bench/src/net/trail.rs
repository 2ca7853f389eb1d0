//! Numbers requests, so that a failure can be traced to the pod and the Puma that held it.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use hyper::{HeaderMap, Request, Response, StatusCode};
use parking_lot::Mutex;

use super::Failure;

/// Names one request on the wire. A retry or a redirect is another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId(pub u64);

impl RequestId {
    pub const HEADER: &str = "x-bench-request";

    pub fn of(headers: &HeaderMap) -> Option<Self> {
        headers
            .get(Self::HEADER)?
            .to_str()
            .ok()?
            .parse()
            .ok()
            .map(Self)
    }
}

/// A request that ended with neither a success nor a 307.
#[derive(Clone, Debug)]
pub struct Mishap {
    pub id: RequestId,
    pub path: String,
    pub during: RangeInclusive<Instant>,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Status(StatusCode),
    Failure(Failure),
    /// The client did not wait for the end.
    Abandoned,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status(status) => status.fmt(f),
            Self::Failure(failure) => failure.fmt(f),
            Self::Abandoned => f.write_str("abandoned"),
        }
    }
}

/// The mishaps of every client of a [traced](super::Target::traced) target.
#[derive(Debug, Default)]
pub struct Trail {
    requests: AtomicU64,
    mishaps: Mutex<Vec<Mishap>>,
}

impl Trail {
    /// In the order of their ends.
    pub fn mishaps(&self) -> Vec<Mishap> {
        self.mishaps.lock().clone()
    }

    pub(super) fn begin<B>(&self, request: &mut Request<B>) -> Open<'_> {
        let id = RequestId(self.requests.fetch_add(1, Ordering::Relaxed));
        request.headers_mut().insert(RequestId::HEADER, id.0.into());
        Open {
            trail: self,
            id,
            path: request.uri().path().to_owned(),
            sent_at: Instant::now(),
            outcome: Outcome::Abandoned,
        }
    }
}

/// A request under way. It is recorded when dropped, since that is how a client hangs up.
pub(super) struct Open<'a> {
    trail: &'a Trail,
    id: RequestId,
    path: String,
    sent_at: Instant,
    outcome: Outcome,
}

impl Open<'_> {
    pub fn end<B>(mut self, result: &Result<Response<B>, Failure>) {
        self.outcome = match result {
            Ok(response) => Outcome::Status(response.status()),
            Err(failure) => Outcome::Failure(*failure),
        };
    }
}

impl Drop for Open<'_> {
    fn drop(&mut self) {
        if let Outcome::Status(status) = self.outcome
            && (status.is_success() || status == StatusCode::TEMPORARY_REDIRECT)
        {
            return;
        }
        self.trail.mishaps.lock().push(Mishap {
            id: self.id,
            path: std::mem::take(&mut self.path),
            during: self.sent_at..=Instant::now(),
            outcome: self.outcome,
        });
    }
}
