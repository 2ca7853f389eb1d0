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
    /// What was last applied, if that is not `first`.
    latest: Option<Config>,
    context: Arc<Context>,
    pools: Arc<ArcSwap<Pools>>,
}

impl Reloader {
    pub fn new(config: Config, context: Arc<Context>, pools: Arc<ArcSwap<Pools>>) -> Self {
        Self {
            first: config,
            latest: None,
            context,
            pools,
        }
    }

    /// Also maintains the pools, since it is what replaces them. Runs until dropped.
    pub async fn run(mut self, reloads: Reloads) {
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
    async fn apply(&mut self, config: Config) -> Result<(), ConfigError> {
        let latest = self.latest.as_ref().unwrap_or(&self.first);
        // Pools that stay the same keep their connections and what is known of their health.
        // Their certificates may have changed under the same names, though.
        let has_tls = config.upstream.tls.is_some() || config.jobs_upstream.tls.is_some();
        let is_same =
            (&config.upstream, &config.jobs_upstream) == (&latest.upstream, &latest.jobs_upstream);
        if has_tls || !is_same {
            let pools = Pools::new(&config, &self.context.process.metrics)?;
            let descriptors = self.context.admission.descriptors;
            pools.limit_connections(descriptors.polls, descriptors.proxied);
            pools.resolve().await;
            pools.require_endpoints()?;
            self.pools.store(pools.into());
        }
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
        self.latest = Some(config);
        Ok(())
    }
}
