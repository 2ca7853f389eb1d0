//! What gitlab-runner 19 puts on the wire.

use std::sync::LazyLock;

use bytes::Bytes;
use hyper::http::{self, request};
use hyper::{Method, Request, header};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::net::Client;
use crate::{Manager, Token};

pub const POLL_PATH: &str = "/api/v4/jobs/request";
pub const JOB_ROUTER_POLL_PATH: &str = "/api/v4/internal/ci/job_router/jobs/request";

pub(super) const JSON: &str = "application/json";
const USER_AGENT: &str = "gitlab-runner 19.4.0 (simulated by paddock-bench; linux/amd64)";

/// The shell executor's features. They are most of a poll, and a proxy has to parse past them.
const SUPPORTED: &str = "artifacts artifacts_exclude cache cancel_gracefully cancelable \
    fallback_cache_keys job_inputs masking multi_build_steps native_steps_integration \
    raw_variables refspecs return_exit_code session shared terminal trace_checksum trace_reset \
    trace_size two_phase_job_commit upload_multiple_artifacts upload_raw_artifacts variables \
    vault_secrets";
const UNSUPPORTED: &str = "image image_executor_opts proxy service_executor_opts \
    service_multiple_aliases service_variables services";

static INFO: LazyLock<Box<RawValue>> = LazyLock::new(|| {
    let flags = |names: &'static str, on| {
        names
            .split(' ')
            .map(move |name| (name.to_owned(), Value::Bool(on)))
    };
    let features: Map<_, _> = flags(SUPPORTED, true)
        .chain(flags(UNSUPPORTED, false))
        .collect();
    let info = json!({
        "name": "gitlab-runner", "version": "19.4.0", "revision": "00000000",
        "platform": "linux", "architecture": "amd64", "executor": "shell", "shell": "bash",
        "features": features, "config": { "gpus": "" },
    });
    serde_json::value::to_raw_value(&info).expect("a JSON value serialises")
});

/// A poll of about 1 KB, with the token near its end. A runner's first has no `last_update`.
pub fn poll_body(token: &Token, last_update: Option<&str>) -> String {
    manager_poll_body(&token.clone().into(), last_update)
}

/// Like [`poll_body`], for one of several managers of a token.
pub fn manager_poll_body(manager: &Manager, last_update: Option<&str>) -> String {
    #[derive(Serialize)]
    struct Poll<'a> {
        info: &'a RawValue,
        token: &'a str,
        system_id: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        last_update: Option<&'a str>,
    }
    let poll = Poll {
        info: &INFO,
        token: manager.token.as_str(),
        system_id: manager.system_id.as_str(),
        last_update,
    };
    serde_json::to_string(&poll).expect("strings serialise")
}

/// The whole request, headers included.
pub fn poll(
    client: &Client,
    manager: &Manager,
    last_update: Option<&str>,
) -> http::Result<Request<Bytes>> {
    request(client, Method::POST, POLL_PATH, JSON)
        .header("runner-token", manager.token.as_str())
        .body(manager_poll_body(manager, last_update).into())
}

/// Starts a request with the headers that every call of a runner has.
pub(super) fn request(
    client: &Client,
    method: Method,
    path: &str,
    content_type: &str,
) -> request::Builder {
    client
        .request(method, path)
        .header(header::USER_AGENT, USER_AGENT)
        .header(header::ACCEPT, "application/json")
        .header(header::ACCEPT_ENCODING, "gzip")
        .header(header::CONTENT_TYPE, content_type)
        .header("x-request-id", crate::token::random_hex())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_poll_is_as_large_as_a_real_runners() {
        let token = Token::numbered(7);
        let body = poll_body(&token, Some(&crate::token::random_hex()));
        assert_eq!(body.len(), 998);
        assert_eq!(body.find("\"token\""), Some(853));
    }
}
