//! GitLab's HTTP routes.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{self, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, StatusCode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::sleep;

use super::database::Offer;
use super::poll::Answer;
use super::{GitLab, INSTANCE_HEADER, Job, JobId, JobState, Tag};
use crate::Manager;
use crate::net::RequestId;

/// A runner sends at most 1 MiB of trace at a time. Uploads are streamed, and have no limit.
const LARGEST_BODY: usize = 2 << 20;
const SLOWEST_PAGE: Duration = Duration::from_secs(10);
/// The one reason for which GitLab retries a job whose pipeline does not ask for it.
const RETRIED_FAILURE: &str = "scheduler_failure";

pub(super) type Response = hyper::Response<Full<Bytes>>;

/// A refusal is a bare status.
type Reply = Result<Response, StatusCode>;

pub(super) async fn serve(gitlab: GitLab, request: Request<Incoming>) -> Response {
    let mut response = route(&gitlab, request).await.unwrap_or_else(empty);
    let instance = gitlab.0.instance.into();
    response.headers_mut().insert(INSTANCE_HEADER, instance);
    response
}

pub(super) fn is_upload(request: &Request<Incoming>) -> bool {
    let path = request.uri().path();
    path.ends_with("/uploads") || path.ends_with("/artifacts")
}

async fn route(gitlab: &GitLab, request: Request<Incoming>) -> Reply {
    let (head, body) = request.into_parts();
    let path = head.uri.path().strip_prefix(&gitlab.0.root);
    let path = path
        .and_then(|path| path.strip_prefix('/'))
        .ok_or(StatusCode::NOT_FOUND)?;
    let segments: Vec<_> = path.split('/').collect();
    let call = (head.method.as_str(), segments.as_slice());

    if let (
        "POST",
        ["api", "v4", "jobs", "request"]
        | [
            "api",
            "v4",
            "internal",
            "ci",
            "job_router",
            "jobs",
            "request",
        ],
    ) = call
    {
        return poll(gitlab, &head, body).await;
    }
    gitlab.0.stats.lock().other_requests += 1;
    match call {
        ("PUT", ["api", "v4", "jobs", id]) => update_job(gitlab, id, &head, body).await,
        ("PATCH", ["api", "v4", "jobs", id, "trace"]) => {
            let chunk = read(body).await?;
            with_running_job(gitlab, id, job_token(&head), |job| {
                append_trace(job, &head, &chunk)
            })
        }
        ("POST", ["api", "v4", "jobs", id, "artifacts"]) => {
            let size = discard(body).await?;
            with_running_job(gitlab, id, job_token(&head), |job| {
                job.artifact_bytes += size;
                json(StatusCode::CREATED, &json!({ "id": job.id }))
            })
        }
        ("POST", ["api", "v4", "runners", "verify"]) => {
            let Credentials { token, .. } = read_json(body).await?;
            gitlab
                .0
                .database
                .lock()
                .runners
                .get(&token.as_str().into())
                .ok_or(StatusCode::FORBIDDEN)?;
            json(StatusCode::OK, &json!({ "id": 1, "token": token }))
        }
        ("POST", ["api", "graphql"]) => {
            let bearer = (head.headers.get(header::AUTHORIZATION))
                .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
            let (status, answer) = gitlab.graphql(bearer, &read_json(body).await?).await;
            json(status, &answer)
        }
        ("GET", ["api", "v4", "version"]) => {
            json(StatusCode::OK, &json!({ "version": "simulated" }))
        }
        ("POST", ["api", "v4", "projects", _, "uploads"]) => json(
            StatusCode::CREATED,
            &json!({ "size": discard(body).await? }),
        ),
        ("POST", ["-", "sim", "jobs"]) => queue_job(gitlab, &head, body).await,
        ("GET", ["-", "sim", "jobs"]) => {
            let jobs: Vec<_> = gitlab
                .0
                .database
                .lock()
                .jobs()
                .iter()
                .map(Job::summary)
                .collect();
            json(StatusCode::OK, &jobs)
        }
        ("GET", ["-", "sim", "jobs", id, "trace"]) => {
            let job = gitlab.job(job_id(id)?).ok_or(StatusCode::NOT_FOUND)?;
            with_header(
                Response::new(job.trace.into()),
                header::CONTENT_TYPE,
                "text/plain",
            )
        }
        ("GET", ["-", "sim", "page", millis]) => {
            let millis = millis.parse().map_err(|_| StatusCode::NOT_FOUND)?;
            sleep(Duration::from_millis(millis).min(SLOWEST_PAGE)).await;
            Ok(empty(StatusCode::OK))
        }
        ("GET", ["-", "sim", "searches", millis]) => {
            let millis = millis.parse().map_err(|_| StatusCode::NOT_FOUND)?;
            json(
                StatusCode::OK,
                &gitlab.searches(Duration::from_millis(millis)),
            )
        }
        ("GET", ["-", "sim", "stats"]) => json(StatusCode::OK, &gitlab.stats()),
        _ => Err(StatusCode::NOT_FOUND),
    }
}

#[derive(Deserialize)]
struct Credentials {
    token: String,
    system_id: Option<String>,
    last_update: Option<String>,
}

async fn poll(gitlab: &GitLab, head: &Parts, body: Incoming) -> Reply {
    let _in_flight = PollInFlight::count(gitlab);
    let poll: Credentials = read_json(body).await?;
    let manager = Manager {
        token: poll.token.as_str().into(),
        // Rails' name for a runner too old to send one.
        system_id: poll.system_id.as_deref().unwrap_or("<legacy>").into(),
    };
    let id = RequestId::of(&head.headers);
    match gitlab.poll(&manager, poll.last_update.as_deref(), id).await {
        Answer::UnknownToken => Err(StatusCode::FORBIDDEN),
        Answer::RateLimited { retry_after } => with_header(
            empty(StatusCode::TOO_MANY_REQUESTS),
            header::RETRY_AFTER,
            &retry_after.as_secs().max(1).to_string(),
        ),
        Answer::RedisIsDown => Err(StatusCode::INTERNAL_SERVER_ERROR),
        Answer::Conflict => Err(StatusCode::CONFLICT),
        Answer::NoJob { last_update } => {
            let name = HeaderName::from_static("x-gitlab-last-update");
            with_header(empty(StatusCode::NO_CONTENT), name, &last_update)
        }
        Answer::Job(offer) => json(StatusCode::CREATED, &assignment(&offer)),
    }
}

struct PollInFlight<'a>(&'a GitLab);

impl<'a> PollInFlight<'a> {
    fn count(gitlab: &'a GitLab) -> Self {
        let mut stats = gitlab.0.stats.lock();
        stats.polls += 1;
        stats.polls_in_flight += 1;
        stats.peak_polls_in_flight = stats.peak_polls_in_flight.max(stats.polls_in_flight);
        Self(gitlab)
    }
}

impl Drop for PollInFlight<'_> {
    fn drop(&mut self) {
        self.0.0.stats.lock().polls_in_flight -= 1;
    }
}

/// Enough for a real runner's shell executor. There is no repository, so nothing is cloned.
fn assignment(offer: &Offer) -> serde_json::Value {
    let job = &offer.job;
    json!({
        "id": job.id,
        "token": job.token(),
        "job_info": {
            "name": "simulated",
            "stage": "test",
            "project_id": 1,
            "project_name": "project",
            "time_in_queue_seconds": job.queued_at.elapsed().as_secs(),
            "queue_size": offer.queue_size,
            "queue_depth": offer.queue_depth,
        },
        "git_info": {
            "repo_url": "http://127.0.0.1/group/project.git",
            "ref": "main",
            "ref_type": "branch",
            "sha": format!("{:040x}", job.id.0),
        },
        "features": { "failure_reasons": ["script_failure", "runner_system_failure", RETRIED_FAILURE] },
        "runner_info": { "timeout": 600 },
        "variables": [{ "key": "GIT_STRATEGY", "value": "none", "public": true }],
        "steps": [{
            "name": "script",
            "script": job.script.lines().collect::<Vec<_>>(),
            "timeout": 600,
            "when": "on_success",
        }],
    })
}

fn job_token(head: &Parts) -> Option<&str> {
    head.headers.get("job-token")?.to_str().ok()
}

fn with_running_job(
    gitlab: &GitLab,
    id: &str,
    token: Option<&str>,
    act: impl FnOnce(&mut Job) -> Reply,
) -> Reply {
    let mut database = gitlab.0.database.lock();
    let job = database.job_mut(job_id(id)?).ok_or(StatusCode::NOT_FOUND)?;
    if token != Some(&job.token()) {
        return Err(StatusCode::FORBIDDEN);
    }
    let response = match job.state {
        JobState::Running => act(job)?,
        _ => empty(StatusCode::FORBIDDEN),
    };
    with_header(
        response,
        HeaderName::from_static("job-status"),
        job.state.name(),
    )
}

#[derive(Deserialize)]
struct Update {
    token: Option<String>,
    state: Option<JobState>,
    failure_reason: Option<String>,
}

async fn update_job(gitlab: &GitLab, id: &str, head: &Parts, body: Incoming) -> Reply {
    let update: Update = read_json(body).await?;
    // Older runners send the token only in the body.
    let token = update.token.as_deref().or(job_token(head));
    let mut is_retried = false;
    let response = with_running_job(gitlab, id, token, |job| {
        if let Some(state @ (JobState::Success | JobState::Failed)) = update.state {
            job.state = state;
        }
        is_retried = job.state == JobState::Failed
            && update.failure_reason.as_deref() == Some(RETRIED_FAILURE)
            && !job.is_last_attempt();
        Ok(empty(StatusCode::OK))
    })?;
    // The answer does not say whether there was a retry.
    if is_retried {
        gitlab.retry(job_id(id)?).await;
        if !gitlab.0.retry_latency.is_zero() {
            sleep(gitlab.0.retry_latency).await;
        }
    }
    Ok(response)
}

/// A chunk that does not start where the trace ends gets 416, which makes the runner rewind.
fn append_trace(job: &mut Job, head: &Parts, chunk: &[u8]) -> Reply {
    let start: usize = (head.headers.get(header::CONTENT_RANGE))
        .and_then(|range| range.to_str().ok()?.split_once('-')?.0.parse().ok())
        .ok_or(StatusCode::BAD_REQUEST)?;
    let status = if start == job.trace.len() {
        job.trace.extend_from_slice(chunk);
        StatusCode::ACCEPTED
    } else {
        StatusCode::RANGE_NOT_SATISFIABLE
    };
    with_header(
        empty(status),
        header::RANGE,
        &format!("0-{}", job.trace.len()),
    )
}

async fn queue_job(gitlab: &GitLab, head: &Parts, body: Incoming) -> Reply {
    let tag = match head.uri.query() {
        Some(query) => query
            .strip_prefix("tag=")
            .and_then(|tag| tag.parse().ok())
            .map(Tag),
        None => Some(Tag::default()),
    };
    let tag = tag.ok_or(StatusCode::BAD_REQUEST)?;
    let id = match str::from_utf8(&read(body).await?).map_err(|_| StatusCode::BAD_REQUEST)? {
        "" => gitlab.queue_job(tag).await,
        script => gitlab.queue_script(tag, script).await,
    };
    json(
        StatusCode::CREATED,
        &gitlab.job(id).as_ref().map(Job::summary),
    )
}

fn job_id(segment: &str) -> Result<JobId, StatusCode> {
    segment
        .parse()
        .map(JobId)
        .map_err(|_| StatusCode::NOT_FOUND)
}

async fn read(body: Incoming) -> Result<Bytes, StatusCode> {
    let body = Limited::new(body, LARGEST_BODY).collect().await;
    body.map(|body| body.to_bytes())
        .map_err(|_| StatusCode::BAD_REQUEST)
}

async fn read_json<T: DeserializeOwned>(body: Incoming) -> Result<T, StatusCode> {
    serde_json::from_slice(&read(body).await?).map_err(|_| StatusCode::BAD_REQUEST)
}

/// Reads a body to its end and returns its size.
pub(super) async fn discard(mut body: Incoming) -> Result<u64, StatusCode> {
    let mut size = 0;
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| StatusCode::BAD_REQUEST)?;
        size += frame.data_ref().map_or(0, |data| data.len() as u64);
    }
    Ok(size)
}

pub(super) fn empty(status: StatusCode) -> Response {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

fn json(status: StatusCode, value: &impl Serialize) -> Reply {
    let text = serde_json::to_string(value).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    with_header(
        empty(status).map(|_| (text + "\n").into()),
        header::CONTENT_TYPE,
        "application/json",
    )
}

fn with_header(mut response: Response, name: HeaderName, value: &str) -> Reply {
    let value = HeaderValue::from_str(value).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    response.headers_mut().insert(name, value);
    Ok(response)
}
