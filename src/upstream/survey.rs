//! Asks an endpoint whether it serves GitLab's poll route, without taking a job.

use std::{io, time::Duration};

use bytes::Bytes;
use hyper::{
    Method, StatusCode,
    header::{CONTENT_TYPE, HeaderValue},
};
use tokio::time::timeout;

use super::{endpoint::Endpoint, upload::Outgoing};
use crate::config::PoolSettings;

/// The wrong server answers at once. One that says nothing for this long is a busy Puma.
const PATIENCE: Duration = Duration::from_secs(3);
/// Rails refuses a poll with no token before it asks its database, and this one only afterwards.
const POLL: &[u8] = br#"{"token":"paddock-check-is-no-runner"}"#;

/// A fault of GitLab's own, which ends without a new setting.
#[derive(Debug, thiserror::Error)]
pub enum Ailment {
    #[error("GitLab answers a poll with {0}, so runners get no jobs here; see Rails' log")]
    Answers(StatusCode),
    #[error("GitLab gave a poll no answer in {PATIENCE:?}; Puma is overloaded or hangs")]
    Silent,
}

/// Sends a poll with a token that no runner has, to which GitLab says 403. It fails only on what
/// shows a wrong address or `root`.
pub async fn try_poll(
    endpoint: &Endpoint,
    settings: &PoolSettings,
    root: &str,
) -> io::Result<Option<Ailment>> {
    let path = format!("{root}/api/v4/jobs/request");
    let mut poll = endpoint.probe(path.parse().map_err(io::Error::other)?);
    *poll.method_mut() = Method::POST;
    *poll.body_mut() = Outgoing::Whole(Bytes::from_static(POLL));
    let json = HeaderValue::from_static("application/json");
    poll.headers_mut().insert(CONTENT_TYPE, json);

    let mut sender = endpoint.connect(settings.connect_timeout).await?;
    let finding = match timeout(PATIENCE, sender.send_request(poll)).await {
        Ok(Err(error)) => format!("got no HTTP answer ({error})"),
        Ok(Ok(answer)) if is_foreign(answer.status()) => format!("got {}", answer.status()),
        Ok(Ok(answer)) => return Ok(ailment(answer.status())),
        Err(_) => return Ok(Some(Ailment::Silent)),
    };
    Err(io::Error::other(format!(
        "a poll to {path} {finding}; see that this is GitLab's port, and check relative_url_root"
    )))
}

fn ailment(status: StatusCode) -> Option<Ailment> {
    let is_ailing = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
    is_ailing.then_some(Ailment::Answers(status))
}

fn is_foreign(status: StatusCode) -> bool {
    status.is_redirection()
        || matches!(
            status,
            StatusCode::OK | StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED
        )
}
