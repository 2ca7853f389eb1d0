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
use tokio::time::{Instant, sleep, timeout};

use super::job::{Custody, Job};
use crate::{
    memory::{Charge, Purpose},
    poll::{
        gate::{Permit, Timing},
        request::detach,
        room::Finding,
    },
    upstream::{Download, Error, Failure, Lease, Outgoing, Pool, Pools},
};

/// Far above any job's description.
const LARGEST_ANSWER: usize = 64 * 1024 * 1024;
/// How often an unanswered poll reconsiders its place at the gate.
const SLOW: Duration = Duration::from_secs(1);
/// After this, it leaves its place to polls that another endpoint would answer.
const HUNG: Duration = Duration::from_secs(10);
/// How long a job waits in the upstream's socket for memory, before it is read regardless. Runners
/// that take nothing of their own jobs have been dropped by then.
const MEMORY_WAIT: Duration = Duration::from_mins(4);
const MEMORY_RETRY: Duration = Duration::from_millis(20);

/// GitLab's answer, read whole.
pub struct FromGitLab {
    pub response: Response<Bytes>,
    pub job: Option<Job>,
}

impl FromGitLab {
    pub(in crate::poll) fn finding(&self) -> Finding {
        let last_update = self.response.headers().get("x-gitlab-last-update");
        match (self.response.status(), last_update) {
            (StatusCode::CREATED, _) => Finding::Job,
            (StatusCode::NO_CONTENT, Some(revision)) => Finding::Empty(revision.into()),
            _ => Finding::Unknown,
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
    /// The one that the poll is written to, which a reload may since have taken out of `pools`.
    pub pool: Arc<Pool>,
    pub pools: Arc<ArcSwap<Pools>>,
    pub permit: Option<Permit>,
    pub custody: Custody,
}

/// Reports the poll as unanswered if it is dropped, as it also is when the drain runs out of time.
struct Unanswered<'a>(Option<&'a Custody>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.0.inspect(|custody| custody.report_unanswered());
    }
}

impl Exchange {
    pub async fn run(mut self, lease: Lease, request: Request<Outgoing>) -> Exchanged {
        let (endpoint, written) = (lease.endpoint().clone(), Instant::now());
        let mut unanswered = Unanswered(Some(&self.custody));
        let mut sending = pin!(lease.send(request));
        let sent = loop {
            if let Ok(sent) = timeout(SLOW, &mut sending).await {
                break sent;
            }
            if written.elapsed() >= HUNG && self.pools.load().jobs.has_responsive_endpoint() {
                self.permit = None;
            } else if let Some(permit) = &mut self.permit {
                permit.mark_slow();
            }
        };
        unanswered
            .0
            .take_if(|_| !matches!(sent, Err(Failure::Sent(_))));
        drop(unanswered);

        let searches = &self.custody.metrics.poll.searches;
        searches.inc_by(u64::from(!matches!(sent, Err(Failure::Unsent(_)))));
        let response = match sent {
            Ok(response) => response,
            Err(Failure::Sent(error)) => return Exchanged::Failed(self.pool.report(error)),
            Err(Failure::Unsent(_)) => return Exchanged::Unsent(self.permit),
        };
        if let Some(permit) = &self.permit {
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
        let reading = read_into(&mut body, download, &mut self.custody.memory);
        let read = timeout(self.pool.header_timeout(), reading).await;

        let response = Response::from_parts(head, Bytes::from(body));
        let is_job = response.status() == StatusCode::CREATED;
        let job = is_job.then(|| Job::new(response.body(), self.custody));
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

async fn read_into(
    body: &mut Vec<u8>,
    mut download: Download,
    memory: &mut Charge,
) -> Result<(), Error> {
    reserve(body, download.size_hint().lower() as usize, memory).await?;
    while let Some(frame) = download.frame().await {
        let data = frame
            .map_err(Error::Failed)?
            .into_data()
            .unwrap_or_default();
        reserve(body, data.len(), memory).await?;
        body.extend_from_slice(&data);
    }
    Ok(())
}

async fn reserve(body: &mut Vec<u8>, more: usize, memory: &mut Charge) -> Result<(), Error> {
    let needed = body.len().saturating_add(more);
    if needed > LARGEST_ANSWER {
        return Err(Error::Unusable("it is larger than 64 MiB"));
    }
    if needed > body.capacity() {
        let capacity = needed.max(2 * body.capacity());
        let growth = capacity - body.capacity();
        let give_up = Instant::now() + MEMORY_WAIT;
        while !memory.try_add(Purpose::Job, growth) {
            if Instant::now() >= give_up {
                memory.add(growth);
                break;
            }
            sleep(MEMORY_RETRY).await;
        }
        body.reserve_exact(capacity - body.len());
    }
    Ok(())
}
