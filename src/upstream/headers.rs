//! Which headers cross the proxy, in each direction.

use hyper::{
    HeaderMap, Method, Version,
    header::{
        CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, Entry, HeaderName, HeaderValue, TE,
        TRAILER, TRANSFER_ENCODING, UPGRADE, VIA,
    },
    http::request,
};

/// As many as a request may have headers.
const MOST_TRAILERS: usize = 100;

/// RFC 9110, section 7.6.1. Paddock also deals with `Expect` itself, and asks for no proxy login.
fn is_hop_by_hop(name: &str) -> bool {
    matches!(
        name,
        "connection"
            | "keep-alive"
            | "proxy-connection"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "te"
            | "transfer-encoding"
            | "upgrade"
            | "expect"
    )
}

/// Whether `name` starts with `prefix` as Rack reads it, to which `_` and `-` are the same.
fn reads_as(name: &str, prefix: &str) -> bool {
    let same = |(sent, known): (u8, u8)| sent == known || (sent, known) == (b'_', b'-');
    name.len() >= prefix.len() && name.bytes().zip(prefix.bytes()).all(same)
}

/// Headers by which Workhorse tells Rails what it may trust, or hand back to it.
fn is_internal(name: &str) -> bool {
    ["gitlab-workhorse", "x-sendfile", "x-accel-mapping"]
        .iter()
        .any(|prefix| reads_as(name, prefix))
}

/// Headers by which a proxy tells who sent a request, and how.
pub fn names_origin(name: &str) -> bool {
    [
        "x-forwarded-",
        "forwarded",
        "x-real-ip",
        "client-ip",
        "x-request-id",
    ]
    .iter()
    .any(|prefix| reads_as(name, prefix))
}

/// What is removed or rewritten as a header must not come back as a trailer, which some servers
/// merge with the headers.
fn may_trail(name: &str) -> bool {
    !(is_hop_by_hop(name) || is_internal(name) || names_origin(name))
}

/// hyper sends only the trailers that `Trailer` announces, so this decides which cross.
fn restrict_trailers(headers: &mut HeaderMap) {
    if !headers.contains_key(TRAILER) {
        return;
    }
    let may_cross = |name: &&[u8]| {
        let name = String::from_utf8_lossy(name).to_ascii_lowercase();
        may_trail(&name) && !lists(headers, CONNECTION, &name)
    };
    let announced = members(headers, TRAILER).take(MOST_TRAILERS);
    let kept: Vec<_> = announced.filter(may_cross).collect();
    match HeaderValue::from_bytes(&kept.join(&b", "[..])) {
        Ok(kept) if !kept.is_empty() => headers.insert(TRAILER, kept),
        _ => headers.remove(TRAILER),
    };
}

/// Over HTTP/2 hyper sends even those that were not announced.
pub(super) fn prepare_response_trailers(trailers: &mut HeaderMap) {
    remove_where(trailers, |_, name| !may_trail(name));
}

/// About how much memory a request's target and headers take.
pub fn weight(head: &request::Parts) -> usize {
    let target = head.uri.path_and_query().map_or(0, |t| t.as_str().len());
    let fields = head.headers.iter();
    fields.fold(target, |sum, (name, value)| {
        sum + name.as_str().len() + value.len() + 96
    })
}

/// The members of a comma-separated header, over all its lines.
pub fn members(headers: &HeaderMap, name: HeaderName) -> impl DoubleEndedIterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines
        .flat_map(|line| line.as_bytes().split(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
}

pub fn lists(headers: &HeaderMap, name: HeaderName, member: &str) -> bool {
    members(headers, name).any(|listed| listed.eq_ignore_ascii_case(member.as_bytes()))
}

pub fn remove_where(headers: &mut HeaderMap, unwanted: impl Fn(&HeaderMap, &str) -> bool) {
    let names = headers
        .keys()
        .filter(|name| unwanted(headers, name.as_str()));
    for name in names.cloned().collect::<Vec<_>>() {
        headers.remove(name);
    }
}

/// Whether `remove_hop_by_hop` has work to do. Most heads give it none, and one pass over their
/// names costs less than looking up each header that it heeds.
fn has_hop_by_hop(headers: &HeaderMap, also: impl Fn(&str) -> bool) -> bool {
    let mut names = headers.keys().map(HeaderName::as_str);
    names.any(|name| is_hop_by_hop(name) || name == "trailer" || also(name))
}

fn remove_hop_by_hop(headers: &mut HeaderMap, also: impl Fn(&str) -> bool) {
    restrict_trailers(headers);
    // Nearly every `Connection` header names no other.
    let is_usual = |option: &[u8]| option.eq_ignore_ascii_case(b"keep-alive");
    let has_options = !members(headers, CONNECTION).all(is_usual);
    remove_where(headers, |headers, name| {
        let is_option = || has_options && name != "host" && lists(headers, CONNECTION, name);
        is_hop_by_hop(name) || also(name) || is_option()
    });
}

/// Other upgrades, such as `h2c`, would turn the proxy into a blind tunnel.
fn is_websocket(headers: &HeaderMap) -> bool {
    lists(headers, UPGRADE, "websocket") && lists(headers, CONNECTION, "upgrade")
}

fn keep_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

fn strip_request(head: &mut request::Parts) {
    let headers = &mut head.headers;
    let upgrades =
        head.version == Version::HTTP_11 && head.method == Method::GET && is_websocket(headers);
    let takes_trailers = lists(headers, TE, "trailers");
    remove_hop_by_hop(headers, is_internal);
    if upgrades {
        keep_websocket(headers);
    }
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
        headers.append(CONNECTION, HeaderValue::from_static("te"));
    }
}

/// Turns a request as it was received into the HTTP/1.1 request to send on.
pub fn prepare_request(head: &mut request::Parts) {
    if has_hop_by_hop(&head.headers, is_internal) {
        strip_request(head);
    }
    let headers = &mut head.headers;
    let via = match head.version {
        Version::HTTP_10 => "1.0 paddock",
        Version::HTTP_2 => "2 paddock",
        _ => "1.1 paddock",
    };
    headers.append(VIA, HeaderValue::from_static(via));
    if head.version == Version::HTTP_2 {
        join_cookies(headers);
    }
    head.version = Version::HTTP_11;
    head.extensions.clear();
}

/// RFC 9113, section 8.2.3.
fn join_cookies(headers: &mut HeaderMap) {
    if let Entry::Occupied(mut cookies) = headers.entry(COOKIE) {
        let crumbs: Vec<_> = cookies.iter().map(HeaderValue::as_bytes).collect();
        if let Ok(joined) = HeaderValue::from_bytes(&crumbs.join(&b"; "[..])) {
            cookies.insert(joined);
        }
    }
}

/// States the framing of a request's body, which hyper would guess from the method.
pub fn frame(headers: &mut HeaderMap, length: Option<u64>) {
    match length {
        Some(0) if !headers.contains_key(CONTENT_LENGTH) => {}
        Some(length) => drop(headers.insert(CONTENT_LENGTH, length.into())),
        None => {
            headers.remove(CONTENT_LENGTH);
            headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
    }
}

/// Strips a response for the client. Returns whether it opens a WebSocket.
pub(super) fn prepare_response(headers: &mut HeaderMap, is_switching: bool) -> bool {
    if !has_hop_by_hop(headers, |_| false) {
        return false;
    }
    let upgrades = is_switching && is_websocket(headers);
    // RFC 9112, section 6.3: a length beside a transfer coding is void.
    let is_coded = headers.contains_key(TRANSFER_ENCODING);
    remove_hop_by_hop(headers, |name| is_coded && name == "content-length");
    if upgrades {
        keep_websocket(headers);
    }
    upgrades
}

/// Names what marks a response as Rails's instructions to Workhorse. These hold credentials.
pub(super) fn meant_for_workhorse(headers: &HeaderMap) -> Option<&'static str> {
    const INTERNAL_TYPE: &[u8] = b"application/vnd.gitlab-workhorse";
    let is_internal_type = |value: &HeaderValue| {
        let start = value.as_bytes().get(..INTERNAL_TYPE.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(INTERNAL_TYPE))
    };
    headers
        .iter()
        .find_map(|(name, value)| match name.as_str() {
            "gitlab-workhorse-send-data" => Some("Gitlab-Workhorse-Send-Data"),
            "x-sendfile" => Some("X-Sendfile"),
            _ => (name == CONTENT_TYPE && is_internal_type(value))
                .then_some("Workhorse's content type"),
        })
}

#[cfg(test)]
mod tests {
    use hyper::Request;

    use super::*;

    fn prepared(version: Version, headers: &[(&str, &str)]) -> Vec<String> {
        let builder = Request::builder().version(version);
        let builder = headers.iter().fold(builder, |builder, (name, value)| {
            builder.header(*name, *value)
        });
        let (mut head, ()) = builder.body(()).unwrap().into_parts();
        prepare_request(&mut head);
        let lines = head
            .headers
            .iter()
            .map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()));
        let mut lines: Vec<_> = lines.collect();
        lines.sort();
        lines
    }

    #[test]
    fn connection_options_go_but_cannot_take_the_host_along() {
        let sent = [
            ("host", "a"),
            ("x-hop", "1"),
            ("connection", "X-Hop , host"),
            ("upgrade", "h2c"),
        ];
        assert_eq!(
            prepared(Version::HTTP_11, &sent),
            ["host: a", "via: 1.1 paddock"]
        );
    }

    #[test]
    fn workhorse_headers_go_however_they_are_spelled() {
        let sent = [
            ("Gitlab-Workhorse", "1"),
            ("gitlab_workhorse-api_request", "1"),
        ];
        assert_eq!(prepared(Version::HTTP_10, &sent), ["via: 1.0 paddock"]);
    }

    #[test]
    fn trailers_are_restricted_even_if_no_header_is_removed() {
        let sent = [("trailer", "X-Real-Ip, X-Sum")];
        assert_eq!(
            prepared(Version::HTTP_11, &sent),
            ["trailer: X-Sum", "via: 1.1 paddock"]
        );
    }

    #[test]
    fn split_cookies_are_joined() {
        let sent = [("cookie", "a=1"), ("cookie", "b=2")];
        assert_eq!(
            prepared(Version::HTTP_2, &sent),
            ["cookie: a=1; b=2", "via: 2 paddock"]
        );
    }
}
