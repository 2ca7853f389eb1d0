//! A poll that is being written upstream.
//!
//! GitLab marks a job running before it answers, so from here on the poll is never replayed,
//! cancelled or answered in GitLab's place. It runs in a task of its own, which neither the
//! caller's departure nor the drain can drop; only the upstream's timeout ends it.

use std::{num::NonZeroU64, sync::Arc, time::Duration};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{HeaderMap, Request, Response, StatusCode, body::Body};
use tokio::{
    select,
    time::{Instant, sleep, timeout},
};

use super::{LAST_UPDATE, NoAnswer, assignment::Assignment, description};
use crate::{
    lifecycle::Phase,
    poll::{
        driver::Ticket,
        request::detach,
        scheduler::{Finding, Timing},
    },
    process::Process,
    telemetry::Outcome,
    upstream::{Download, Error, Failure, Lease, Outgoing, Pool},
};

/// Far above any job's description.
const LARGEST_ANSWER: usize = 64 * 1024 * 1024;
/// At the end of a drain, how long the next piece of a job is waited for.
const LAST_CHANCE: Duration = Duration::from_millis(100);

/// GitLab's answer, read whole.
pub struct FromGitLab {
    pub response: Response<Bytes>,
    pub job: Option<Assignment>,
    pub finding: Finding,
}

pub enum Exchanged {
    Answered(Box<FromGitLab>),
    /// Nothing was written, so the poll keeps its place and may try again.
    Unsent,
    /// With the id of any job that came in part.
    Cut(NoAnswer, Option<NonZeroU64>),
}

pub struct Exchange {
    /// The one that the poll is written to, which a reload may since have replaced.
    pub pool: Arc<Pool>,
    pub ticket: Arc<Ticket>,
    pub assignment: Assignment,
    pub process: Process,
}

impl Exchange {
    pub async fn run(mut self, lease: Lease, request: Request<Outgoing>) -> Exchanged {
        let written = Instant::now();
        let sent = match lease.send(request).await {
            Ok(response) => Ok(response),
            Err(Failure::Sent(error)) => Err(self.failure(error)),
            Err(Failure::Unsent(_)) => {
                self.assignment.on_no_job();
                return Exchanged::Unsent;
            }
        };
        self.process.metrics.poll.searches.inc();
        match sent {
            Ok(response) => self.receive(response, written.elapsed()).await,
            Err(failure) => self.cut(failure),
        }
    }

    /// Reads the answer whole, so that a slow runner does not keep a place in the gate.
    async fn receive(mut self, response: Response<Download>, latency: Duration) -> Exchanged {
        let (mut head, download) = response.into_parts();
        self.process.metrics.poll.replies.count(head.status.into());
        match head.status {
            StatusCode::CREATED => self.assignment.on_job(),
            _ => self.assignment.on_no_job(),
        }
        // The answer may be held for a while, and must not pin the upstream's buffer meanwhile.
        head.headers = detach(&head.headers).collect();
        let read = timeout(self.pool.header_timeout(), self.read(download)).await;
        if let Err(failure) = read.unwrap_or_else(|_| Err(self.failure(Error::Timeout))) {
            return self.cut(failure);
        }

        let response = Response::from_parts(head, self.assignment.take_body());
        let (finding, runtime) = (finding(&response), stated_runtime(response.headers()));
        let timing = Timing { latency, runtime };
        self.ticket.on_answer(&finding, Some(timing));
        Exchanged::Answered(Box::new(FromGitLab {
            response,
            job: Some(self.assignment).filter(Assignment::has_job),
            finding,
        }))
    }

    /// Gives a job up while the drain still has time to hand it back.
    async fn read(&mut self, mut download: Download) -> Result<(), NoAnswer> {
        // Runners that take nothing of their own jobs have been dropped long before.
        let memory_deadline = Instant::now() + self.pool.header_timeout() * 4 / 5;
        let declared = download.size_hint().lower() as usize;
        self.reserve(declared, memory_deadline).await?;
        let lifecycle = self.process.lifecycle.clone();
        let mut given_up = Box::pin(async {
            lifecycle.reached(Phase::GivingUp).await;
            sleep(LAST_CHANCE).await;
        });
        let mut is_late = false;
        while !(is_late && self.assignment.can_hand_back()) {
            let frame = select! {
                frame = download.frame() => frame,
                () = &mut given_up, if !is_late => {
                    is_late = true;
                    continue;
                }
            };
            let Some(frame) = frame else {
                return Ok(());
            };
            let frame = frame.map_err(|error| self.failure(Error::Failed(error)))?;
            let data = frame.into_data().unwrap_or_default();
            self.reserve(data.len(), memory_deadline).await?;
            self.assignment.body.extend_from_slice(&data);
        }
        Err(NoAnswer::Stopped(Outcome::Drained))
    }

    /// Without memory for it, an answer waits in the upstream's socket for a time, and is then read
    /// regardless: a job is never the one to go.
    async fn reserve(&mut self, more: usize, deadline: Instant) -> Result<(), NoAnswer> {
        let body = &self.assignment.body;
        let (length, had) = (body.len(), body.capacity());
        let needed = length.saturating_add(more);
        if needed > LARGEST_ANSWER {
            return Err(self.failure(Error::Unusable("it is larger than 64 MiB")));
        }
        if needed > had {
            let (capacity, memory) = (needed.max(2 * had), &mut self.assignment.memory);
            memory.add_for_job(capacity - had, deadline).await;
            self.assignment.body.reserve_exact(capacity - length);
        }
        Ok(())
    }

    fn failure(&self, error: Error) -> NoAnswer {
        NoAnswer::Failed(self.pool.report(error))
    }

    fn cut(mut self, failure: NoAnswer) -> Exchanged {
        self.ticket.on_answer(&Finding::Failed, None);
        self.assignment.take_body();
        Exchanged::Cut(failure, self.assignment.job_id())
    }
}

fn finding(response: &Response<Bytes>) -> Finding {
    let last_update = response.headers().get(LAST_UPDATE);
    match (response.status(), last_update) {
        (StatusCode::CREATED, _) => description::finding(response.body()),
        (StatusCode::NO_CONTENT, Some(revision)) => Finding::Empty(revision.into()),
        (StatusCode::CONFLICT, _) => Finding::Conflict,
        (StatusCode::TOO_MANY_REQUESTS, _) => Finding::Throttled,
        (status, _) if status.is_server_error() => Finding::Failed,
        _ => Finding::Refused,
    }
}

/// Rails' own time, in seconds.
fn stated_runtime(headers: &HeaderMap) -> Option<Duration> {
    let seconds = headers.get("x-runtime")?.to_str().ok()?.parse().ok()?;
    Duration::try_from_secs_f64(seconds).ok()
}
