//! A job, as its runner sees it.

use std::time::Duration;

use bytes::Bytes;
use hyper::{Method, Response, StatusCode, header};
use serde::Deserialize;
use serde_json::json;
use tokio::time::sleep;

use super::caller::{Caller, text_header};
use super::wire::{self, JSON};
use crate::gitlab::{JobId, JobState};

#[derive(Deserialize)]
pub(super) struct Assignment {
    pub id: JobId,
    token: String,
}

impl Assignment {
    /// A real runner drops a 201 that is not well-formed JSON, and the job is lost.
    pub fn read(response: &Response<Bytes>) -> Option<Self> {
        let is_json = text_header(response, "content-type")?.starts_with(JSON);
        (response.status() == StatusCode::CREATED && is_json)
            .then(|| serde_json::from_slice(response.body()).ok())?
    }

    pub async fn run(self, mut caller: Caller, duration: Duration) {
        self.report(&mut caller, JobState::Running).await;
        sleep(duration).await;
        self.send_trace(&mut caller).await;
        self.report(&mut caller, JobState::Success).await;
    }

    async fn report(&self, caller: &mut Caller, state: JobState) -> Option<Response<Bytes>> {
        let path = format!("/api/v4/jobs/{}", self.id);
        let update = json!({ "token": self.token, "state": state }).to_string();
        let request = wire::request(&caller.client, Method::PUT, &path, JSON)
            .header("job-token", &self.token)
            .body(update.into());
        caller.send(request.ok()?).await
    }

    async fn send_trace(&self, caller: &mut Caller) -> Option<Response<Bytes>> {
        let trace = format!("Job {} succeeded\n", self.id);
        let path = format!("/api/v4/jobs/{}/trace?debug_trace=false", self.id);
        let request = wire::request(&caller.client, Method::PATCH, &path, "text/plain")
            .header("job-token", &self.token)
            .header(header::CONTENT_RANGE, format!("0-{}", trace.len() - 1))
            .body(trace.into());
        caller.send(request.ok()?).await
    }
}
