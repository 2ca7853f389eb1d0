//! Taking up changed settings while polls stay parked.

use std::{future::pending, path::PathBuf, sync::Arc};

use arc_swap::ArcSwap;
use futures_util::{StreamExt, future::OptionFuture, stream::BoxStream};
use sd_notify::NotifyState;
use tokio::{join, select, sync::watch, task::spawn_blocking};
use tracing::{error, info, warn};

use super::{client::Context, drain::tell_systemd};
use crate::{
    config::{Config, ConfigError, Reading, Source},
    listing::check_token_file,
    telemetry::log,
    upstream::Pools,
    watch::Redis,
};

/// When to read the settings again: when their file changes, and when asked to.
pub struct Reloads {
    pub source: Source,
    pub requests: BoxStream<'static, ()>,
}

pub struct Reloader {
    /// What the process started with, and goes on using where a change needs a restart.
    pub first: Config,
    pub context: Arc<Context>,
    pub pools: Arc<ArcSwap<Pools>>,
    pub redis: Option<Redis>,
    /// Has the runners listed again.
    pub api_token_file: watch::Sender<Option<PathBuf>>,
}

impl Reloader {
    /// Also maintains the pools and Redis's files, since it is what replaces them. Runs until
    /// dropped.
    pub async fn run(self, mut reloads: Option<Reloads>) {
        self.context.process.metrics.server.last_reload_ok.set(1);
        loop {
            select! {
                Some(()) = OptionFuture::from(reloads.as_mut().map(|on| self.reload(on))) => {}
                () = self.maintain() => {}
            }
        }
    }

    async fn maintain(&self) {
        let (pools, metrics) = (self.pools.load_full(), &self.context.process.metrics);
        let redis = self.redis.as_ref().map(|redis| redis.maintain(metrics));
        join!(pools.maintain(metrics), OptionFuture::from(redis));
        pending().await
    }

    /// Resolves once new settings are in use.
    async fn reload(&self, Reloads { source, requests }: &mut Reloads) {
        let metrics = &self.context.process.metrics.server;
        loop {
            let is_requested = select! {
                Some(()) = requests.next() => true,
                () = source.file.due() => false,
            };
            if is_requested {
                source.file.look().await;
            }
            let result = match source.file.empty_file() {
                // It would set everything back to its default, and is more likely a failed write.
                Some(path) if !is_requested => Err(format!(
                    "{} is empty; write it again, or send SIGHUP if that is meant",
                    path.display()
                )),
                _ => (self.read_and_apply(source).await)
                    .map_err(|error| (source.reword)(&error.to_string())),
            };
            let is_news = source.file.conclude(&result);
            metrics.last_reload_ok.set(result.is_ok().into());
            match result {
                Ok(()) => {
                    metrics.reloads.inc();
                    tell_systemd(NotifyState::Status(""));
                    return info!("reloaded the settings");
                }
                Err(error) if is_news || is_requested => {
                    metrics.reload_errors.inc();
                    let status = format!("running on its old settings: {error}");
                    tell_systemd(NotifyState::Status(&status.replace('\n', " ")));
                    error!(error, "cannot reload the settings; nothing was changed");
                }
                Err(_) => {}
            }
        }
    }

    /// Whatever can fail comes first, so that a bad file changes nothing.
    async fn read_and_apply(&self, source: &mut Source) -> Result<(), ConfigError> {
        let (read, metrics) = (source.read.clone(), &self.context.process.metrics);
        let reading = spawn_blocking(move || read()).await;
        let Reading { config, overridden } =
            reading.map_err(ConfigError::on("reading the settings"))??;
        check_token_file(&config)?;
        let pools = self.pools.load_full().renewed(&config, metrics).await?;
        if let Some(redis) = &self.redis {
            redis.reconfigure(&config.redis, metrics)?;
        }
        let descriptors = self.context.capacity.descriptors;
        pools.limit_connections(descriptors.polls, descriptors.proxied);
        self.pools.store(pools.into());
        self.context.router.reconfigure(&config);
        self.api_token_file
            .send_replace(config.gitlab.api_token_file.clone());
        log::set_level(config.log.level);

        warn_of(
            &overridden,
            "these come from flags or variables, so the file cannot change them",
        );
        warn_of(
            &self.first.needs_restart_for(&config),
            "these changed settings take effect only after a restart",
        );
        Ok(())
    }
}

fn warn_of(settings: &[&str], message: &str) {
    if !settings.is_empty() {
        warn!(settings = settings.join(", "), "{message}");
    }
}
