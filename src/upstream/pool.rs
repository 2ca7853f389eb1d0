//! Finding a connection for a request, and deciding when it may be tried again.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use hyper::{Request, Response, body::Body};
use rustix::io::Errno;
use tokio::time::Instant;
use tracing::warn;

use super::{
    discovery::{Endpoints, Finding},
    download::Download,
    endpoint::{Choice, Endpoint},
    error::Error,
    health::Event,
    lease::{Failure, Lease},
    survey::Ailment,
    transfer::{Stall, Transfer, may_pause},
    upload::Outgoing,
};
use crate::{
    config::{ConfigError, PoolSettings},
    net::TlsClient,
    telemetry::{Metrics, PoolMetrics, Throttle, status::PumaStatus},
};

/// How many connect timeouts one request may sit through. A refusal takes no time.
const SLOW_ATTEMPTS: u32 = 3;
/// How many connections may close under one request before it is written.
const MOST_LOST: u32 = 8;

pub struct Pool {
    name: &'static str,
    settings: PoolSettings,
    pub(super) endpoints: Endpoints,
    most_open: AtomicUsize,
    metrics: PoolMetrics,
    complaints: Throttle,
}

/// What one request has been through so far.
#[derive(Default)]
pub struct Attempts {
    refused: Vec<Arc<Endpoint>>,
    lost: u32,
}

impl Pool {
    /// `None` if the settings name no endpoint. The pool is empty until its names are resolved.
    pub fn new(
        name: &'static str,
        table: &str,
        settings: &PoolSettings,
        metrics: &Metrics,
    ) -> Result<Option<Self>, ConfigError> {
        if settings.urls.is_empty() {
            return Ok(None);
        }
        let tls = settings
            .urls
            .iter()
            .any(|url| url.tls)
            .then(|| TlsClient::new(settings.tls.as_ref()));
        let tls = tls
            .transpose()
            .map_err(ConfigError::on(format_args!("{table}.tls")))?;
        Ok(Some(Self {
            name,
            settings: settings.clone(),
            endpoints: Endpoints::new(name, settings, tls, metrics.upstream.pool(name)),
            most_open: AtomicUsize::new(usize::MAX),
            metrics: metrics.upstream.pool(name),
            complaints: Throttle::default(),
        }))
    }

    /// With this many connections open, each new one takes the place of an idle one. Those in use
    /// are the caller's to bound.
    pub(super) fn limit_connections(&self, most: usize) {
        self.most_open.store(most, Relaxed);
    }

    /// Resolves every name and checks every endpoint once, for `paddock check --connect`.
    /// The pool that takes polls is also asked for their route, under `poll_root`.
    pub async fn survey(&self, poll_root: Option<&str>) -> Vec<Finding<Option<Ailment>>> {
        self.endpoints.survey(poll_root).await
    }

    pub(super) fn is(&self, name: &str, settings: &PoolSettings) -> bool {
        self.name == name && self.settings == *settings
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn statuses(&self) -> Vec<PumaStatus> {
        self.endpoints.statuses()
    }

    pub fn header_timeout(&self) -> Duration {
        self.settings.header_timeout
    }

    /// Proxies a request. The response's body fails if the upstream pauses for `stall`.
    pub async fn forward(
        &self,
        request: Request<Outgoing>,
        stall: Duration,
    ) -> Result<Response<Transfer>, Error> {
        let upload = request.body().progress();
        let response = self.send(request).await?;
        let limit = if may_pause(response.headers()) {
            stall.max(self.settings.header_timeout)
        } else {
            stall
        };
        let stall = Stall::new(limit, upload, self.metrics.timeouts.clone());
        Ok(response.map(|download| Transfer::new(download, stall)))
    }

    /// Sends a request, and moves it on for as long as that is safe.
    pub async fn send(&self, mut request: Request<Outgoing>) -> Result<Response<Download>, Error> {
        let mut attempts = Attempts::default();
        let mut spare = replica(&request);
        loop {
            let lease = self.lease(&mut attempts).await?;
            request = match lease.send(request).await {
                Ok(response) => return Ok(response),
                Err(Failure::Unsent(request)) => *request,
                Err(Failure::Sent(error)) => match spare.take() {
                    Some(spare) if matches!(error, Error::Failed(_)) => spare,
                    _ => return Err(self.report(error)),
                },
            };
            self.retry(&mut attempts);
        }
    }

    /// Notes that a leased connection was lost, before another is sought.
    pub fn retry(&self, attempts: &mut Attempts) {
        self.metrics.retries.inc();
        attempts.lost += 1;
    }

    /// Finds a connection, trying each endpoint at most once. Writes nothing, so it may be dropped.
    pub async fn lease(&self, attempts: &mut Attempts) -> Result<Lease, Error> {
        let PoolSettings {
            connect_timeout,
            header_timeout,
            idle_timeout,
            ..
        } = self.settings;
        let mut cause = None;
        let mut give_up = None;
        while attempts.lost < MOST_LOST
            && let Some(endpoint) = self.endpoints.choose(&attempts.refused)
        {
            let choice = Choice::new(endpoint);
            let endpoint = &choice.endpoint;
            // Once a connection is lost, its idle siblings may be as dead.
            if attempts.lost == 0
                && let Some(sender) = endpoint.take_idle(idle_timeout)
            {
                return Ok(Lease {
                    choice,
                    sender,
                    header_timeout,
                });
            }
            let now = Instant::now();
            if now >= *give_up.get_or_insert(now + connect_timeout * SLOW_ATTEMPTS) {
                break;
            }
            if self.metrics.open.get() as usize >= self.most_open.load(Relaxed) {
                self.endpoints.close_one_idle();
            }
            // Boxed, so that a TLS handshake does not add to the size of every request.
            let error = match Box::pin(endpoint.connect(connect_timeout)).await {
                Ok(sender) => {
                    self.metrics.connections.inc();
                    return Ok(Lease {
                        choice,
                        sender,
                        header_timeout,
                    });
                }
                Err(error) => error,
            };
            cause = Some(format!("{}: {error}", endpoint.address));
            if matches!(
                Errno::from_io_error(&error),
                Some(Errno::MFILE | Errno::NFILE)
            ) {
                break;
            }
            endpoint.record(Event::Refused);
            self.metrics.retries.inc();
            attempts.refused.push(endpoint.clone());
        }
        let cause =
            cause.unwrap_or_else(|| "no name resolves, or connections close at once".into());
        Err(self.report(Error::Unreachable(cause)))
    }

    /// Counts and logs an error that ends a request.
    pub fn report(&self, error: Error) -> Error {
        let (kind, counter) = match error {
            Error::Unreachable(_) => ("unreachable", &self.metrics.unreachable),
            Error::Failed(_) | Error::Unusable(_) => ("failed", &self.metrics.failed),
            Error::Timeout => ("timeout", &self.metrics.timeouts),
            Error::Misrouted(_) => ("misrouted", &self.metrics.misrouted),
            Error::UploadBroken | Error::UploadStalled => return error,
        };
        counter.inc();
        if let Some(suppressed) = self.complaints.admit(kind) {
            warn!(pool = self.name, %error, suppressed, "a request to the upstream failed");
        }
        error
    }
}

/// A copy of a request that is safe to repeat after it was written: idempotent, with no body.
fn replica(request: &Request<Outgoing>) -> Option<Request<Outgoing>> {
    (request.method().is_idempotent() && request.body().is_end_stream()).then(|| {
        let mut copy = Request::new(Outgoing::EMPTY);
        *copy.method_mut() = request.method().clone();
        *copy.uri_mut() = request.uri().clone();
        *copy.headers_mut() = request.headers().clone();
        copy
    })
}
