//! The routes for probes and Prometheus. Readiness follows the drain and nothing else: if it
//! followed Redis or the upstreams, every pod would leave the balancer together.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderValue},
};
use tokio::task::spawn_blocking;
use tower::{ServiceBuilder, util::BoxCloneSyncService};
use tower_http::{set_header::SetResponseHeaderLayer, timeout::TimeoutLayer};

use super::Metrics;
use crate::lifecycle::Lifecycle;

const TIMEOUT: Duration = Duration::from_secs(10);
const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";

type Answer = Response<Full<Bytes>>;
pub type Routes = BoxCloneSyncService<Request<Incoming>, Answer, Infallible>;

pub fn routes(lifecycle: Arc<Lifecycle>, metrics: Arc<Metrics>) -> Routes {
    let service = ServiceBuilder::new()
        .layer(SetResponseHeaderLayer::overriding(
            CACHE_CONTROL,
            HeaderValue::from_static("no-store"),
        ))
        .layer(TimeoutLayer::with_status_code(
            StatusCode::SERVICE_UNAVAILABLE,
            TIMEOUT,
        ))
        .service_fn(move |request| route(request, lifecycle.clone(), metrics.clone()));
    BoxCloneSyncService::new(service)
}

async fn route(
    request: Request<Incoming>,
    lifecycle: Arc<Lifecycle>,
    metrics: Arc<Metrics>,
) -> Result<Answer, Infallible> {
    const OK: StatusCode = StatusCode::OK;
    const UNAVAILABLE: StatusCode = StatusCode::SERVICE_UNAVAILABLE;
    // HAProxy's health checks send OPTIONS unless told otherwise.
    if !matches!(
        *request.method(),
        Method::GET | Method::HEAD | Method::OPTIONS
    ) {
        let mut refusal = answer(StatusCode::METHOD_NOT_ALLOWED, TEXT, "use GET\n");
        refusal
            .headers_mut()
            .insert(ALLOW, HeaderValue::from_static("GET, HEAD, OPTIONS"));
        return Ok(refusal);
    }
    Ok(match (request.uri().path(), lifecycle.is_draining()) {
        ("/livez", _) => answer(OK, TEXT, "alive\n"),
        ("/readyz", false) => answer(OK, TEXT, "ready\n"),
        ("/readyz", true) => answer(UNAVAILABLE, TEXT, "draining\n"),
        // The route of Workhorse's health listener.
        ("/readiness", false) => answer(OK, JSON, r#"{"checks":{},"ready":true}"#),
        ("/readiness", true) => answer(UNAVAILABLE, JSON, r#"{"checks":{},"ready":false}"#),
        // The process figures come from files, which may be slow to read.
        ("/metrics", _) => match spawn_blocking(move || metrics.render(&lifecycle)).await {
            Ok(Ok(text)) => answer(OK, prometheus::TEXT_FORMAT, text),
            _ => answer(
                StatusCode::INTERNAL_SERVER_ERROR,
                TEXT,
                "cannot gather metrics\n",
            ),
        },
        _ => answer(
            StatusCode::NOT_FOUND,
            TEXT,
            "try /readyz, /livez or /metrics\n",
        ),
    })
}

fn answer(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Answer {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
