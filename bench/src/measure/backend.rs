//! What stands behind a proxy: a real Redis and the simulated GitLab.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures_util::{StreamExt, stream};

use crate::Token;
use crate::gitlab::{self, Endpoint, GitLab, Store};
use crate::net::{Address, Port};
use crate::process::{Launch, Pod, Redis};

const READS_IN_FLIGHT: usize = 500;

pub struct Backend {
    pub redis: Redis,
    pub gitlab: GitLab,
    pub puma: Endpoint,
}

impl Backend {
    /// GitLab publishes on the old channel and the new, so every proxy meets the same Redis load.
    pub async fn start(options: gitlab::Options) -> Result<Self> {
        let redis = Redis::start().await?;
        let gitlab = GitLab::new(Store::redis(&redis.url())?.with_single_channel(), options);
        let puma = gitlab.listen(&Address::ANY_PORT)?;
        Ok(Self {
            redis,
            gitlab,
            puma,
        })
    }

    pub fn paddock(&self, binary: &Path) -> Launch {
        Pod::launch(binary).args(["--upstream", &self.puma.url(), "--redis", &self.redis.url()])
    }

    pub async fn workhorse(&self, binary: &Path, poll_duration: Duration) -> Result<Pod> {
        let port = Port::reserve()?;
        let (puma, redis) = (self.puma.address(), self.redis.addr());
        Pod::workhorse(binary, port.addr(), puma, redis, poll_duration).await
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
