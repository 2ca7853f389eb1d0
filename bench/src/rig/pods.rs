//! The pods, and what stands in front of them.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;

use anyhow::{Context, Result};

use super::census::Census;
use super::proxy::Proxy;
use super::wiring::Wiring;
use crate::net::{Port, RequestId, Target};
use crate::process::{Balancer, BalancerKind, BalancerOptions, Passage, Pod, Routing};

/// How runners reach the pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Front {
    /// Straight to the only pod, or through HAProxy in turn to several.
    Simplest,
    /// A balancer that spreads requests over the pods, and is told when they change.
    Balancer(BalancerKind),
    /// HAProxy, which keeps each token on one pod.
    Hashed,
}

pub struct Pods {
    /// Oldest first.
    pub serving: VecDeque<Pod>,
    pub census: Census,
    wiring: Wiring,
    addr: SocketAddr,
    balancer: Option<Balancer>,
    /// The longest unused first, so that a pod is as unlikely to reuse a port as an IP address.
    free_addrs: VecDeque<SocketAddr>,
    _ports: Vec<Port>,
}

impl Pods {
    /// Starts `count` pods, and keeps `spare` further ports for their successors.
    pub(super) async fn start(
        wiring: &Wiring,
        proxy: &Proxy,
        front: Front,
        count: usize,
        spare: usize,
    ) -> Result<Self> {
        let ports = (0..count + spare).map(|_| Port::reserve());
        let ports = ports.collect::<Result<Vec<_>>>()?;
        let addrs: Vec<_> = ports.iter().map(Port::addr).collect();
        let mut pods = Self {
            serving: VecDeque::new(),
            census: Census::default(),
            wiring: wiring.clone(),
            addr: *addrs.first().context("a rig needs a pod")?,
            balancer: None,
            free_addrs: addrs.clone().into(),
            _ports: ports,
        };
        let balancer = match front {
            Front::Simplest => (count > 1).then_some(BalancerKind::Haproxy),
            Front::Balancer(kind) => Some(kind),
            Front::Hashed => Some(BalancerKind::Haproxy),
        };
        if let Some(kind) = balancer {
            let options = BalancerOptions {
                kind,
                pods: addrs,
                routing: match front {
                    Front::Hashed => Routing::ByToken,
                    _ => Routing::Spread,
                },
            };
            pods.addr = pods.balancer.insert(Balancer::start(options).await?).addr();
        }
        for _ in 0..count {
            pods.add(proxy).await?;
        }
        Ok(pods)
    }

    pub fn target(&self) -> Target {
        self.addr.into()
    }

    /// The traced requests that have passed the balancer.
    pub fn passages(&self) -> HashMap<RequestId, Passage> {
        self.balancer
            .as_ref()
            .map(Balancer::passages)
            .unwrap_or_default()
    }

    /// Starts a pod, waits until it is ready, and gives it to the balancer.
    pub async fn add(&mut self, proxy: &Proxy) -> Result<()> {
        let addr = self.free_addrs.pop_front();
        let addr = addr.context("more pods than were planned")?;
        let pod = self.wiring.start_pod(proxy, addr).await?;
        self.census.add(&pod);
        self.serving.push_back(pod);
        match &mut self.balancer {
            Some(balancer) => balancer.add(addr).await,
            None => Ok(()),
        }
    }

    /// Has the balancer send the pod at `addr` nothing new.
    pub(super) async fn withdraw(&mut self, addr: SocketAddr) -> Result<()> {
        self.free_addrs.push_back(addr);
        let balancer = self.balancer.as_mut();
        balancer
            .context("only a balancer can do without a pod")?
            .remove(addr)
            .await
    }
}
