//! One runner: its polling loop, its jobs and its retries.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::http::request;
use hyper::{Method, Response, StatusCode, header};
use serde::Deserialize;
use serde_json::json;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{Counts, POLL_PATH, Receipt, Shared, Tally, poll_body, wire};
use crate::Token;
use crate::gitlab::{JobId, JobState};
use crate::net::{Client, full};

// gitlab-runner's own limits.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(600);
const ATTEMPTS: u32 = 5;
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const FORBIDDEN_LIMIT: u32 = 3;
const DISABLED_FOR: Duration = Duration::from_secs(3600);

const JSON: &str = "application/json";

pub(super) async fn run(fleet: Arc<Shared>, token: Token) {
    let interval = fleet.options.check_interval;
    sleep(interval.mul_f64(fastrand::f64())).await;
    let started = Instant::now();
    let mut caller = Caller::new(fleet.clone(), |tally| &mut tally.polls);
    let mut jobs = JoinSet::new();
    let mut last_update = None;
    let mut forbidden = 0;

    loop {
        while jobs.try_join_next().is_some() {}
        let response = caller.poll(&token, last_update.as_deref()).await;
        let status = response.as_ref().map(Response::status);

        // Nothing but a 403 is unhealthy: even a reset or a 502 clears the count.
        forbidden = if status == Some(StatusCode::FORBIDDEN) {
            forbidden + 1
        } else {
            0
        };
        if forbidden == FORBIDDEN_LIMIT {
            fleet.tally.lock().disabled_runners += 1;
            sleep(DISABLED_FOR).await;
            fleet.tally.lock().disabled_runners -= 1;
            forbidden = 0;
        }

        if let Some(response) = response {
            if let Some(value) = text_header(&response, "x-gitlab-last-update") {
                last_update = Some(value.to_owned());
            }
            if let Some(job) = Assignment::read(&response) {
                fleet.receipts.lock().push(Receipt {
                    job: job.id,
                    at: Instant::now(),
                });
                jobs.spawn(job.run(fleet.clone()));
                continue;
            }
        }
        sleep(until_next_check(started.elapsed(), interval)).await;
    }
}

/// Checks come from a ticker, so a runner that is woken waits half an interval on average.
fn until_next_check(running_for: Duration, interval: Duration) -> Duration {
    let overshoot = running_for
        .as_nanos()
        .checked_rem(interval.as_nanos())
        .unwrap_or(0);
    interval - Duration::from_nanos(overshoot as u64)
}

#[derive(Deserialize)]
struct Assignment {
    id: JobId,
    token: String,
}

impl Assignment {
    /// A real runner drops a 201 that is not well-formed JSON, and the job is lost.
    fn read(response: &Response<Bytes>) -> Option<Self> {
        let is_json = text_header(response, "content-type")?.starts_with(JSON);
        (response.status() == StatusCode::CREATED && is_json)
            .then(|| serde_json::from_slice(response.body()).ok())?
    }

    async fn run(self, fleet: Arc<Shared>) {
        let duration = fleet.options.job_duration;
        let mut caller = Caller::new(fleet, |tally| &mut tally.job_calls);
        self.report(&mut caller, JobState::Running).await;
        sleep(duration).await;
        self.send_trace(&mut caller).await;
        self.report(&mut caller, JobState::Success).await;
    }

    async fn report(&self, caller: &mut Caller, state: JobState) {
        let path = format!("/api/v4/jobs/{}", self.id);
        let head = wire::request(&caller.client, Method::PUT, &path, JSON)
            .header("job-token", &self.token);
        caller
            .send(
                head,
                json!({ "token": self.token, "state": state }).to_string(),
            )
            .await;
    }

    async fn send_trace(&self, caller: &mut Caller) {
        let trace = format!("Job {} succeeded\n", self.id);
        let path = format!("/api/v4/jobs/{}/trace?debug_trace=false", self.id);
        let head = wire::request(&caller.client, Method::PATCH, &path, "text/plain")
            .header("job-token", &self.token)
            .header(header::CONTENT_RANGE, format!("0-{}", trace.len() - 1));
        caller.send(head, trace).await;
    }
}

/// A connection that retries as a runner does, and counts every attempt.
struct Caller {
    client: Client,
    fleet: Arc<Shared>,
    counts: fn(&mut Tally) -> &mut Counts,
}

impl Caller {
    fn new(fleet: Arc<Shared>, counts: fn(&mut Tally) -> &mut Counts) -> Self {
        Self {
            client: Client::new(fleet.target.clone(), RESPONSE_TIMEOUT),
            fleet,
            counts,
        }
    }

    async fn poll(&mut self, token: &Token, last_update: Option<&str>) -> Option<Response<Bytes>> {
        let head = wire::request(&self.client, Method::POST, POLL_PATH, JSON)
            .header("runner-token", token.as_str());
        self.fleet.tally.lock().open_polls += 1;
        let response = self.send(head, poll_body(token, last_update)).await;
        self.fleet.tally.lock().open_polls -= 1;
        response
    }

    /// Returns the last response. A transport error is not retried, and leaves none.
    async fn send(&mut self, head: request::Builder, body: String) -> Option<Response<Bytes>> {
        let request = head.body(Bytes::from(body)).ok()?;
        let mut attempt = 1;
        loop {
            let outcome = self.client.send(request.clone().map(full)).await;
            (self.counts)(&mut self.fleet.tally.lock()).record(&outcome);
            let response = outcome.ok()?;
            match retry_after(&response, attempt) {
                Some(pause) => sleep(pause).await,
                None => return Some(response),
            }
            attempt += 1;
        }
    }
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

fn text_header<'a>(response: &'a Response<Bytes>, name: &str) -> Option<&'a str> {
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
    fn a_poll_held_for_fifty_seconds_makes_a_cycle_of_fifty_one() {
        let wait = until_next_check(Duration::from_secs(50), Duration::from_secs(3));
        assert_eq!(wait, Duration::from_secs(1));
    }
}
