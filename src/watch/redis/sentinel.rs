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
use tokio::time::sleep;

use super::{
    dial::{Commands, Dialer},
    search::{self, Route},
};
use crate::{
    config::{Address, ConfigError, RedisSettings, SentinelSettings},
    telemetry::Metrics,
    watch::{Fault, supervisor::within},
};

pub struct Sentinels {
    sentinels: Vec<Sentinel>,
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
    sentinels: Arc<Sentinels>,
}

impl Sentinels {
    pub fn new(
        settings: &SentinelSettings,
        redis: &RedisSettings,
        metrics: &Metrics,
    ) -> Result<Self, ConfigError> {
        let sentinels = settings.urls.iter().map(|url| {
            let (service, tls) = (url.as_sentinel(), settings.tls.as_ref());
            Dialer::new(
                settings.login(url),
                service.tls,
                tls,
                &metrics.watch.sentinel,
            )
            .map(|dialer| Sentinel {
                address: service.address,
                dialer,
            })
            .map_err(ConfigError::on("redis.sentinel"))
        });
        Ok(Self {
            sentinels: sentinels.collect::<Result<_, _>>()?,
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
        let elected = search::first(attempts).await;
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
        let routes = dialer.resolve(address, self.timeout).await;
        let mut attempts = Vec::new();
        for route in routes.map_err(blame(address))? {
            attempts.push(async move {
                let asked = within(self.timeout, self.hear(dialer, &route)).await;
                let election = asked.map_err(blame(&route))?;
                match open(election.primary.clone(), dialer.has_tls()).await {
                    Ok(opened) => Ok((election, opened)),
                    Err(fault) => Err(Fault::Named {
                        sentinel: route.to_string(),
                        fault: fault.into(),
                    }),
                }
            });
        }
        let elected = search::first(attempts).await;
        elected.inspect(|_| self.preferred.store(index, Relaxed))
    }

    async fn hear(self: &Arc<Self>, dialer: &Dialer, route: &Route) -> Result<Election, Fault> {
        let witness = dialer.commands(route).await?;
        Ok(Election {
            primary: self.ask(&witness).await?,
            witness,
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
    pub async fn overturned(self) -> Fault {
        let Self {
            primary,
            mut witness,
            sentinels,
        } = self;
        loop {
            sleep(sentinels.interval).await;
            let named = match within(sentinels.timeout, sentinels.ask(&witness)).await {
                Ok(named) => named,
                Err(_) => {
                    sentinels.preferred.fetch_add(1, Relaxed);
                    let Ok((election, ())) = sentinels.elect(|_, _| ready(Ok(()))).await else {
                        continue;
                    };
                    witness = election.witness;
                    election.primary
                }
            };
            if named != primary {
                return Fault::Failover;
            }
        }
    }
}
