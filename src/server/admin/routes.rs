//! The routes for probes and Prometheus. Readiness follows the drain and nothing else: if it
//! followed Redis or the upstreams, every pod would leave the balancer together.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE},
};
use tokio::{
    sync::Mutex,
    task::{JoinError, spawn_blocking},
};
use tower::{ServiceBuilder, util::BoxCloneSyncService};
use tower_http::{set_header::SetResponseHeaderLayer, timeout::TimeoutLayer};

use super::runners::{Denial, RunnersPage};
use crate::process::Process;

const TIMEOUT: Duration = Duration::from_secs(10);
const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";

type Page = Response<Full<Bytes>>;
pub type Routes = BoxCloneSyncService<Request<Incoming>, Page, Infallible>;

/// Makes one page at a time, on a thread that may block. That work goes on if its request is
/// dropped, so requests wait here, where they can be.
#[derive(Default)]
struct Renderer(Arc<Mutex<()>>);

impl Renderer {
    async fn run<T: Send + 'static>(
        &self,
        render: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        let turn = self.0.clone().lock_owned().await;
        spawn_blocking(move || (render(), turn).0).await
    }
}

#[derive(Default)]
struct Renderers {
    metrics: Renderer,
    runners: Renderer,
}

pub fn routes(process: Process, runners: RunnersPage) -> Routes {
    let (runners, renderers) = (Arc::new(runners), Arc::<Renderers>::default());
    let service = ServiceBuilder::new()
        .layer(SetResponseHeaderLayer::overriding(
            CACHE_CONTROL,
            HeaderValue::from_static("no-store"),
        ))
        .layer(TimeoutLayer::with_status_code(
            StatusCode::SERVICE_UNAVAILABLE,
            TIMEOUT,
        ))
        .service_fn(move |request| {
            route(request, process.clone(), runners.clone(), renderers.clone())
        });
    BoxCloneSyncService::new(service)
}

async fn route(
    request: Request<Incoming>,
    process: Process,
    runners: Arc<RunnersPage>,
    renderers: Arc<Renderers>,
) -> Result<Page, Infallible> {
    let Process {
        lifecycle,
        budget,
        metrics,
    } = process;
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
    let (head, _) = request.into_parts();
    Ok(match (head.uri.clone().path(), lifecycle.is_draining()) {
        ("/livez", _) => answer(OK, TEXT, "alive\n"),
        ("/readyz", false) => answer(OK, TEXT, "ready\n"),
        ("/readyz", true) => answer(UNAVAILABLE, TEXT, "draining\n"),
        // The route of Workhorse's health listener.
        ("/readiness", false) => answer(OK, JSON, r#"{"checks":{},"ready":true}"#),
        ("/readiness", true) => answer(UNAVAILABLE, JSON, r#"{"checks":{},"ready":false}"#),
        // The process figures come from files, which may be slow to read.
        ("/metrics", _) => {
            match renderers
                .metrics
                .run(move || metrics.render(&lifecycle, &budget, &runners.driver.sets()))
                .await
            {
                Ok(Ok(text)) => answer(OK, prometheus::TEXT_FORMAT, text),
                _ => answer(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    TEXT,
                    "cannot gather metrics\n",
                ),
            }
        }
        ("/runners", _) => match renderers.runners.run(move || runners.render(&head)).await {
            Ok(Ok(json)) => answer(OK, JSON, json),
            Ok(Err(Denial { status, problem })) => {
                let mut denial = answer(status, TEXT, problem);
                if status == StatusCode::UNAUTHORIZED {
                    let scheme = HeaderValue::from_static("Bearer");
                    denial.headers_mut().insert(WWW_AUTHENTICATE, scheme);
                }
                denial
            }
            Err(_) => answer(
                StatusCode::INTERNAL_SERVER_ERROR,
                TEXT,
                "cannot list the runners\n",
            ),
        },
        _ => answer(
            StatusCode::NOT_FOUND,
            TEXT,
            "try /readyz, /livez, /metrics or /runners\n",
        ),
    })
}

fn answer(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Page {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
