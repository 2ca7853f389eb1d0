//! Receiving the body of a poll, within its limits.

use std::net::IpAddr;

use bytes::Bytes;
use hyper::{
    Response, StatusCode, Version,
    body::Incoming,
    header::{CONNECTION, HeaderValue},
    http::request,
};
use tokio::{
    select,
    time::{Instant, sleep},
};

use super::{Handled, Peer, PollReply, Reply, refusal, reply::no_content};
use crate::{
    lifecycle::Phase,
    poll::{self, BodyError, Outcome, Poll, Polls, WatchedByHyper},
    server::connection::Shared,
    telemetry::{Held, Record, Refusal},
    upstream::headers,
};

/// A poll that is read whole.
pub struct Arrival {
    pub poll: Box<Poll>,
    pub record: Record,
    pub framing: Framing,
}

impl Arrival {
    /// Serves the poll inside hyper, which drops this future if the runner leaves.
    pub async fn serve_in_place(mut self: Box<Self>, polls: &Polls) -> Response<Reply> {
        self.record.outcome = Some(Outcome::RunnerLeft.label());
        let answer = polls.serve(self.poll, &mut WatchedByHyper).await;
        self.record.outcome = Some(answer.outcome().label());
        Reply::of_poll(answer.into(), self.record)
    }
}

/// What an HTTP/1 answer must know of its request, which is gone by the time it is written.
#[derive(Clone, Copy)]
pub struct Framing {
    pub is_http10: bool,
    pub keeps_alive: bool,
}

impl Framing {
    pub const CLOSE: Self = Self {
        is_http10: false,
        keeps_alive: false,
    };

    /// RFC 9112, section 9.3.
    fn of(head: &request::Parts) -> Self {
        let says = |option| headers::lists(&head.headers, CONNECTION, option);
        let is_http10 = head.version == Version::HTTP_10;
        Self {
            is_http10,
            keeps_alive: !says("close") && (!is_http10 || says("keep-alive")),
        }
    }
}

pub struct Intake<'a> {
    framing: Framing,
    client: Option<IpAddr>,
    is_refused: bool,
    is_evictable: bool,
    shared: &'a Shared,
}

impl<'a> Intake<'a> {
    /// Takes `head` as the client sent it.
    pub fn new(
        head: &request::Parts,
        client: Option<IpAddr>,
        peer: &Peer,
        shared: &'a Shared,
    ) -> Self {
        // An HTTP/2 stream has no descriptor to give back.
        let is_evictable = !peer.is_refused && head.version != Version::HTTP_2;
        Self {
            framing: Framing::of(head),
            client,
            is_refused: peer.is_refused,
            is_evictable,
            shared,
        }
    }

    /// Takes `head` as prepared for the upstream.
    pub async fn read(self, head: request::Parts, body: Incoming, mut record: Record) -> Handled {
        let Shared {
            metrics,
            lifecycle,
            admission,
            timeouts,
            ..
        } = self.shared;
        let _reading = Held::new(&metrics.poll.reading);
        let refuse = |cause, status, problem| {
            metrics.server.refuse(cause);
            refusal(status, problem)
        };
        let response = select! {
            biased;
            body = poll::read_body(body) => match body {
                Ok(_) if self.is_refused => return self.turn_away(no_content(), Outcome::Refused, record),
                Ok(body) => {
                    record.read_bytes = body.len() as u64;
                    let (poll, framing) = (Poll::new(head, body, self.client), self.framing);
                    return Handled::Poll(Box::new(Arrival { poll, record, framing }));
                }
                Err(BodyError::TooLarge) => {
                    refuse(Refusal::PollBodySize, StatusCode::PAYLOAD_TOO_LARGE, "the limit is 32 KiB")
                }
                Err(BodyError::Broken) => {
                    refuse(Refusal::Malformed, StatusCode::BAD_REQUEST, "the body is malformed")
                }
            },
            () = lifecycle.reached(Phase::Finishing) => {
                return self.turn_away(no_content(), Outcome::Drained, record);
            }
            () = admission.evicted(Instant::now()), if self.is_evictable => {
                refusal(StatusCode::REQUEST_TIMEOUT, "the body is slow, and connections are scarce")
            }
            () = sleep(timeouts.poll_body) => {
                refuse(Refusal::PollBodyTimeout, StatusCode::REQUEST_TIMEOUT, "the body took too long")
            }
        };
        self.shared.router.polls.count_unreadable();
        self.turn_away(response, Outcome::Refused, record)
    }

    /// Answers a poll that will not be served. Its body may be unread, so the connection ends.
    pub fn turn_away(
        &self,
        mut response: Response<Bytes>,
        outcome: Outcome,
        mut record: Record,
    ) -> Handled {
        self.shared.router.polls.count(outcome);
        record.outcome = Some(outcome.label());
        response
            .headers_mut()
            .insert(CONNECTION, HeaderValue::from_static("close"));
        Handled::Reply(Reply::of_poll(PollReply::new(response, None), record))
    }
}
