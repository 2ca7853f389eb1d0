//! What stands behind the pods: a real Redis, the simulated Rails and its Pumas.

use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, stream};

use super::proxy::Proxy;
use super::wiring::Wiring;
use crate::Token;
use crate::gitlab::{self, Endpoint, GitLab, PumaOptions, Store};
use crate::net::{Address, Port, Target};
use crate::process::{Pod, Puma, Redis, Sentinel};

const READS_IN_FLIGHT: usize = 500;

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub search_time: Duration,
    pub replica_lag: Duration,
    pub retry_time: Duration,
    pub tick_time: Duration,
    pub pumas: usize,
    pub puma: PumaOptions,
    /// Runs the real program, with the threads of `puma`.
    pub real_puma: bool,
    /// Adds a replica and a Sentinel, which the pods follow.
    pub sentinel: bool,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            search_time: Duration::ZERO,
            replica_lag: Duration::ZERO,
            retry_time: Duration::ZERO,
            tick_time: Duration::ZERO,
            pumas: 1,
            puma: PumaOptions::default(),
            real_puma: false,
            sentinel: false,
        }
    }
}

pub struct Backend {
    pub redis: Redis,
    pub sentinel: Option<Sentinel>,
    pub gitlab: GitLab,
    /// The simulated Pumas. One that is taken out keeps its port, which refuses connections.
    pub endpoints: Vec<Endpoint>,
    pub wiring: Wiring,
    /// Jobs are queued here, out of the way of any fault.
    control: Endpoint,
    _real_pumas: Vec<Puma>,
    _ports: Vec<Port>,
}

impl Backend {
    /// GitLab publishes on the old channel and the new, so every proxy meets the same Redis load.
    pub async fn start(layout: Layout) -> Result<Self> {
        let redis = Redis::start().await?;
        let sentinel = match layout.sentinel {
            true => Some(Sentinel::watch(&redis).await?),
            false => None,
        };
        let options = gitlab::Options {
            query_latency: layout.search_time,
            replica_lag: layout.replica_lag,
            retry_latency: layout.retry_time,
            tick_time: layout.tick_time,
            ..Default::default()
        };
        let gitlab = GitLab::new(Store::redis(&redis.url())?.with_single_channel(), options);
        let (mut endpoints, mut ports, mut real_pumas) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..layout.pumas {
            if layout.real_puma {
                real_pumas.push(Puma::start(&gitlab, layout.puma.threads).await?);
            } else {
                let addr = ports.push_mut(Port::reserve()?).addr();
                endpoints.push(gitlab.listen_with(&addr.into(), layout.puma)?);
            }
        }
        let pumas = ports.iter().map(Port::addr);
        Ok(Self {
            wiring: Wiring {
                pumas: pumas.chain(real_pumas.iter().map(Puma::addr)).collect(),
                redis: redis.addr(),
                sentinel: sentinel.as_ref().map(Sentinel::paddock_config),
            },
            control: gitlab.listen(&Address::ANY_PORT)?,
            redis,
            sentinel,
            gitlab,
            endpoints,
            _real_pumas: real_pumas,
            _ports: ports,
        })
    }

    pub fn control(&self) -> Target {
        self.control.address().clone().into()
    }

    /// Starts a pod that uses this backend, on a port of its own.
    pub async fn start_pod(&self, proxy: &Proxy) -> Result<Pod> {
        self.wiring.start_pod(proxy, Port::reserve()?.addr()).await
    }

    /// The values with which these runners' polls would park, in the same order.
    pub async fn last_updates(&self, tokens: &[Token]) -> Vec<String> {
        stream::iter(tokens)
            .map(|token| self.gitlab.last_update(token))
            .buffered(READS_IN_FLIGHT)
            .collect()
            .await
    }
}
