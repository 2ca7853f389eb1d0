//! A pool's list of endpoints, kept up to date by lookups and checks.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt, future::join_all, stream};
use parking_lot::RwLock;
use tokio::{
    join,
    net::lookup_host,
    time::{Instant, sleep, timeout},
};
use tracing::{info, warn};

use super::{
    endpoint::Endpoint,
    health::{self, Event},
    survey::try_poll,
};
use crate::{
    config::{Address, PoolSettings, Service},
    net::TlsClient,
    telemetry::{PoolMetrics, Throttle},
};

const TIDY_INTERVAL: Duration = Duration::from_secs(1);
const CHECKS_AT_ONCE: usize = 16;

/// What trying one address showed.
pub struct Finding {
    pub address: Address,
    pub result: io::Result<()>,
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

    pub fn usable(&self) -> usize {
        let (endpoints, now) = (self.current.read(), Instant::now());
        let ranks = endpoints.iter().map(|endpoint| endpoint.rank(now));
        ranks.filter(|rank| rank.health.is_usable()).count()
    }

    /// Runs until dropped.
    pub async fn maintain(&self) {
        let resolve = async {
            loop {
                sleep(self.settings.resolve_interval).await;
                self.resolve().await;
            }
        };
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
        join!(resolve, check, tidy);
    }

    pub async fn resolve(&self) {
        for Finding { address, result } in self.resolve_with(lookup).await {
            if let Err(error) = result
                && let Some(suppressed) = self.complaints.admit("resolve")
            {
                let pool = self.pool;
                warn!(pool, %address, %error, suppressed, "cannot resolve; keeping the last answer");
            }
        }
    }

    pub async fn survey(&self, poll_root: Option<&str>) -> Vec<Finding> {
        let mut findings = self.resolve_with(lookup).await;
        let tried = stream::iter(self.try_each().await).map(async |(endpoint, result)| Finding {
            address: endpoint.address.clone(),
            result: match (result, poll_root) {
                (Ok(()), Some(root)) => try_poll(&endpoint, &self.settings, root).await,
                (result, _) => result,
            },
        });
        findings.extend(tried.buffered(CHECKS_AT_ONCE).collect::<Vec<_>>().await);
        findings
    }

    /// Returns the names that failed. Those keep the endpoints that they had.
    async fn resolve_with<F>(&self, lookup: impl Fn(Address) -> F) -> Vec<Finding>
    where
        F: Future<Output = io::Result<Vec<Address>>>,
    {
        let limit = self.settings.connect_timeout;
        let answers = self
            .settings
            .urls
            .iter()
            .map(|url| timeout(limit, lookup(url.address.clone())));
        let answers = join_all(answers).await;

        let known = self.snapshot();
        let (mut endpoints, mut failures) = (Vec::new(), Vec::new());
        for (service, answer) in self.settings.urls.iter().zip(answers) {
            match answer.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
                Ok(addresses) => {
                    let endpoint = |address| self.endpoint(&known, service, address);
                    endpoints.extend(addresses.into_iter().map(endpoint));
                }
                Err(error) => {
                    endpoints.extend(
                        known
                            .iter()
                            .filter(|known| known.service == *service)
                            .cloned(),
                    );
                    failures.push(Finding {
                        address: service.address.clone(),
                        result: Err(error),
                    });
                }
            }
        }
        *self.current.write() = endpoints;
        self.tidy();
        failures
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

async fn lookup(address: Address) -> io::Result<Vec<Address>> {
    let Address::Tcp { host, port } = address else {
        return Ok(vec![address]);
    };
    let mut found: Vec<_> = lookup_host((host, port))
        .await?
        .map(|found| found.ip())
        .collect();
    found.sort();
    found.dedup();
    Ok(found
        .iter()
        .map(|ip| Address::Tcp {
            host: ip.to_string(),
            port,
        })
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Config, telemetry::Metrics};

    async fn resolve_to(pool: &Endpoints, hosts: Option<&[&str]>) -> Vec<Arc<Endpoint>> {
        let address = |host: &&str| Address::Tcp {
            host: host.to_string(),
            port: 80,
        };
        let answer = |_| async {
            Ok(hosts
                .ok_or(io::ErrorKind::NotFound)?
                .iter()
                .map(address)
                .collect())
        };
        assert_eq!(
            pool.resolve_with(answer).await.len(),
            usize::from(hosts.is_none())
        );
        pool.snapshot()
    }

    #[tokio::test]
    async fn a_pool_follows_its_name_and_keeps_the_last_good_answer() {
        let config = Config::from_toml("upstream.urls = ['http://puma']").unwrap();
        let metrics = Metrics::default().upstream.pool("default");
        let pool = Endpoints::new("default", &config.upstream, None, metrics);

        let first = resolve_to(&pool, Some(&["127.0.0.1", "127.0.0.2"])).await;
        let second = resolve_to(&pool, Some(&["127.0.0.2", "127.0.0.3"])).await;
        assert!(
            Arc::ptr_eq(&first[1], &second[0]),
            "a surviving endpoint keeps its state"
        );

        let kept: Vec<_> = resolve_to(&pool, None)
            .await
            .iter()
            .map(|e| e.address.to_string())
            .collect();
        assert_eq!(kept, ["127.0.0.2:80", "127.0.0.3:80"]);
    }
}
