//! A poll that is being written upstream.
//!
//! GitLab marks a job running before it answers, so from here on the poll is never replayed,
//! cancelled or answered in GitLab's place. It runs in a task of its own, which neither the
//! runner's departure nor the drain can drop; only the upstream's timeout ends it.

use std::{pin::pin, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{HeaderMap, Request, Response, StatusCode, body::Body};
use tokio::time::{Instant, timeout};

use super::job::{Job, WrittenPoll};
use crate::{
    memory::Charge,
    poll::{
        gate::{Permit, Timing},
        request::detach,
        room::SearchResult,
    },
    upstream::{Download, Error, Failure, Lease, Outgoing, Pool, Pools},
};

/// Far above any job's description.
const LARGEST_ANSWER: usize = 64 * 1024 * 1024;
/// How often an unanswered poll reconsiders its place at the gate.
const SLOW: Duration = Duration::from_secs(1);
/// After this, it leaves its place to polls that another endpoint would answer.
const HUNG: Duration = Duration::from_secs(10);

/// GitLab's answer, read whole.
pub struct FromGitLab {
    pub response: Response<Bytes>,
    pub job: Option<Job>,
}

impl FromGitLab {
    pub(in crate::poll) fn search_result(&self) -> SearchResult {
        let last_update = self.response.headers().get("x-gitlab-last-update");
        match (self.response.status(), last_update) {
            (StatusCode::CREATED, _) => SearchResult::Job,
            (StatusCode::NO_CONTENT, Some(revision)) => SearchResult::Empty(revision.into()),
            (StatusCode::CONFLICT, _) => SearchResult::Conflict,
            _ => SearchResult::Unknown,
        }
    }
}

pub enum Exchanged {
    Answered(Box<FromGitLab>),
    /// Nothing was written, so the poll keeps its place and may try again.
    Unsent(Option<Permit>),
    Failed(Error),
}

pub struct Exchange {
    /// The one that the poll is written to, which a reload may since have replaced.
    pub pool: Arc<Pool>,
    pub place: GatePlace,
    pub written_poll: WrittenPoll,
}

/// A written poll's hold on the gate, which loosens while it goes unanswered.
pub struct GatePlace {
    pub permit: Option<Permit>,
    pub pools: Arc<ArcSwap<Pools>>,
}

impl GatePlace {
    async fn keep_during<T>(&mut self, step: impl Future<Output = T>) -> T {
        let (mut step, began) = (pin!(step), Instant::now());
        loop {
            if let Ok(done) = timeout(SLOW, &mut step).await {
                return done;
            }
            if began.elapsed() >= HUNG && self.pools.load().jobs.has_responsive_endpoint() {
                self.permit = None;
            } else if let Some(permit) = &mut self.permit {
                permit.mark_slow();
            }
        }
    }
}

/// Reports the poll as unanswered if it is dropped, as it also is when the drain runs out of time.
struct Unanswered<'a>(Option<&'a WrittenPoll>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.0
            .inspect(|written_poll| written_poll.report_unanswered());
    }
}

impl Exchange {
    pub async fn run(mut self, lease: Lease, request: Request<Outgoing>) -> Exchanged {
        let (endpoint, written) = (lease.endpoint().clone(), Instant::now());
        let mut unanswered = Unanswered(Some(&self.written_poll));
        let sent = self.place.keep_during(lease.send(request)).await;
        unanswered
            .0
            .take_if(|_| !matches!(sent, Err(Failure::Sent(_))));
        drop(unanswered);

        let searches = &self.written_poll.metrics.poll.searches;
        searches.inc_by(u64::from(!matches!(sent, Err(Failure::Unsent(_)))));
        let response = match sent {
            Ok(response) => response,
            Err(Failure::Sent(error)) => return Exchanged::Failed(self.pool.report(error)),
            Err(Failure::Unsent(_)) => return Exchanged::Unsent(self.place.permit),
        };
        if let Some(permit) = &self.place.permit {
            permit.answered(Timing {
                endpoint: &endpoint,
                latency: written.elapsed(),
                runtime: stated_runtime(response.headers()),
            });
        }
        self.receive(response).await
    }

    /// Reads the answer whole, so that a slow runner does not keep a place at the gate.
    async fn receive(mut self, response: Response<Download>) -> Exchanged {
        let (mut head, download) = response.into_parts();
        // The answer may be held for a while, and must not pin the upstream's buffer meanwhile.
        head.headers = detach(&head.headers).collect();
        let mut body = Vec::new();
        let limit = self.pool.header_timeout();
        let mut buffer = Buffer {
            bytes: &mut body,
            memory: &mut self.written_poll.memory,
            // Runners that take nothing of their own jobs have been dropped long before.
            wait_until: Instant::now() + limit * 4 / 5,
        };
        let reading = timeout(limit, buffer.fill(download));
        let read = self.place.keep_during(reading).await;

        let response = Response::from_parts(head, Bytes::from(body));
        let is_job = response.status() == StatusCode::CREATED;
        let job = is_job.then(|| Job::new(response.body(), self.written_poll));
        match read.unwrap_or(Err(Error::Timeout)) {
            Ok(()) => Exchanged::Answered(Box::new(FromGitLab { response, job })),
            Err(error) => Exchanged::Failed(self.pool.report(error)),
        }
    }
}

/// Rails' own time, in seconds.
fn stated_runtime(headers: &HeaderMap) -> Option<Duration> {
    let seconds = headers.get("x-runtime")?.to_str().ok()?.parse().ok()?;
    Duration::try_from_secs_f64(seconds).ok()
}

/// Without memory for it, an answer waits in the upstream's socket for a time, and is then read
/// regardless: a job is never the one to go.
struct Buffer<'a> {
    bytes: &'a mut Vec<u8>,
    memory: &'a mut Charge,
    wait_until: Instant,
}

impl Buffer<'_> {
    async fn fill(&mut self, mut download: Download) -> Result<(), Error> {
        self.reserve(download.size_hint().lower() as usize).await?;
        while let Some(frame) = download.frame().await {
            let data = frame
                .map_err(Error::Failed)?
                .into_data()
                .unwrap_or_default();
            self.reserve(data.len()).await?;
            self.bytes.extend_from_slice(&data);
        }
        Ok(())
    }

    async fn reserve(&mut self, more: usize) -> Result<(), Error> {
        let (needed, had) = (self.bytes.len().saturating_add(more), self.bytes.capacity());
        if needed > LARGEST_ANSWER {
            return Err(Error::Unusable("it is larger than 64 MiB"));
        }
        if needed > had {
            let capacity = needed.max(2 * had);
            (self.memory.add_for_job(capacity - had, self.wait_until)).await;
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        Ok(())
    }
}
