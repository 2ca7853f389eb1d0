//! One simulated Puma, which can leave gracefully or abruptly.
//!
//! It works as Puma does under GitLab's `queue_requests false`: a connection is accepted only when
//! a thread is free, and is closed after one answer. The queue is the kernel's own listen queue.

use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hyper::body::Incoming;
use hyper::header::HeaderValue;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::{JoinError, JoinSet};
use tokio::time::sleep;

use super::listener::{Accepted, Listener};
use super::{GitLab, api};
use crate::net::{Address, Io, RequestId};

const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug)]
pub struct PumaOptions {
    /// Requests served at once. GitLab's chart has 16 in all.
    pub threads: usize,
    /// Connections that may wait for a thread. The kernel makes any more try again later.
    pub backlog: u32,
    /// Whether answers carry `X-Runtime`, the time for which the request had its thread.
    pub states_runtime: bool,
}

impl Default for PumaOptions {
    fn default() -> Self {
        Self {
            threads: 16,
            backlog: 1024,
            states_runtime: true,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Serving,
    Failing(StatusCode),
    Draining,
    Closing,
}

/// Dropping an endpoint is a crash: its listener and every connection close at once.
pub struct Endpoint {
    address: Address,
    phase: watch::Sender<Phase>,
    server: JoinSet<()>,
}

impl Endpoint {
    /// Answers 200 while the endpoint serves and 503 once it drains.
    pub const READINESS: &str = "/-/readiness";

    pub(super) fn start(gitlab: GitLab, address: &Address, options: PumaOptions) -> Result<Self> {
        let (listener, address) = Listener::bind(address, options.backlog)
            .with_context(|| format!("cannot listen on {}", address.url()))?;
        let phase = watch::Sender::new(Phase::Serving);
        let puma = Puma {
            gitlab,
            options,
            phase: phase.subscribe(),
        };
        let mut server = JoinSet::new();
        server.spawn(puma.accept(listener));
        Ok(Self {
            address,
            phase,
            server,
        })
    }

    /// The bound address, with the real port.
    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn url(&self) -> String {
        self.address.url()
    }

    /// Answers every request with `status`, until [`Self::recover`].
    pub fn fail_with(&self, status: StatusCode) {
        self.phase.send_replace(Phase::Failing(status));
    }

    pub fn recover(&self) {
        self.phase.send_replace(Phase::Serving);
    }

    /// Like dropping it, and returns once its listener is closed.
    pub async fn crash(mut self) {
        self.server.shutdown().await;
    }

    /// Fails readiness and serves on for `delay`. Then it stops listening, which resets the
    /// connections still queued, and returns when its last request is done.
    pub async fn drain(mut self, delay: Duration) {
        self.phase.send_replace(Phase::Draining);
        sleep(delay).await;
        self.phase.send_replace(Phase::Closing);
        self.server.join_next().await;
    }
}

type Thread = OwnedSemaphorePermit;

#[derive(Clone)]
struct Puma {
    gitlab: GitLab,
    options: PumaOptions,
    phase: watch::Receiver<Phase>,
}

impl Puma {
    async fn accept(self, listener: Listener) {
        let threads = Arc::new(Semaphore::new(self.options.threads));
        let mut connections = JoinSet::new();
        let mut closing = pin!(self.closing());
        loop {
            while connections.try_join_next().is_some() {}
            let next = async {
                let thread = threads.clone().acquire_owned().await.ok();
                (thread, listener.accept().await)
            };
            let (thread, accepted) = tokio::select! {
                biased;
                () = &mut closing => break,
                next = next => next,
            };
            let Ok(accepted) = accepted else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let mut stats = self.gitlab.0.stats.lock();
            stats.connections += 1;
            match accepted {
                Accepted::Open(stream) => {
                    drop(connections.spawn(self.clone().serve(stream, thread)))
                }
                Accepted::PeerClosed => stats.skipped += 1,
            }
        }
        drop(listener);
        connections.join_all().await;
    }

    async fn serve(self, stream: Box<dyn Io>, thread: Option<Thread>) {
        let (thread, traced, visits) = (Mutex::new(thread), OnceLock::new(), &self.gitlab.0.visits);
        let service = service_fn(|request: Request<Incoming>| async {
            if let Some(id) = RequestId::of(request.headers()) {
                visits.begin(*traced.get_or_init(|| id));
            }
            let thread = thread.lock().take();
            let response = self.answer(request, thread).await?;
            visits.update(traced.get(), |visit| visit.status = Some(response.status()));
            Ok::<_, JoinError>(response)
        });
        let mut http = http1::Builder::new();
        http.keep_alive(false).timer(TokioTimer::new());
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
        // A broken connection is the client's to count.
        tokio::select! {
            biased;
            _ = &mut connection => {}
            () = self.closing() => {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
        visits.update(traced.get(), |visit| visit.is_over = true);
    }

    async fn answer(
        &self,
        request: Request<Incoming>,
        thread: Option<Thread>,
    ) -> Result<api::Response, JoinError> {
        let phase = *self.phase.borrow();
        let is_probe = request.uri().path().ends_with(Endpoint::READINESS);
        match phase {
            Phase::Failing(status) => {
                // Closing on an unread body would reset the connection, and hide the status.
                let _ = api::discard(request.into_body()).await;
                return Ok(api::empty(status));
            }
            Phase::Serving if is_probe => return Ok(api::empty(StatusCode::OK)),
            _ if is_probe => return Ok(api::empty(StatusCode::SERVICE_UNAVAILABLE)),
            _ => {}
        }

        // Workhorse receives an upload, so a slow one keeps no thread of Puma's waiting.
        let thread = thread.filter(|_| !api::is_upload(&request));
        let gitlab = self.gitlab.clone();
        // Puma finishes a request whose client has left, which is how jobs get lost. hyper would
        // cancel it, so it runs in a task of its own.
        let rails = tokio::spawn(async move {
            let (_thread, started) = (thread, Instant::now());
            (api::serve(gitlab, request).await, started.elapsed())
        });
        let (mut response, runtime) = rails.await?;
        if self.options.states_runtime
            && let Ok(runtime) = HeaderValue::try_from(format!("{:.6}", runtime.as_secs_f64()))
        {
            response.headers_mut().insert("x-runtime", runtime);
        }
        Ok(response)
    }

    async fn closing(&self) {
        // An error means that the endpoint was dropped, which is closing too.
        let mut phase = self.phase.clone();
        let _ = phase.wait_for(|phase| *phase == Phase::Closing).await;
    }
}
