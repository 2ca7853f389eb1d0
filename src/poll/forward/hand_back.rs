//! Telling GitLab that a job reached no runner, in the words that make it retry the job.

use std::{num::NonZeroU64, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use bytes::Bytes;
use hyper::{
    HeaderMap, Request, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE, USER_AGENT},
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::{
    config::UrlRoot,
    upstream::{self, Outgoing, Pools},
};

/// The pause before each attempt, in milliseconds.
const PAUSES: [u64; 7] = [0, 250, 500, 1000, 2000, 4000, 8000];
/// GitLab makes the retry inside the request, which may take it 10 s.
const PATIENCE: Duration = Duration::from_secs(15);
/// The headers of the poll by which GitLab knows the site and the client.
const KEPT: [&str; 4] = [
    "host",
    "x-forwarded-for",
    "x-forwarded-proto",
    "x-request-id",
];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("GitLab answered {0}")]
    Refused(StatusCode),
    #[error(transparent)]
    Upstream(#[from] upstream::Error),
    #[error("the job's token cannot be sent in a header")]
    Unsendable,
}

impl Error {
    fn may_pass(&self) -> bool {
        match self {
            // 202 asks for the update to be sent again.
            Self::Refused(status) => matches!(status.as_u16(), 202 | 409 | 429 | 500..),
            Self::Upstream(_) => true,
            Self::Unsendable => false,
        }
    }
}

pub struct HandBack {
    pools: Arc<ArcSwap<Pools>>,
    root: UrlRoot,
    headers: HeaderMap,
}

impl HandBack {
    pub fn new(pools: &Arc<ArcSwap<Pools>>, root: &UrlRoot, poll: &Request<Outgoing>) -> Self {
        let kept = poll.headers().iter();
        let kept = kept.filter(|(name, _)| KEPT.contains(&name.as_str()));
        Self {
            pools: pools.clone(),
            root: root.clone(),
            headers: kept
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect(),
        }
    }

    /// Repeating it is safe: the retry is a new job, and a finished one takes no update.
    pub async fn send(&self, id: NonZeroU64, token: &str) -> Result<(), Error> {
        let mut result = Ok(());
        for pause in PAUSES {
            sleep(Duration::from_millis(pause)).await;
            result = self.attempt(id, token).await;
            if !result.as_ref().is_err_and(Error::may_pass) {
                break;
            }
        }
        result
    }

    async fn attempt(&self, id: NonZeroU64, token: &str) -> Result<(), Error> {
        // The one reason that GitLab retries without a `retry:` in the pipeline.
        let update =
            json!({"token": token, "state": "failed", "failure_reason": "scheduler_failure"});
        let body = Bytes::from(update.to_string());
        let mut request = Request::put(format!("{}/api/v4/jobs/{id}", self.root.as_str()))
            .header(USER_AGENT, concat!("paddock ", env!("CARGO_PKG_VERSION")))
            .header(CONTENT_TYPE, "application/json")
            .header(CONTENT_LENGTH, body.len())
            .header("job-token", token)
            .body(Outgoing::Whole(body))
            .map_err(|_| Error::Unsendable)?;
        request.headers_mut().extend(self.headers.clone());

        let pool = self.pools.load().jobs.clone();
        let answer = timeout(PATIENCE, pool.send(request)).await;
        let answer = answer.unwrap_or(Err(upstream::Error::Timeout))?;
        let job_status = answer.headers().get("job-status");
        match answer.status() {
            StatusCode::OK => Ok(()),
            // The job has ended, most likely through an earlier attempt whose 200 was lost.
            StatusCode::FORBIDDEN if job_status.is_some_and(|status| status != "running") => Ok(()),
            status => Err(Error::Refused(status)),
        }
    }
}
