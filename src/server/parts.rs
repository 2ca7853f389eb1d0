//! Everything that can be made from the settings without touching the network.

use std::sync::Arc;

use super::tls::TlsServer;
use crate::{
    Config, ConfigError, config::ListenerSettings, telemetry::Metrics, upstream::Pool, watch::Redis,
};

pub struct Parts {
    pub metrics: Arc<Metrics>,
    pub redis: Option<Redis>,
    pub(super) default_pool: Option<Arc<Pool>>,
    /// The default pool itself, unless the polls have their own.
    pub jobs_pool: Arc<Pool>,
    pub(super) doors: Vec<Arc<Door>>,
    pub(super) admin_doors: Vec<Arc<Door>>,
}

/// What a listener expects of its clients.
pub(super) struct Door {
    pub settings: ListenerSettings,
    pub tls: Option<Arc<TlsServer>>,
}

impl Parts {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let metrics = Arc::new(Metrics::default());
        let default_pool =
            Pool::new("default", "upstream", &config.upstream, &metrics)?.map(Arc::new);
        let jobs_pool = Pool::new("jobs", "jobs_upstream", &config.jobs_upstream, &metrics)?;
        let jobs_pool = jobs_pool
            .map(Arc::new)
            .or(default_pool.clone())
            .ok_or_else(|| {
                ConfigError::new(
                    "upstream.urls (--upstream)",
                    "there is nothing to forward to; give --upstream, --jobs-upstream or both, \
                 like http://127.0.0.1:8181",
                )
            })?;
        Ok(Self {
            redis: Redis::new(&config.redis, &metrics)?,
            doors: doors(&config.listeners, &[b"h2", b"http/1.1", b"http/1.0"])?,
            admin_doors: doors(&config.admin_listeners, &[b"http/1.1"])?,
            metrics,
            default_pool,
            jobs_pool,
        })
    }

    /// Each distinct pool.
    pub fn pools(&self) -> impl Iterator<Item = &Arc<Pool>> {
        let default = self
            .default_pool
            .iter()
            .filter(|pool| !Arc::ptr_eq(pool, &self.jobs_pool));
        default.chain([&self.jobs_pool])
    }
}

fn doors(
    listeners: &[ListenerSettings],
    protocols: &[&[u8]],
) -> Result<Vec<Arc<Door>>, ConfigError> {
    let door = |settings: &ListenerSettings| {
        let tls = settings
            .tls
            .as_ref()
            .map(|files| TlsServer::new(files, protocols))
            .transpose();
        let setting = format!("tls (--tls-cert, --tls-key) of listener {}", settings.addr);
        Ok(Arc::new(Door {
            settings: settings.clone(),
            tls: tls.map_err(ConfigError::on(setting))?,
        }))
    };
    listeners.iter().map(door).collect()
}
