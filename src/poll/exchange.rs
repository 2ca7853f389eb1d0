//! A poll that is being written upstream.
//!
//! GitLab marks a job running before it answers, so from here on the poll is never replayed,
//! cancelled or answered in GitLab's place. It runs in a task of its own, which neither the
//! runner's departure nor the drain can drop; only the upstream's timeout ends it.

use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::{Request, Response, StatusCode, header::HeaderValue};
use tokio::time::timeout;

use super::{Job, Outcome, Relayed, gate::Permit};
use crate::{
    lifecycle::InFlight,
    telemetry::Metrics,
    upstream::{Download, Error, Failure, Lease, Outgoing, Pool},
};

/// Far above any job's description, and the gate bounds how many are held at once.
const LARGEST_ANSWER: usize = 64 * 1024 * 1024;

pub struct Exchange {
    pub pool: Arc<Pool>,
    pub metrics: Arc<Metrics>,
    pub in_flight: InFlight,
    pub permit: Permit,
}

pub enum Exchanged {
    Answered(Box<Relayed>),
    /// Nothing was written, so the poll keeps its place and may try again.
    Unsent(Permit),
    Failed(Error),
}

impl Exchange {
    pub async fn run(self, lease: Lease, request: Request<Outgoing>) -> Exchanged {
        let request_id = request.headers().get("x-request-id").cloned();
        match lease.send(request).await {
            Ok(response) => self.receive(response, request_id).await,
            Err(Failure::Unsent(_)) => Exchanged::Unsent(self.permit),
            Err(Failure::Sent(error)) => Exchanged::Failed(self.pool.report(error)),
        }
    }

    /// Reads the answer whole, so that a slow runner does not keep a place at the gate.
    async fn receive(
        self,
        response: Response<Download>,
        request_id: Option<HeaderValue>,
    ) -> Exchanged {
        let (head, download) = response.into_parts();
        let mut body = Vec::new();
        let read = timeout(self.pool.header_timeout(), read_into(&mut body, download)).await;

        let response = Response::from_parts(head, bytes::Bytes::from(body));
        let job = (response.status() == StatusCode::CREATED).then(|| {
            Job::new(
                response.body().clone(),
                request_id,
                self.metrics,
                self.in_flight,
            )
        });
        match read.unwrap_or(Err(Error::Timeout)) {
            Ok(()) => Exchanged::Answered(Box::new(Relayed {
                response,
                job,
                outcome: Outcome::Forwarded,
            })),
            Err(error) => Exchanged::Failed(self.pool.report(error)),
        }
    }
}

async fn read_into(body: &mut Vec<u8>, mut download: Download) -> Result<(), Error> {
    while let Some(frame) = download.frame().await {
        body.extend_from_slice(
            &frame
                .map_err(Error::Failed)?
                .into_data()
                .unwrap_or_default(),
        );
        if body.len() > LARGEST_ANSWER {
            return Err(Error::Unusable("it is larger than 64 MiB"));
        }
    }
    Ok(())
}
