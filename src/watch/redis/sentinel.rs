//! Finding the primary through Sentinel, and noticing when another takes its place.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use prometheus::IntCounter;
use redis::cmd;
use tokio::time::sleep;

use super::dial::{Commands, Dialer};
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

    /// Asks each Sentinel in turn, until one names the primary.
    pub async fn elect(self: Arc<Self>) -> Result<Election, Fault> {
        let mut last_fault = Fault::UnknownPrimary(self.primary_name.clone());
        for _ in 0..self.sentinels.len() {
            let Sentinel { address, dialer } =
                &self.sentinels[self.preferred.load(Relaxed) % self.sentinels.len()];
            let asked = async {
                let witness = dialer.commands(address).await?;
                let primary = self.ask(&witness).await?;
                Ok(Election {
                    primary,
                    witness,
                    sentinels: self.clone(),
                })
            };
            match within(self.timeout, asked).await {
                Ok(election) => return Ok(election),
                Err(fault) => {
                    last_fault = Fault::Sentinel {
                        address: address.to_string(),
                        fault: fault.into(),
                    }
                }
            }
            self.preferred.fetch_add(1, Relaxed);
        }
        self.unanswered.inc();
        Err(last_fault)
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
                    let Ok(election) = sentinels.clone().elect().await else {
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
