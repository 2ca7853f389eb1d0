//! Receiving the body of a poll, within its limits.

use std::time::Duration;

use bytes::Bytes;
use hyper::{
    Response, StatusCode,
    header::{CONNECTION, HeaderValue},
    http::request,
};
use tokio::{
    select,
    time::{Instant, sleep},
};

use super::{
    request_body::{BodyError, RequestBody},
    response::{ResponseBody, empty, refusal},
    routed::{Arrival, Framing, Routed},
};
use crate::{
    lifecycle::Phase,
    memory::{Ceiling, Charge, Idler},
    poll::{self, Poll, PollSource},
    process::Process,
    telemetry::{Held, Outcome, Record, Refusal, WorkhorseStatus},
    upstream::headers,
};

/// hyper's buffers for HTTP/1, while it waits for the body.
const READING_BYTES: usize = 24 * 1024;
/// A poll's own state while it waits at the gate.
const FORWARDING_BYTES: usize = 4 * 1024;
/// A runner's poll has under 2 KiB, or under 4 with a session server's certificate.
const ORDINARY_BYTES: usize = 8 * 1024;

pub struct Intake {
    pub process: Process,
    pub timeout: Duration,
}

/// How a poll came.
pub struct Envelope {
    pub framing: Framing,
    pub source: PollSource,
    /// Its connection is past the limit.
    pub is_refused: bool,
    pub is_stream: bool,
}

impl Intake {
    /// Takes `head` as prepared for the upstream.
    pub async fn read(
        &self,
        head: request::Parts,
        body: RequestBody,
        envelope: Envelope,
        mut record: Box<Record>,
    ) -> Routed {
        let Process {
            metrics,
            lifecycle,
            budget,
        } = &self.process;
        let no_job = || empty(StatusCode::NO_CONTENT);
        let full = |record| {
            metrics.server.refuse(Refusal::Memory);
            turn_away(no_job(), Outcome::Refused, record)
        };
        let head_bytes = headers::weight(&head);
        let Some(mut memory) = self.charge(head_bytes, &body, &envelope) else {
            return full(record);
        };
        let _reading = Held::new(&metrics.poll.reading);
        let refuse = |cause, status, problem| {
            metrics.server.refuse(cause);
            refusal(status, problem)
        };
        let held = memory.bytes();
        let idler = match envelope.is_stream {
            true => Idler::Request,
            false => Idler::Connection,
        };
        let response = select! {
            biased;
            body = body.into_poll() => match body {
                Ok(_) if envelope.is_refused => return turn_away(no_job(), Outcome::Refused, record),
                Ok(body) => {
                    record.read_bytes = body.len() as u64;
                    let size = head_bytes + body.len();
                    memory.shrink_to(size + FORWARDING_BYTES);
                    // While it was awaited it counted as idle, and so towards no ceiling.
                    if size > ORDINARY_BYTES && !budget.fits(Ceiling::Parking, 0) {
                        return full(record);
                    }
                    let poll = Poll::new(head, body, envelope.source, memory);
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
            () = self.process.evicted(idler, Instant::now(), || held), if !envelope.is_refused => {
                refusal(StatusCode::REQUEST_TIMEOUT, "the body is slow, and the proxy is full")
            }
            () = sleep(self.timeout) => {
                refuse(Refusal::PollBodyTimeout, StatusCode::REQUEST_TIMEOUT, "the body took too long")
            }
        };
        metrics.poll.statuses.count(WorkhorseStatus::BodyReadError);
        turn_away(response, Outcome::Refused, record)
    }

    /// A body of unknown length is taken to be ordinary, but charged as the largest.
    fn charge(&self, head_bytes: usize, body: &RequestBody, envelope: &Envelope) -> Option<Charge> {
        let (budget, length) = (&self.process.budget, body.size_hint());
        let size = |length: u64| head_bytes + length.min(poll::LARGEST_BODY as u64) as usize;
        let ceiling = match size(length.lower()) {
            // It is about to get its 204, and reading it first spares it a reset.
            _ if envelope.is_refused => return Some(budget.nothing()),
            ..=ORDINARY_BYTES => Ceiling::Serving,
            _ => Ceiling::Parking,
        };
        let state = match envelope.is_stream {
            true => FORWARDING_BYTES,
            false => READING_BYTES,
        };
        // hyper keeps the bytes that it parsed, beside the poll's own copy.
        budget.charge(
            ceiling,
            2 * size(length.upper().unwrap_or(u64::MAX)) + state,
        )
    }
}

/// Answers a poll that will not be served. Its body may be unread, so the connection ends.
pub fn turn_away(
    mut response: Response<Bytes>,
    outcome: Outcome,
    mut record: Box<Record>,
) -> Routed {
    record.poll_ended(outcome);
    let close = HeaderValue::from_static("close");
    response.headers_mut().insert(CONNECTION, close);
    Routed::Response(ResponseBody::of_poll(response, record))
}
