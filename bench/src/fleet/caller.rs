//! A runner's HTTP client: Go's redirects, inside gitlab-runner's retries.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::{Request, Response, StatusCode, header};
use tokio::time::sleep;
use url::{Position, Url};

use super::tally::{Counter, Record};
use crate::net::{Client, Failure, Target, full};

// gitlab-runner's own limits.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(600);
const ATTEMPTS: u32 = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// Go's client sends a request this many times at most.
const LONGEST_CHAIN: usize = 10;

/// One kept-alive connection. It counts every answer, even one that a retry then hides.
pub(super) struct Caller {
    pub client: Client,
    record: Arc<Record>,
    counter: Counter,
}

impl Caller {
    pub fn new(target: &Target, record: &Arc<Record>, counter: Counter) -> Self {
        Self {
            client: Client::new(target.clone(), RESPONSE_TIMEOUT),
            record: record.clone(),
            counter,
        }
    }

    /// Returns the last response. A transport error is not retried, and leaves none.
    pub async fn send(&mut self, request: Request<Bytes>) -> Option<Response<Bytes>> {
        let mut attempt = 1;
        loop {
            let response = self.follow(request.clone()).await?;
            match retry_after(&response, attempt) {
                Some(pause) => sleep(pause).await,
                None => return Some(response),
            }
            attempt += 1;
        }
    }

    async fn follow(&mut self, mut request: Request<Bytes>) -> Option<Response<Bytes>> {
        for sent in 1.. {
            let outcome = self.client.send(request.clone().map(full)).await;
            match &outcome {
                Ok(response) if response.status() == StatusCode::TEMPORARY_REDIRECT => {
                    let origin = self.client.target().origin();
                    let next = redirected(&origin, request, response);
                    let Some(next) = next.filter(|_| sent < LONGEST_CHAIN) else {
                        break;
                    };
                    self.record.count(self.counter, &outcome);
                    request = next;
                }
                _ => {
                    self.record.count(self.counter, &outcome);
                    return outcome.ok();
                }
            }
        }
        self.record.count(self.counter, &Err(Failure::Redirect));
        None
    }
}

/// The same request for the new place, with a `Referer`. Unlike Go, it never leaves the target.
fn redirected(
    origin: &str,
    mut request: Request<Bytes>,
    response: &Response<Bytes>,
) -> Option<Request<Bytes>> {
    let from = Url::parse(&format!("{origin}{}", request.uri())).ok()?;
    let to = from.join(text_header(response, "location")?).ok();
    let to = to.filter(|to| to.origin() == from.origin())?;
    *request.uri_mut() = to[Position::BeforePath..Position::AfterQuery]
        .parse()
        .ok()?;
    let referer = from.as_str().parse().ok()?;
    request.headers_mut().insert(header::REFERER, referer);
    Some(request)
}

/// How long to wait before trying again, if `response` to this attempt calls for another.
fn retry_after(response: &Response<Bytes>, attempt: u32) -> Option<Duration> {
    let retried = matches!(response.status().as_u16(), 408 | 429 | 500 | 502..=504 | 512..);
    if !retried || attempt == ATTEMPTS {
        return None;
    }
    Some(
        match text_header(response, "retry-after").and_then(|seconds| seconds.parse().ok()) {
            Some(seconds @ 1..) => Duration::from_secs(seconds),
            _ => FIRST_BACKOFF * fastrand::u32(1..=1 << (attempt - 1)),
        },
    )
}

pub(super) fn text_header<'a>(response: &'a Response<Bytes>, name: &str) -> Option<&'a str> {
    response
        .headers()
        .get(name)?
        .to_str()
        .ok()
        .filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn response(status: u16, retry_after: &str) -> Response<Bytes> {
        Response::builder()
            .status(status)
            .header("retry-after", retry_after)
            .body(Bytes::new())
            .unwrap()
    }

    #[test]
    fn server_errors_get_five_attempts() {
        assert_eq!(retry_after(&response(502, ""), 1), Some(FIRST_BACKOFF));
        assert_eq!(
            retry_after(&response(429, "60"), 4),
            Some(Duration::from_secs(60))
        );
        assert_eq!(retry_after(&response(502, ""), 5), None);
    }

    #[test]
    fn other_statuses_are_final() {
        for status in [201, 204, 403, 409, 501] {
            assert_eq!(retry_after(&response(status, "1"), 1), None, "{status}");
        }
    }

    #[test]
    fn a_location_is_resolved_against_the_request_and_stays_on_the_target() {
        let follow = |location| {
            let request = Request::post("/a/b?old").body(Bytes::new()).unwrap();
            let response = Response::builder().header("location", location);
            let next = redirected(
                "http://localhost",
                request,
                &response.body(Bytes::new()).unwrap(),
            );
            next.map(|next| next.uri().to_string())
        };
        for location in ["?n=1", "b?n=1", "/a/b?n=1", "http://localhost/a/b?n=1"] {
            assert_eq!(follow(location).as_deref(), Some("/a/b?n=1"));
        }
        assert_eq!(follow("//elsewhere.invalid/a/b"), None);
    }
}
