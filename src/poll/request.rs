//! A copy of a poll that owes nothing to hyper's buffers.

use std::{net::IpAddr, time::SystemTime};

use bytes::Bytes;
use hyper::{
    HeaderMap, Method, Request, Uri,
    header::{CONTENT_TYPE, HeaderName, HeaderValue},
    http::request,
};

use super::{claim::Claim, recall::Recalls};
use crate::{
    memory::Charge,
    telemetry::RunnerName,
    upstream::{Outgoing, headers},
};

pub const LARGEST_BODY: usize = 32 * 1024;
/// On every answer to a poll, with the value `yes`.
pub const POLLING_HEADER: HeaderName = HeaderName::from_static("gitlab-ci-builds-polling");
const PROXY_START: HeaderName = HeaderName::from_static("gitlab-workhorse-proxy-start");

/// A poll, ready to be forwarded.
pub struct Poll {
    pub(super) claim: Claim,
    pub(super) recalls: Recalls,
    pub(super) client: Option<IpAddr>,
    /// `None` if the poll names no token.
    pub(super) name: Option<RunnerName>,
    target: Uri,
    headers: Box<[(HeaderName, HeaderValue)]>,
    body: Bytes,
    _memory: Charge,
}

/// What the router knows of a poll before it has the body.
pub struct PollSource {
    pub client: Option<IpAddr>,
    /// The Job Router relays polls on a route of its own, and follows no recall.
    pub is_relayed: bool,
}

impl Poll {
    /// `head` must already be prepared for the upstream, and `memory` must cover the request.
    pub fn new(
        mut head: request::Parts,
        body: Bytes,
        source: PollSource,
        memory: Charge,
    ) -> Box<Self> {
        let (claim, name) = match is_json(&head.headers) {
            true => Claim::parse(&body),
            false => (Claim::UNREADABLE, None),
        };
        let recalls = match source.is_relayed {
            true => Recalls::Unsupported,
            false => Recalls::of(&head),
        };
        headers::frame(&mut head.headers, Some(body.len() as u64));
        let target = head.uri.path_and_query();
        let target = target.and_then(|target| target.as_str().parse().ok());
        Box::new(Self {
            claim,
            recalls,
            client: source.client,
            name,
            target: target.unwrap_or(head.uri),
            headers: detach(&head.headers).collect(),
            body,
            _memory: memory,
        })
    }

    pub(super) fn to_request(&self) -> Request<Outgoing> {
        let mut request = Request::new(Outgoing::Whole(self.body.clone()));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.target.clone();
        *request.headers_mut() = self.headers.iter().cloned().collect();
        // Rails takes from this how long the request waited for a thread.
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let proxy_start = HeaderValue::from(now.as_nanos() as u64);
        request.headers_mut().insert(PROXY_START, proxy_start);
        request
    }
}

/// Copies each value out of the buffer that it was parsed in, which it would otherwise pin.
pub(super) fn detach(headers: &HeaderMap) -> impl Iterator<Item = (HeaderName, HeaderValue)> {
    let copy = |value: &HeaderValue| HeaderValue::from_bytes(value.as_bytes());
    headers
        .iter()
        .map(move |(name, value)| (name.clone(), copy(value).unwrap_or_else(|_| value.clone())))
}

fn is_json(headers: &HeaderMap) -> bool {
    let media_type = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.as_bytes().split(|b| *b == b';').next());
    media_type.is_some_and(|media_type| {
        media_type
            .trim_ascii()
            .eq_ignore_ascii_case(b"application/json")
    })
}
