//! Reading a poll, and keeping a copy of it that owes nothing to hyper's buffers.

use std::{borrow::Cow, net::IpAddr};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::{
    HeaderMap, Method, Request, Uri,
    body::{Body, Incoming},
    header::{CONTENT_TYPE, HeaderName, HeaderValue},
    http::request,
};
use serde::Deserialize;

use crate::{
    upstream::{Outgoing, headers},
    watch::{Revision, Token},
};

const LARGEST_BODY: usize = 32 * 1024;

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
    let mut bytes = Vec::new();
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
    Complete { token: Token, seen: Revision },
    Flawed { token: Option<Token>, flaw: Flaw },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Flaw {
    NotJson,
    MissingValues,
}

impl Claim {
    const UNREADABLE: Self = Self::Flawed {
        token: None,
        flaw: Flaw::NotJson,
    };

    /// Anything doubtful, such as a repeated key, is a flaw: GitLab then gets to judge it.
    fn parse(body: &[u8]) -> Self {
        #[derive(Deserialize)]
        struct Fields<'a> {
            #[serde(borrow)]
            token: Option<Cow<'a, str>>,
            last_update: Option<String>,
        }

        // serde would also fill the fields from an array.
        let is_object = body.trim_ascii_start().starts_with(b"{");
        let (true, Ok(fields)) = (is_object, serde_json::from_slice::<Fields>(body)) else {
            return Self::UNREADABLE;
        };
        let token = fields
            .token
            .filter(|token| !token.is_empty())
            .map(|token| Token::new(&token));
        match (token, fields.last_update.filter(|seen| !seen.is_empty())) {
            (Some(token), Some(seen)) => Self::Complete {
                token,
                seen: seen.into(),
            },
            (token, _) => Self::Flawed {
                token,
                flaw: Flaw::MissingValues,
            },
        }
    }

    pub fn token(&self) -> Option<&Token> {
        match self {
            Self::Complete { token, .. } => Some(token),
            Self::Flawed { token, .. } => token.as_ref(),
        }
    }
}

/// A poll, ready to be forwarded.
pub struct Poll {
    pub(super) claim: Claim,
    pub(super) client: Option<IpAddr>,
    target: Uri,
    headers: Box<[(HeaderName, HeaderValue)]>,
    body: Bytes,
}

impl Poll {
    /// `head` must already be prepared for the upstream.
    pub fn new(mut head: request::Parts, body: Bytes, client: Option<IpAddr>) -> Box<Self> {
        let claim = if is_json(&head.headers) {
            Claim::parse(&body)
        } else {
            Claim::UNREADABLE
        };
        headers::frame(&mut head.headers, Some(body.len() as u64));
        let target = head
            .uri
            .path_and_query()
            .and_then(|target| target.as_str().parse().ok());
        let target = target.unwrap_or(head.uri);
        Box::new(Self {
            claim,
            client,
            target,
            headers: detach(&head.headers).collect(),
            body,
        })
    }

    pub(super) fn to_request(&self) -> Request<Outgoing> {
        let mut request = Request::new(Outgoing::Whole(self.body.clone()));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.target.clone();
        *request.headers_mut() = self.headers.iter().cloned().collect();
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn flaw(body: &str) -> Option<Flaw> {
        match Claim::parse(body.as_bytes()) {
            Claim::Complete { .. } => None,
            Claim::Flawed { flaw, .. } => Some(flaw),
        }
    }

    #[test]
    fn only_an_object_with_both_strings_is_complete() {
        assert_eq!(flaw(r#" {"token":"t","last_update":"v"}"#), None);
        for body in [
            r#"{"token":"t"}"#,
            r#"{"token":"","last_update":"v"}"#,
            r#"{"token":null}"#,
        ] {
            assert_eq!(flaw(body), Some(Flaw::MissingValues), "{body}");
        }
        let deep = format!(r#"{{"info":{}"#, "[".repeat(30_000));
        for body in [
            "",
            r#"["t","v"]"#,
            r#"{"token":1}"#,
            r#"{"token":"a","token":"b"}"#,
            &deep,
        ] {
            assert_eq!(flaw(body), Some(Flaw::NotJson), "{body:.40}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn the_values_come_from_the_top_level_alone(token in "(?s).{1,9}", seen in "(?s).{1,9}", cut: prop::sample::Index) {
            let body = json!({"info": {"token": "decoy"}, "token": token, "last_update": seen});
            let body = body.to_string().into_bytes();
            let expected = Claim::Complete { token: Token::new(&token), seen: seen.into() };
            prop_assert_eq!(Claim::parse(&body), expected);
            prop_assert_eq!(Claim::parse(&body[..cut.index(body.len())]), Claim::UNREADABLE);
        }
    }
}
