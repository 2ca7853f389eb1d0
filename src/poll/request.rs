//! Reading a poll, and keeping a copy of it that owes nothing to hyper's buffers.

use std::{borrow::Cow, net::IpAddr, sync::Arc, time::SystemTime};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{
    HeaderMap, Method, Request, Uri,
    body::{Body, Incoming},
    header::{CONTENT_TYPE, HeaderName, HeaderValue},
    http::request,
};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::recall::Recalls;
use crate::{
    memory::Charge,
    telemetry::{Directory, ManagerRef, Reason, RunnerName},
    upstream::{Outgoing, headers},
    watch::{Revision, Token},
};

pub const LARGEST_BODY: usize = 32 * 1024;
/// On every answer to a poll, with the value `yes`.
pub const POLLING_HEADER: HeaderName = HeaderName::from_static("gitlab-ci-builds-polling");
const PROXY_START: HeaderName = HeaderName::from_static("gitlab-workhorse-proxy-start");

pub enum BodyError {
    TooLarge,
    Broken,
}

pub async fn read_body(mut body: Incoming) -> Result<Bytes, BodyError> {
    // Checked before the first read, which would invite the body with a `100 Continue`.
    let declared = body.size_hint().lower();
    if declared > LARGEST_BODY as u64 {
        return Err(BodyError::TooLarge);
    }
    let mut bytes = Vec::with_capacity(declared as usize);
    while let Some(frame) = body.frame().await {
        let data = frame
            .map_err(|_| BodyError::Broken)?
            .into_data()
            .unwrap_or_default();
        if bytes.len() + data.len() > LARGEST_BODY {
            return Err(BodyError::TooLarge);
        }
        bytes.extend_from_slice(&data);
    }
    Ok(bytes.into())
}

/// What a poll says about its runner.
#[derive(Debug, PartialEq)]
pub(super) enum Claim {
    Complete {
        token: Token,
        seen: Revision,
    },
    /// Too little to compare with Redis, so GitLab gets to judge the poll.
    Incomplete {
        token: Option<Token>,
        reason: Reason,
    },
}

impl Claim {
    const UNREADABLE: Self = Self::Incomplete {
        token: None,
        reason: Reason::NotJson,
    };

    /// Anything doubtful, such as a repeated key, makes a body unreadable.
    fn parse(body: &[u8]) -> (Self, Option<RunnerName>) {
        #[derive(Deserialize)]
        struct Fields<'a> {
            #[serde(borrow)]
            token: Option<Cow<'a, str>>,
            last_update: Option<String>,
            /// Only for show, so no type of value is wrong here.
            system_id: Option<&'a RawValue>,
        }

        // serde would also fill the fields from an array.
        let is_object = body.trim_ascii_start().starts_with(b"{");
        let (true, Ok(fields)) = (is_object, serde_json::from_slice::<Fields>(body)) else {
            return (Self::UNREADABLE, None);
        };
        let token = fields.token.filter(|token| !token.is_empty());
        let system_id = fields.system_id.map_or("", |id| id.get().trim_matches('"'));
        let name = token
            .as_ref()
            .map(|token| RunnerName::new(token, system_id));
        let seen = fields.last_update.filter(|seen| !seen.is_empty());
        let claim = match (token.map(|token| Token::new(&token)), seen) {
            (Some(token), Some(seen)) => Self::Complete {
                token,
                seen: seen.into(),
            },
            (token, _) => Self::Incomplete {
                token,
                reason: Reason::MissingValues,
            },
        };
        (claim, name)
    }

    pub fn token(&self) -> Option<&Token> {
        match self {
            Self::Complete { token, .. } => Some(token),
            Self::Incomplete { token, .. } => token.as_ref(),
        }
    }
}

/// A poll, ready to be forwarded.
pub struct Poll {
    pub(super) claim: Claim,
    pub(super) recalls: Recalls,
    pub(super) client: Option<IpAddr>,
    name: Option<RunnerName>,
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

    /// `None` if the poll names no token.
    pub fn look_up(&self, directory: &Arc<Directory>) -> Option<ManagerRef> {
        Some(directory.look_up(self.claim.token()?, self.name?, self.client))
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

/// A poll parks only on the values that a full reading of its JSON gives, as GitLab's would.
#[cfg(any(test, fuzzing))]
pub fn fuzz(body: &[u8]) {
    let read = serde_json::from_slice::<serde_json::Value>(body);
    if let (Claim::Complete { token, seen }, Ok(json)) = (Claim::parse(body).0, read) {
        assert_eq!(Some(token), json["token"].as_str().map(Token::new));
        assert_eq!(Some(seen), json["last_update"].as_str().map(Revision::from));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn flaw(body: &str) -> Option<Reason> {
        match Claim::parse(body.as_bytes()).0 {
            Claim::Complete { .. } => None,
            Claim::Incomplete { reason, .. } => Some(reason),
        }
    }

    #[test]
    fn only_an_object_with_both_strings_is_complete() {
        assert_eq!(flaw(r#" {"token":"t","last_update":"v"}"#), None);
        assert_eq!(
            flaw(r#"{"token":"t","last_update":"v","system_id":7}"#),
            None
        );
        for body in [
            r#"{"token":"t"}"#,
            r#"{"token":"","last_update":"v"}"#,
            r#"{"token":null}"#,
        ] {
            assert_eq!(flaw(body), Some(Reason::MissingValues), "{body}");
        }
        let deep = format!(r#"{{"info":{}"#, "[".repeat(30_000));
        for body in [
            "",
            r#"["t","v"]"#,
            r#"{"token":1}"#,
            r#"{"token":"a","token":"b"}"#,
            &deep,
        ] {
            assert_eq!(flaw(body), Some(Reason::NotJson), "{body:.40}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn the_values_come_from_the_top_level_alone(token in "(?s).{1,9}", seen in "(?s).{1,9}", cut: prop::sample::Index) {
            let body = json!({"info": {"token": "decoy"}, "token": token, "last_update": seen});
            let body = body.to_string().into_bytes();
            let expected = Claim::Complete { token: Token::new(&token), seen: seen.into() };
            prop_assert_eq!(Claim::parse(&body).0, expected);
            prop_assert_eq!(Claim::parse(&body[..cut.index(body.len())]).0, Claim::UNREADABLE);
        }
    }
}
