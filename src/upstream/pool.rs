//! Choosing an endpoint, and deciding when a request may be tried again.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use hyper::{Request, Response, body::Body};
use parking_lot::RwLock;
use rustix::io::Errno;
use tokio::time::Instant;
use tracing::warn;

use super::{
    Download, Error, Failure, Lease, Outgoing, endpoint::Endpoint, health::Sign, lease::Load,
};
use crate::{
    config::{ConfigError, PoolSettings},
    net::TlsClient,
    telemetry::{Metrics, PoolMetrics, Throttle},
};

/// How many connect timeouts one request may sit through. A refusal takes no time.
const SLOW_ATTEMPTS: u32 = 3;
/// How many connections may close under one request before it is written.
const MOST_LOST: u32 = 8;

pub struct Pool {
    pub(super) name: &'static str,
    pub(super) settings: PoolSettings,
    pub(super) tls: Option<TlsClient>,
    pub(super) endpoints: RwLock<Vec<Arc<Endpoint>>>,
    pub(super) metrics: PoolMetrics,
    pub(super) complaints: Throttle,
    turn: AtomicUsize,
}

/// What one request has been through so far.
#[derive(Default)]
pub struct Attempts {
    refused: Vec<Arc<Endpoint>>,
    lost: u32,
}

impl Pool {
    /// `None` if the settings name no endpoint. The pool is empty until it is [resolved].
    ///
    /// [resolved]: Self::resolve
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
        Ok(Some(Self {
            name,
            settings: settings.clone(),
            tls: tls
                .transpose()
                .map_err(ConfigError::on(format_args!("{table}.tls")))?,
            endpoints: RwLock::default(),
            metrics: metrics.upstream.pool(name),
            complaints: Throttle::default(),
            turn: AtomicUsize::new(0),
        }))
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn header_timeout(&self) -> std::time::Duration {
        self.settings.header_timeout
    }

    /// Sends a request, and moves it on for as long as that is safe.
    pub async fn forward(
        &self,
        mut request: Request<Outgoing>,
    ) -> Result<Response<Download>, Error> {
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
            && let Some(endpoint) = self.pick(&attempts.refused)
        {
            let load = Load::new(endpoint);
            let endpoint = &load.0;
            // Once a connection is lost, its idle siblings may be as dead.
            if attempts.lost == 0
                && let Some(sender) = endpoint.take_idle(idle_timeout)
            {
                return Ok(Lease {
                    load,
                    sender,
                    header_timeout,
                });
            }
            let now = Instant::now();
            if now >= *give_up.get_or_insert(now + connect_timeout * SLOW_ATTEMPTS) {
                break;
            }
            // Boxed, so that a TLS handshake does not add to the size of every request.
            let error = match Box::pin(endpoint.connect(connect_timeout)).await {
                Ok(sender) => {
                    self.metrics.connections.inc();
                    return Ok(Lease {
                        load,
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
            endpoint.note(Sign::Refused);
            self.metrics.retries.inc();
            attempts.refused.push(endpoint.clone());
        }
        let cause =
            cause.unwrap_or_else(|| "no name resolves, or connections close at once".into());
        Err(self.report(Error::Unreachable(cause)))
    }

    /// The least loaded among the healthiest. Ties go round.
    fn pick(&self, refused: &[Arc<Endpoint>]) -> Option<Arc<Endpoint>> {
        let endpoints = self.endpoints.read();
        let start = self
            .turn
            .fetch_add(1, Relaxed)
            .checked_rem(endpoints.len())?;
        let in_turn = endpoints[start..].iter().chain(&endpoints[..start]);
        in_turn
            .filter(|endpoint| !refused.iter().any(|refused| Arc::ptr_eq(refused, endpoint)))
            .min_by_key(|endpoint| endpoint.rank())
            .cloned()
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
