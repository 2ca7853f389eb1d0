//! What the access log shows of a request's head, kept for as long as the request lasts.

use std::{borrow::Cow, net::IpAddr};

use hyper::{
    HeaderMap, Version,
    header::{CONTENT_TYPE, HOST, HeaderName, REFERER, USER_AGENT},
    http::request,
};

use super::mask::mask;

/// A logged header or target is cut here, which also bounds what a parked poll can keep.
const LONGEST_FIELD: usize = 2048;

/// Copies of what the log shows. A header value itself would pin hyper's whole read buffer.
pub struct RequestFields {
    pub(super) version: Version,
    pub(super) client: Option<IpAddr>,
    pub(super) port: u16,
    texts: Texts<6>,
    pub(super) content_type: Box<str>,
}

/// Several texts in one allocation, since a parked poll keeps them all.
struct Texts<const N: usize> {
    joined: Box<str>,
    lengths: [u16; N],
}

impl<const N: usize> Texts<N> {
    fn new(texts: [&str; N]) -> Self {
        let texts = texts.map(cut);
        Self {
            joined: texts.concat().into(),
            lengths: texts.map(|text| text.len() as u16),
        }
    }

    fn split(&self) -> [&str; N] {
        let mut rest = &*self.joined;
        self.lengths.map(|length| {
            let text;
            (text, rest) = rest.split_at(length.into());
            text
        })
    }
}

impl RequestFields {
    /// The request id, the method, the host, the target, the referrer and the user agent.
    pub(super) fn texts(&self) -> [&str; 6] {
        self.texts.split()
    }

    pub(super) fn weight(&self) -> usize {
        self.texts.joined.len()
    }

    pub(super) fn on_answer(&mut self, headers: &HeaderMap) {
        self.content_type = cut(&text(headers, CONTENT_TYPE)).into();
    }

    pub fn new(head: &request::Parts, id: &str, client: Option<IpAddr>, port: u16) -> Self {
        let uri = head
            .uri
            .path_and_query()
            .map_or("", |target| target.as_str());
        Self {
            version: head.version,
            client,
            port,
            texts: Texts::new([
                id,
                head.method.as_str(),
                &mask(&text(&head.headers, HOST)),
                &mask(uri),
                &mask(&text(&head.headers, REFERER)),
                &text(&head.headers, USER_AGENT),
            ]),
            content_type: Box::default(),
        }
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> Cow<'_, str> {
    String::from_utf8_lossy(headers.get(name).map_or(&[], |value| value.as_bytes()))
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(LONGEST_FIELD)]
}
