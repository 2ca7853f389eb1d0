//! Receiving the body of a poll, within its limits.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use hyper::{
    Response, StatusCode,
    body::{Body, Incoming},
    header::{CONNECTION, HeaderValue},
    http::request,
};
use tokio::{
    select,
    time::{Instant, sleep},
};

use super::{
    response::{ResponseBody, empty, refusal},
    routed::{Arrival, Framing, Routed},
};
use crate::{
    lifecycle::Phase,
    memory::{Charge, Purpose},
    poll::{self, BodyError, Poll, PollSource},
    process::Process,
    server::admission::Admission,
    telemetry::{Directory, Held, Outcome, Record, Refusal, WorkhorseStatus},
    upstream::headers,
};

/// hyper's buffers for HTTP/1, while it waits for the body.
const READING_BYTES: usize = 24 * 1024;
/// A poll's own state while it waits at the gate.
const FORWARDING_BYTES: usize = 4 * 1024;
/// A runner's poll has under 2 KiB, or under 4 with a session server's certificate.
const ORDINARY_BYTES: usize = 8 * 1024;

pub struct Intake {
    pub admission: Arc<Admission>,
    pub directory: Arc<Directory>,
    pub process: Process,
    pub timeout: Duration,
}

/// How a poll came.
pub struct Envelope {
    pub framing: Framing,
    pub source: PollSource,
    /// Its connection is past the limit.
    pub is_refused: bool,
    /// An HTTP/2 stream has no descriptor to give back.
    pub is_stream: bool,
}

impl Intake {
    /// Takes `head` as prepared for the upstream.
    pub async fn read(
        &self,
        head: request::Parts,
        body: Incoming,
        envelope: Envelope,
        mut record: Box<Record>,
    ) -> Routed {
        let Process {
            metrics, lifecycle, ..
        } = &self.process;
        let no_job = || empty(StatusCode::NO_CONTENT);
        let Some(mut memory) = self.charge(&head, &body, &envelope) else {
            metrics.server.refuse(Refusal::Memory);
            return turn_away(no_job(), Outcome::Refused, record);
        };
        let _reading = Held::new(&metrics.poll.reading);
        let refuse = |cause, status, problem| {
            metrics.server.refuse(cause);
            refusal(status, problem)
        };
        let is_evictable = !envelope.is_refused && !envelope.is_stream;
        let response = select! {
            biased;
            body = poll::read_body(body) => match body {
                Ok(_) if envelope.is_refused => return turn_away(no_job(), Outcome::Refused, record),
                Ok(body) => {
                    record.read_bytes = body.len() as u64;
                    memory.shrink_to(headers::weight(&head) + body.len() + FORWARDING_BYTES);
                    let poll = Poll::new(head, body, envelope.source, memory);
                    record.manager = poll.look_up(&self.directory);
                    return Routed::Poll(Arrival { poll, record, framing: envelope.framing });
                }
                Err(BodyError::TooLarge) => {
                    refuse(Refusal::PollBodySize, StatusCode::PAYLOAD_TOO_LARGE, "the limit is 32 KiB")
                }
                Err(BodyError::Broken) => {
                    refuse(Refusal::Malformed, StatusCode::BAD_REQUEST, "the body is malformed")
                }
            },
            () = lifecycle.reached(Phase::Finishing) => {
                return turn_away(no_job(), Outcome::Drained, record);
            }
            () = self.admission.evicted(Instant::now()), if is_evictable => {
                refusal(StatusCode::REQUEST_TIMEOUT, "the body is slow, and connections are scarce")
            }
            () = sleep(self.timeout) => {
                refuse(Refusal::PollBodyTimeout, StatusCode::REQUEST_TIMEOUT, "the body took too long")
            }
        };
        metrics.poll.statuses.count(WorkhorseStatus::BodyReadError);
        turn_away(response, Outcome::Refused, record)
    }

    fn charge(
        &self,
        head: &request::Parts,
        body: &Incoming,
        envelope: &Envelope,
    ) -> Option<Charge> {
        let budget = &self.process.budget;
        let declared = body.size_hint().exact().unwrap_or(u64::MAX);
        let size = headers::weight(head) + declared.min(poll::LARGEST_BODY as u64) as usize;
        let purpose = match size {
            // It is about to get its 204, and reading it first spares it a reset.
            _ if envelope.is_refused => return Some(budget.nothing()),
            ..=ORDINARY_BYTES => Purpose::Brief,
            _ => Purpose::Lasting,
        };
        let state = match envelope.is_stream {
            true => FORWARDING_BYTES,
            false => READING_BYTES,
        };
        // hyper keeps the bytes that it parsed, beside the poll's own copy.
        budget.charge(purpose, 2 * size + state)
    }
}

/// Answers a poll that will not be served. Its body may be unread, so the connection ends.
pub fn turn_away(
    mut response: Response<Bytes>,
    outcome: Outcome,
    mut record: Box<Record>,
) -> Routed {
    record.ended(outcome);
    let close = HeaderValue::from_static("close");
    response.headers_mut().insert(CONNECTION, close);
    Routed::Response(ResponseBody::of_poll(response, record))
}
