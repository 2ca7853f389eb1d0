//! Everything that one case runs on: Redis, GitLab, the pods and the balancer.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use humantime::format_duration;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{Scenario, Settings};
use crate::fleet::Fleet;
use crate::gitlab::{self, Endpoint, GitLab, Store};
use crate::metrics::Metrics;
use crate::net::{Address, Port, Target};
use crate::process::{Balancer, BalancerOptions, Pod, Redis};
use crate::wait;
use crate::workload::register_runners;

/// Long enough that some job is usually between its assignment and its 201.
const QUERY_LATENCY: Duration = Duration::from_millis(20);

pub struct Cluster<'a> {
    pub scenario: Scenario,
    pub settings: &'a Settings,
    pub balancer: Balancer,
    /// Oldest first.
    pub pods: VecDeque<Pod>,
    pub gitlab: GitLab,
    pub endpoints: Vec<Endpoint>,
    /// Jobs are queued here, out of the rollout's way.
    control: Endpoint,
    redis: Redis,
    census: Census,
    /// No pod reuses another's port, as none would reuse another's IP address.
    unused_pod_addrs: Vec<SocketAddr>,
    _ports: Vec<Port>,
}

impl<'a> Cluster<'a> {
    pub async fn start(scenario: Scenario, settings: &'a Settings) -> Result<Self> {
        let redis = Redis::start().await?;
        let mut store = Store::redis(&redis.url())?;
        if scenario == Scenario::Workhorse {
            store = store.with_single_channel();
        }
        let gitlab = GitLab::new(
            store,
            gitlab::Options {
                query_latency: QUERY_LATENCY,
                ..Default::default()
            },
        );
        register_runners(&gitlab, settings.shape.runners);

        let pods = usize::from(settings.pods);
        let pods_ever = pods * (1 + usize::from(scenario.rollouts(settings)));
        let ports = (0..pods + pods_ever)
            .map(|_| Port::reserve())
            .collect::<Result<Vec<_>>>()?;
        let (endpoint_ports, pod_ports) = ports.split_at(pods);
        let pod_addrs: Vec<_> = pod_ports.iter().map(Port::addr).collect();
        let options = BalancerOptions {
            kind: settings.balancer,
            pods: pod_addrs.clone(),
            ..Default::default()
        };

        let mut cluster = Self {
            scenario,
            settings,
            balancer: Balancer::start(options).await?,
            pods: VecDeque::new(),
            endpoints: endpoint_ports
                .iter()
                .map(|port| gitlab.listen(&port.addr().into()))
                .collect::<Result<_>>()?,
            control: gitlab.listen(&Address::ANY_PORT)?,
            gitlab,
            redis,
            census: Census::default(),
            unused_pod_addrs: pod_addrs,
            _ports: ports,
        };
        for _ in 0..pods {
            cluster.add_pod().await?;
        }
        Ok(cluster)
    }

    pub fn target(&self) -> Target {
        self.balancer.addr().into()
    }

    pub fn control(&self) -> Target {
        self.control.address().clone().into()
    }

    pub fn census(&self) -> Census {
        self.census.clone()
    }

    /// A runner's first poll only fetches a `last_update`; its second parks.
    pub async fn warm_up(&self, fleet: &Fleet) -> Result<()> {
        let shape = self.settings.shape;
        let started = async || fleet.tally().polls.total() >= shape.runners as u64;
        wait::until("the runners' first polls", started).await?;
        sleep(shape.warm_up()).await;
        wait::until("polls to park", async || self.census.parked().await > 0).await
    }

    /// Starts a pod, waits until it is ready, and gives it to the balancer.
    pub async fn add_pod(&mut self) -> Result<()> {
        let addr = self
            .unused_pod_addrs
            .pop()
            .context("more pods than were planned")?;
        let pod = match &self.settings.workhorse {
            Some(binary) if self.scenario == Scenario::Workhorse => {
                // Workhorse takes one backend: in GitLab's chart, the Puma in its own pod.
                let backend = &self.endpoints[self.unused_pod_addrs.len() % self.endpoints.len()];
                Pod::workhorse(
                    binary,
                    addr,
                    backend.address(),
                    self.redis.addr(),
                    self.settings.poll_duration,
                )
                .await?
            }
            _ => self.start_paddock(addr).await?,
        };
        self.census.0.lock().push(pod.admin_addr());
        self.pods.push_back(pod);
        self.balancer.add(addr).await
    }

    /// Stops counting a pod that has ended, before its admin port can become another's.
    pub fn forget(&self, pod: Pod) {
        self.census
            .0
            .lock()
            .retain(|addr| *addr != pod.admin_addr());
    }

    async fn start_paddock(&self, addr: SocketAddr) -> Result<Pod> {
        let settings = self.settings;
        let time = |duration| format_duration(duration).to_string();
        // The same ratio as Paddock's defaults, 2 s and 5 s.
        let health_interval = time((settings.drain_delay * 2 / 5).max(Duration::from_millis(100)));
        let health_path = Endpoint::READINESS;
        Pod::launch(&settings.paddock)
            .listen(addr)
            .config(format!(
                "[upstream]\nhealth_path = {health_path:?}\nhealth_interval = {health_interval:?}\n"
            ))
            .args(
                self.endpoints
                    .iter()
                    .flat_map(|endpoint| ["--upstream".to_owned(), endpoint.url()]),
            )
            .args([
                "--redis",
                &self.redis.url(),
                "--on-wake",
                settings.on_wake.name(),
            ])
            .args(["--poll-duration", &time(settings.poll_duration)])
            .args(["--drain-delay", &time(self.scenario.drain_delay(settings))])
            .args(["--drain-timeout", &time(settings.drain_timeout())])
            .start()
            .await
    }
}

/// The admin addresses of the living pods, terminating ones included.
#[derive(Clone, Default)]
pub struct Census(Arc<Mutex<Vec<SocketAddr>>>);

impl Census {
    /// A pod that does not answer has just ended, and holds no polls.
    pub async fn parked(&self) -> u64 {
        let pods = self.0.lock().clone();
        join_all(pods.into_iter().map(Metrics::scrape))
            .await
            .iter()
            .flatten()
            .map(Metrics::parked)
            .sum()
    }
}
