//! The routes for probes and Prometheus. Readiness follows the drain and nothing else: if it
//! followed Redis or the upstreams, every pod would leave the balancer together.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::Incoming,
    header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderValue, WWW_AUTHENTICATE},
    http::request,
};
use tokio::{
    sync::Mutex,
    task::{JoinError, spawn_blocking},
};
use tower::{ServiceBuilder, util::BoxCloneSyncService};
use tower_http::{set_header::SetResponseHeaderLayer, timeout::TimeoutLayer};

use super::{
    access::Access,
    pages::{Pages, Question},
};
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

struct Shared {
    access: Access,
    pages: Pages,
    metrics_renderer: Renderer,
    pages_renderer: Renderer,
}

pub fn routes(process: Process, access: Access, pages: Pages) -> Routes {
    let shared = Arc::new(Shared {
        access,
        pages,
        metrics_renderer: Renderer::default(),
        pages_renderer: Renderer::default(),
    });
    let service = ServiceBuilder::new()
        .layer(SetResponseHeaderLayer::overriding(
            CACHE_CONTROL,
            HeaderValue::from_static("no-store"),
        ))
        .layer(TimeoutLayer::with_status_code(
            StatusCode::SERVICE_UNAVAILABLE,
            TIMEOUT,
        ))
        .service_fn(move |request| route(request, process.clone(), shared.clone()));
    BoxCloneSyncService::new(service)
}

async fn route(
    request: Request<Incoming>,
    process: Process,
    shared: Arc<Shared>,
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
            let inner = shared.clone();
            match shared
                .metrics_renderer
                .run(move || metrics.render(&lifecycle, &budget, &inner.pages.driver.sets()))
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
        ("/status" | "/runners" | "/notes", _) => private_page(head, shared).await,
        _ => answer(
            StatusCode::NOT_FOUND,
            TEXT,
            "try /readyz, /livez, /metrics, /status or /runners\n",
        ),
    })
}

async fn private_page(request: request::Parts, shared: Arc<Shared>) -> Page {
    let is_welcome = shared.access.admits_host(&request).await;
    let inner = shared.clone();
    let render = move || {
        if !is_welcome && !inner.access.has_token(&request) {
            let advice = "ask from one of the pods, or send the token in admin_token_file as a bearer token\n";
            let mut denial = answer(StatusCode::UNAUTHORIZED, TEXT, advice);
            let scheme = HeaderValue::from_static("Bearer");
            denial.headers_mut().insert(WWW_AUTHENTICATE, scheme);
            return denial;
        }
        match Question::of(&request.uri) {
            Some(question) => answer(StatusCode::OK, JSON, inner.pages.render(&question)),
            None => answer(
                StatusCode::BAD_REQUEST,
                TEXT,
                "ask for ?runner= with a short token, a system id or an address, or ?job= with a number\n",
            ),
        }
    };
    let page = shared.pages_renderer.run(render).await;
    page.unwrap_or_else(|_| {
        answer(
            StatusCode::INTERNAL_SERVER_ERROR,
            TEXT,
            "cannot make the page\n",
        )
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
