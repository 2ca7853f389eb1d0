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
const PATIENCE: Duration = Duration::from_secs(1);

/// Sends a poll with no token, to which GitLab says 400. It fails only on what shows a wrong
/// address or `root`: GitLab's own errors and delays pass, since they end without a new setting.
pub async fn try_poll(endpoint: &Endpoint, settings: &PoolSettings, root: &str) -> io::Result<()> {
    let path = format!("{root}/api/v4/jobs/request");
    let mut poll = endpoint.probe(path.parse().map_err(io::Error::other)?);
    *poll.method_mut() = Method::POST;
    *poll.body_mut() = Outgoing::Whole(Bytes::from_static(b"{}"));
    let json = HeaderValue::from_static("application/json");
    poll.headers_mut().insert(CONTENT_TYPE, json);

    let mut sender = endpoint.connect(settings.connect_timeout).await?;
    let finding = match timeout(PATIENCE, sender.send_request(poll)).await {
        Ok(Err(error)) => format!("got no HTTP answer ({error})"),
        Ok(Ok(answer)) if is_foreign(answer.status()) => format!("got {}", answer.status()),
        Ok(Ok(_)) | Err(_) => return Ok(()),
    };
    Err(io::Error::other(format!(
        "a poll to {path} {finding}; see that this is GitLab's port, and check relative_url_root"
    )))
}

fn is_foreign(status: StatusCode) -> bool {
    status.is_redirection()
        || matches!(
            status,
            StatusCode::OK | StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED
        )
}
