//! Finding the primary through Sentinel, and noticing when another takes its place.

use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use prometheus::IntCounter;
use redis::cmd;
use tokio::{select, time::sleep};

use super::{
    dial::{Commands, Dialer, tls_client},
    route::{self, Route},
};
use crate::{
    config::{Address, ConfigError, RedisSettings, SentinelSettings},
    net::TlsClient,
    telemetry::Metrics,
    watch::{Fault, link::within},
};

pub struct Sentinels {
    sentinels: Vec<Sentinel>,
    pub tls: Option<TlsClient>,
    /// The one that answered last. Staying with it avoids flapping while Sentinels disagree.
    preferred: AtomicUsize,
    primary_name: String,
    interval: Duration,
    timeout: Duration,
    unanswered: IntCounter,
}

struct Sentinel {
    address: Address,
    dialer: Dialer,
}

/// A Sentinel's word on which server is the primary.
pub struct Election {
    pub primary: Address,
    witness: Commands,
    route: Route,
    sentinels: Arc<Sentinels>,
}

impl Sentinels {
    pub fn new(
        settings: &SentinelSettings,
        redis: &RedisSettings,
        metrics: &Metrics,
    ) -> Result<Self, ConfigError> {
        let any_has_tls = settings.urls.iter().any(|url| url.as_sentinel().tls);
        let tls = tls_client(any_has_tls, settings.tls.as_ref())
            .map_err(ConfigError::on("redis.sentinel"))?;
        let sentinels = settings.urls.iter().map(|url| {
            let service = url.as_sentinel();
            let has_tls = service.tls || settings.tls.is_some();
            let tls = tls.clone().filter(|_| has_tls);
            Dialer::new(settings.login(url), tls, &metrics.watch.sentinel)
                .map(|dialer| Sentinel {
                    address: service.address,
                    dialer,
                })
                .map_err(ConfigError::on("redis.sentinel"))
        });
        Ok(Self {
            sentinels: sentinels.collect::<Result<_, _>>()?,
            tls,
            preferred: AtomicUsize::new(0),
            primary_name: settings.master.clone(),
            interval: redis.ping_interval,
            timeout: redis.timeout,
            unanswered: metrics.watch.no_primary.clone(),
        })
    }

    /// Finds a Sentinel that names a primary which `open` can use. `open` is also told whether
    /// that Sentinel is reached over TLS.
    pub async fn elect<T, F>(
        self: &Arc<Self>,
        open: impl Fn(Address, bool) -> F,
    ) -> Result<(Election, T), Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let (preferred, count) = (self.preferred.load(Relaxed), self.sentinels.len());
        let was_named = AtomicBool::new(false);
        let open = |primary, has_tls| {
            was_named.store(true, Relaxed);
            open(primary, has_tls)
        };
        let mut attempts = Vec::new();
        for index in preferred..preferred + count {
            attempts.push(self.consult(index % count, &open));
        }
        let elected = route::first(attempts).await;
        if !was_named.load(Relaxed) {
            self.unanswered.inc();
        }
        elected
    }

    /// One URL may cover several Sentinels, as a headless Service does.
    async fn consult<T, F>(
        self: &Arc<Self>,
        index: usize,
        open: &impl Fn(Address, bool) -> F,
    ) -> Result<(Election, T), Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let Sentinel { address, dialer } = &self.sentinels[index];
        let routes = dialer.resolve(address).await;
        let mut attempts = Vec::new();
        for route in routes.map_err(blame(address))? {
            attempts.push(async move {
                let asked = within(self.timeout, self.hear(dialer, &route)).await;
                let election = asked.map_err(blame(&route))?;
                match open(election.primary.clone(), dialer.tls.is_some()).await {
                    Ok(opened) => Ok((election, opened)),
                    Err(fault) => Err(Fault::Named {
                        sentinel: route.to_string(),
                        fault: fault.into(),
                    }),
                }
            });
        }
        let elected = route::first(attempts).await;
        elected.inspect(|_| self.preferred.store(index, Relaxed))
    }

    async fn hear(self: &Arc<Self>, dialer: &Dialer, route: &Route) -> Result<Election, Fault> {
        let witness = dialer.commands(route).await?;
        Ok(Election {
            primary: self.ask(&witness).await?,
            witness,
            route: route.clone(),
            sentinels: self.clone(),
        })
    }

    async fn ask(&self, sentinel: &Commands) -> Result<Address, Fault> {
        let mut question = cmd("SENTINEL");
        question
            .arg("get-master-addr-by-name")
            .arg(&self.primary_name);
        let answer: Option<(String, u16)> = sentinel.run("SENTINEL", &question).await?;
        let (host, port) =
            answer.ok_or_else(|| Fault::UnknownPrimary(self.primary_name.clone()))?;
        Ok(Address::Tcp { host, port })
    }
}

fn blame(sentinel: impl ToString) -> impl FnOnce(Fault) -> Fault {
    move |fault| Fault::Sentinel {
        address: sentinel.to_string(),
        fault: fault.into(),
    }
}

impl Election {
    /// Resolves when Sentinel names another primary. The old one may well go on answering pings.
    ///
    /// Losing the Sentinels alone is no fault: the primary is most likely still the primary.
    pub async fn overturned(mut self) -> Fault {
        let (primary, sentinels) = (self.primary.clone(), self.sentinels.clone());
        while self.primary == primary {
            select! {
                named = self.change_of_mind() => match named {
                    Ok(named) => return Fault::Failover { primary: named },
                    Err(_) => drop(sentinels.preferred.fetch_add(1, Relaxed)),
                },
                _ = self.route.clone().moved(sentinels.interval) => {}
            }
            if let Ok((election, ())) = sentinels.elect(|_, _| ready(Ok(()))).await {
                self = election;
            }
        }
        Fault::Failover {
            primary: self.primary,
        }
    }

    /// Asks the same Sentinel until it names another primary, or fails.
    async fn change_of_mind(&self) -> Result<Address, Fault> {
        let sentinels = &self.sentinels;
        loop {
            sleep(sentinels.interval).await;
            let named = within(sentinels.timeout, sentinels.ask(&self.witness)).await?;
            if named != self.primary {
                return Ok(named);
            }
        }
    }
}
