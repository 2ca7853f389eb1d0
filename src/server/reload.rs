//! Taking up changed settings while polls stay parked.

use std::sync::Arc;

use arc_swap::ArcSwap;
use futures_util::{StreamExt, stream::BoxStream};
use tokio::select;
use tracing::{error, info, warn};

use super::client::Context;
use crate::{
    config::{Config, ConfigError},
    telemetry::log,
    upstream::Pools,
};

/// The settings, read anew each time that a reload is asked for.
pub type Reloads = BoxStream<'static, Result<Config, ConfigError>>;

pub struct Reloader {
    /// What the process started with, and goes on using where a change needs a restart.
    first: Config,
    context: Arc<Context>,
    pools: Arc<ArcSwap<Pools>>,
}

impl Reloader {
    pub fn new(config: Config, context: Arc<Context>, pools: Arc<ArcSwap<Pools>>) -> Self {
        Self {
            first: config,
            context,
            pools,
        }
    }

    /// Also maintains the pools, since it is what replaces them. Runs until dropped.
    pub async fn run(self, reloads: Reloads) {
        let mut reloads = reloads.chain(futures_util::stream::pending());
        let metrics = self.context.process.metrics.clone();
        metrics.server.last_reload_ok.set(1);
        loop {
            let pools = self.pools.load_full();
            let read = select! {
                Some(read) = reloads.next() => read,
                () = pools.maintain() => return,
            };
            let result = async { self.apply(read?).await }.await;
            metrics.server.last_reload_ok.set(result.is_ok().into());
            match result {
                Ok(()) => {
                    metrics.server.reloads.inc();
                    info!("reloaded the settings");
                }
                Err(error) => {
                    metrics.server.reload_errors.inc();
                    error!(%error, "cannot reload the settings; nothing was changed");
                }
            }
        }
    }

    /// Whatever can fail comes first, so that a bad file changes nothing.
    async fn apply(&self, config: Config) -> Result<(), ConfigError> {
        let (old, metrics) = (self.pools.load_full(), &self.context.process.metrics);
        let pools = old.renewed(&config, metrics).await?;
        let descriptors = self.context.admission.descriptors;
        pools.limit_connections(descriptors.polls, descriptors.proxied);
        self.pools.store(pools.into());
        self.context.router.reconfigure(&config);
        log::set_level(config.log.level);

        let waiting = self.first.needs_restart_for(&config);
        if !waiting.is_empty() {
            let settings = waiting.join(", ");
            warn!(
                settings,
                "these changed settings take effect only after a restart"
            );
        }
        Ok(())
    }
}
