//! A pool's list of endpoints, kept up to date by lookups and checks.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{
    StreamExt,
    future::{OptionFuture, join_all},
    stream,
};
use parking_lot::RwLock;
use tokio::{
    join,
    time::{Instant, sleep},
};
use tracing::{info, warn};

use super::{
    endpoint::Endpoint,
    health::{self, Event},
    survey::{Ailment, try_poll},
};
use crate::{
    config::{Address, PoolSettings, Service},
    net::{TlsClient, names},
    telemetry::{Metrics, PoolMetrics, Throttle, status::PumaStatus},
};

const TIDY_INTERVAL: Duration = Duration::from_secs(1);
const CHECKS_AT_ONCE: usize = 16;

/// What trying one address showed.
pub struct Finding<T = ()> {
    pub address: Address,
    pub result: io::Result<T>,
}

pub struct Endpoints {
    pool: &'static str,
    settings: PoolSettings,
    tls: Option<TlsClient>,
    current: RwLock<Vec<Arc<Endpoint>>>,
    turn: AtomicUsize,
    metrics: PoolMetrics,
    complaints: Throttle,
}

impl Endpoints {
    pub fn new(
        pool: &'static str,
        settings: &PoolSettings,
        tls: Option<TlsClient>,
        metrics: PoolMetrics,
    ) -> Self {
        Self {
            pool,
            settings: settings.clone(),
            tls,
            current: RwLock::default(),
            turn: AtomicUsize::new(0),
            metrics,
            complaints: Throttle::default(),
        }
    }

    /// The endpoint for the next request. Ties go round.
    pub fn choose(&self, except: &[Arc<Endpoint>]) -> Option<Arc<Endpoint>> {
        let endpoints = self.current.read();
        if let ([only], []) = (&endpoints[..], except) {
            return Some(only.clone());
        }
        let turn = self.turn.fetch_add(1, Relaxed);
        let (before, from_turn) = endpoints.split_at(turn.checked_rem(endpoints.len())?);
        let now = Instant::now();
        let candidates = (from_turn.iter().chain(before))
            .filter(|endpoint| !except.iter().any(|other| Arc::ptr_eq(other, endpoint)))
            .map(|endpoint| (endpoint.rank(now), endpoint));
        health::choose(candidates).cloned()
    }

    pub fn close_one_idle(&self) {
        let endpoints = self.current.read();
        let idle = endpoints.iter().filter_map(|e| Some((e.idle_since()?, e)));
        if let Some((_, endpoint)) = idle.min_by_key(|(since, _)| *since) {
            endpoint.close_oldest_idle();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.current.read().is_empty()
    }

    pub fn statuses(&self) -> Vec<PumaStatus> {
        let status = |endpoint: &Arc<Endpoint>| PumaStatus {
            address: endpoint.address.to_string(),
            fault: (endpoint.rank(Instant::now()).health.fault()).map(String::from),
        };
        self.current.read().iter().map(status).collect()
    }

    pub fn usable(&self) -> usize {
        let (endpoints, now) = (self.current.read(), Instant::now());
        let ranks = endpoints.iter().map(|endpoint| endpoint.rank(now));
        ranks.filter(|rank| rank.health.is_usable()).count()
    }

    /// Runs until dropped.
    pub async fn maintain(&self, metrics: &Metrics) {
        // Each name apart, so that a slow one holds up no other.
        let resolve = self.settings.urls.iter().map(|service| async move {
            loop {
                sleep(self.settings.resolve_interval).await;
                if let Err(error) = self.resolve_one(service).await {
                    self.complain(&service.address, &error);
                }
            }
        });
        let check = async {
            loop {
                sleep(self.settings.health_interval).await;
                self.check().await;
            }
        };
        let tidy = async {
            loop {
                sleep(TIDY_INTERVAL).await;
                self.tidy();
            }
        };
        let renew = self.tls.as_ref().map(|tls| tls.keep_renewed(metrics));
        join!(join_all(resolve), check, tidy, OptionFuture::from(renew));
    }

    /// Looks up every name, and returns those that failed.
    pub async fn resolve(&self) -> Vec<Finding> {
        let lookups = self.settings.urls.iter().map(|service| async move {
            Finding {
                address: service.address.clone(),
                result: self.resolve_one(service).await,
            }
        });
        let mut findings = join_all(lookups).await;
        findings.retain(|finding| finding.result.is_err());
        findings
    }

    pub fn complain(&self, address: &Address, error: &io::Error) {
        if let Some(suppressed) = self.complaints.admit("resolve") {
            let pool = self.pool;
            warn!(pool, %address, %error, suppressed, "cannot resolve; keeping the last answer");
        }
    }

    pub async fn survey(&self, poll_root: Option<&str>) -> Vec<Finding<Option<Ailment>>> {
        let unresolved = |Finding { address, result }: Finding| Finding {
            address,
            result: result.map(|()| None),
        };
        let mut findings: Vec<_> = self.resolve().await.into_iter().map(unresolved).collect();
        let tried = stream::iter(self.try_each().await).map(async |(endpoint, result)| Finding {
            address: endpoint.address.clone(),
            result: match (result, poll_root) {
                (Ok(()), Some(root)) => try_poll(&endpoint, &self.settings, root).await,
                (result, _) => result.map(|()| None),
            },
        });
        findings.extend(tried.buffered(CHECKS_AT_ONCE).collect::<Vec<_>>().await);
        findings
    }

    /// A name that fails keeps the endpoints that it had.
    async fn resolve_one(&self, service: &Service) -> io::Result<()> {
        self.replace(service, names::look_up(&service.address).await?);
        self.tidy();
        Ok(())
    }

    fn replace(&self, service: &Service, addresses: Vec<Address>) {
        let mut current = self.current.write();
        let endpoint = |address| self.endpoint(&current, service, address);
        let found: Vec<_> = addresses.into_iter().map(endpoint).collect();
        current.retain(|known| known.service != *service);
        current.extend(found);
        // The turns go by position, which must not depend on the order of the answers.
        let place = |service| self.settings.urls.iter().position(|url| *url == service);
        current.sort_by_cached_key(|e| (place(e.service.clone()), e.address.to_string()));
    }

    /// An address that is already known keeps its connections, load and health.
    fn endpoint(
        &self,
        known: &[Arc<Endpoint>],
        service: &Service,
        address: Address,
    ) -> Arc<Endpoint> {
        let same = known
            .iter()
            .find(|known| known.address == address && known.service == *service);
        same.cloned().unwrap_or_else(|| {
            Arc::new(Endpoint::new(
                address,
                service,
                self.tls.as_ref(),
                &self.metrics.open,
            ))
        })
    }

    async fn check(&self) {
        // With one endpoint there is nothing to choose, and a bare connection tells nothing new.
        if let ([only], None) = (&self.snapshot()[..], &self.settings.health_path) {
            return only.record(Event::Checked { passed: true });
        }
        for (endpoint, result) in self.try_each().await {
            let (pool, address) = (self.pool, &endpoint.address);
            match (&result, endpoint.has_failed_check()) {
                (Err(error), false) => {
                    warn!(pool, %address, %error, "an endpoint fails its health check")
                }
                (Ok(()), true) => {
                    info!(pool, %address, "an endpoint passes its health check again")
                }
                _ => {}
            }
            endpoint.record(Event::Checked {
                passed: result.is_ok(),
            });
        }
        self.tidy();
    }

    async fn try_each(&self) -> Vec<(Arc<Endpoint>, io::Result<()>)> {
        let checks = stream::iter(self.snapshot()).map(|endpoint| async {
            let result = endpoint.check(&self.settings).await;
            (endpoint, result)
        });
        checks.buffer_unordered(CHECKS_AT_ONCE).collect().await
    }

    fn tidy(&self) {
        let endpoints = self.snapshot();
        endpoints
            .iter()
            .for_each(|endpoint| endpoint.close_expired(self.settings.idle_timeout));
        let usable = self.usable();
        let others = endpoints.len().saturating_sub(usable);
        self.metrics.healthy.set(usable as i64);
        self.metrics.unhealthy.set(others as i64);
    }

    fn snapshot(&self) -> Vec<Arc<Endpoint>> {
        self.current.read().clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Config;

    #[tokio::test]
    async fn an_address_that_stays_in_a_name_keeps_its_state_and_its_place() {
        let config = Config::from_toml("upstream.urls = ['http://puma']").unwrap();
        let metrics = Metrics::default().upstream.pool("default");
        let pool = Endpoints::new("default", &config.upstream, None, metrics);
        let resolve_to = |hosts: [&str; 2]| {
            let address = |host: &str| Address::Tcp {
                host: host.into(),
                port: 80,
            };
            pool.replace(&config.upstream.urls[0], hosts.map(address).into());
            pool.snapshot()
        };

        let first = resolve_to(["127.0.0.1", "127.0.0.2"]);
        let second = resolve_to(["127.0.0.3", "127.0.0.2"]);
        assert!(Arc::ptr_eq(&first[1], &second[0]));
        assert_eq!(second.len(), 2);
    }
}
