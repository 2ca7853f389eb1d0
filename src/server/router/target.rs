//! Brings a request to one form, with a `Host` and a path, or says why it cannot be forwarded.

use hyper::{
    Method, StatusCode, Uri, Version,
    header::{COOKIE, HOST, HeaderValue, MAX_FORWARDS, TRANSFER_ENCODING},
    http::{request, uri::Authority},
};

use crate::{telemetry::Refusal, upstream::headers::members};

/// As hyper allows over HTTP/1.
const MOST_FIELDS: usize = 100;

pub struct Unforwardable {
    pub status: StatusCode,
    pub problem: &'static str,
    pub reason: Refusal,
}

fn bad(problem: &'static str) -> Unforwardable {
    Unforwardable {
        status: StatusCode::BAD_REQUEST,
        problem,
        reason: Refusal::Malformed,
    }
}

pub fn normalize(head: &mut request::Parts) -> Result<(), Unforwardable> {
    if head.method == Method::CONNECT {
        return Err(bad("CONNECT is not served here"));
    }
    // Dropping another coding along with the header would pass on a body that is still encoded.
    if members(&head.headers, TRANSFER_ENCODING).count() > 1 {
        return Err(bad("chunked is the only transfer coding accepted"));
    }
    count_fields(head)?;
    check_form(head)?;
    settle_host(head)?;
    count_hop(head)
}

/// HTTP/2 may split one `Cookie` into a field for each pair (RFC 9113, section 8.2.3).
fn count_fields(head: &request::Parts) -> Result<(), Unforwardable> {
    let crumbs = || head.headers.get_all(COOKIE).iter().skip(1).count();
    if head.headers.len() <= MOST_FIELDS || head.headers.len() - crumbs() <= MOST_FIELDS {
        return Ok(());
    }
    Err(Unforwardable {
        status: StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
        problem: "the limit is 100 fields",
        reason: Refusal::HeaderSize,
    })
}

/// RFC 9112, section 3.2: a path, a whole URL, or for OPTIONS an asterisk.
fn check_form(head: &request::Parts) -> Result<(), Unforwardable> {
    let is_http = match head.uri.scheme_str() {
        Some(scheme) => matches!(scheme, "http" | "https"),
        None => head.uri.authority().is_none(),
    };
    let path = head.uri.path();
    match is_http && (path.starts_with('/') || (path == "*" && head.method == Method::OPTIONS)) {
        true => Ok(()),
        false => Err(bad("the target is neither a path nor an HTTP URL")),
    }
}

/// RFC 9112, section 3.2, and RFC 9113, section 8.3.1: an authority in the target wins.
fn settle_host(head: &mut request::Parts) -> Result<(), Unforwardable> {
    if head.headers.get_all(HOST).iter().count() > 1 {
        return Err(bad("there is more than one Host header"));
    }
    if let Some(authority) = head.uri.authority() {
        let host =
            HeaderValue::from_str(authority.as_str()).map_err(|_| bad("the host is malformed"))?;
        head.headers.insert(HOST, host);
        head.uri = match head.uri.path_and_query() {
            Some(target) => target
                .to_string()
                .parse()
                .map_err(|_| bad("the target is malformed"))?,
            None => Uri::from_static("/"),
        };
    }
    match head.headers.get(HOST).map(HeaderValue::as_bytes) {
        None if head.version != Version::HTTP_10 => Err(bad("there is no Host header")),
        Some(host)
            if !host.is_empty() && (host.contains(&b'@') || Authority::try_from(host).is_err()) =>
        {
            Err(bad("the host is malformed"))
        }
        _ => Ok(()),
    }
}

/// RFC 9110, section 7.6.2.
fn count_hop(head: &mut request::Parts) -> Result<(), Unforwardable> {
    if matches!(head.method, Method::OPTIONS | Method::TRACE)
        && let Some(hops) = head.headers.get_mut(MAX_FORWARDS)
        && let Some(left) = hops.to_str().ok().and_then(|text| text.parse::<u64>().ok())
    {
        let last_hop = Unforwardable {
            status: StatusCode::NOT_IMPLEMENTED,
            ..bad("Max-Forwards ends here")
        };
        *hops = left.checked_sub(1).ok_or(last_hop)?.into();
    }
    Ok(())
}
