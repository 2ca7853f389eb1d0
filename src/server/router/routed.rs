//! What the router hands back to a connection.

use bytes::Bytes;
use hyper::{Response, Version, header::CONNECTION, http::request, upgrade::Upgraded};

use super::response::{Allowance, ResponseBody};
use crate::{poll::Poll, telemetry::Record, upstream::headers};

pub enum Routed {
    Response(Response<ResponseBody>),
    /// A poll that is read whole, for the connection to see through.
    Poll(Arrival),
    /// A 101, and what to join the connection to once it is written.
    Upgrade(Response<ResponseBody>, Box<Tunnel>),
}

impl Routed {
    pub(super) fn local(response: Response<Bytes>, record: Box<Record>) -> Self {
        Self::Response(ResponseBody::whole(response, Some(record)))
    }
}

pub struct Arrival {
    pub poll: Box<Poll>,
    pub record: Box<Record>,
    pub framing: Framing,
}

/// The upstream's side of a WebSocket.
pub struct Tunnel {
    pub upstream: Upgraded,
    pub record: Box<Record>,
    pub allowance: Allowance,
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
    pub(super) fn of(head: &request::Parts) -> Self {
        let says = |option| headers::lists(&head.headers, CONNECTION, option);
        let is_http10 = head.version == Version::HTTP_10;
        Self {
            is_http10,
            keeps_alive: !says("close") && (!is_http10 || says("keep-alive")),
        }
    }
}
