//! Everything that can be made from the settings without touching the network.

use std::sync::Arc;

use super::listener::Setup;
use crate::{
    config::{Config, ConfigError, ListenerSettings, read_secret},
    listing::check_token_file,
    telemetry::Metrics,
    upstream::Pools,
    watch::Redis,
};

pub struct Prepared {
    pub metrics: Arc<Metrics>,
    pub redis: Option<Redis>,
    pub pools: Pools,
    pub(super) listeners: Vec<Arc<Setup>>,
    pub(super) admin_listeners: Vec<Arc<Setup>>,
}

impl Prepared {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let metrics = Arc::new(Metrics::default());
        if let Some(file) = &config.admin_token_file {
            read_secret(file)
                .and_then(|token| token.ok_or(format!("{} is empty", file.display())))
                .map_err(ConfigError::on("admin_token_file"))?;
        }
        check_token_file(config)?;
        let set_up = |listeners: &[ListenerSettings], protocols| {
            let setups = listeners.iter().map(|one| Setup::new(one, protocols));
            setups.collect::<Result<_, _>>()
        };
        Ok(Self {
            pools: Pools::new(config, &metrics)?,
            redis: Redis::new(&config.redis, &metrics)?,
            listeners: set_up(&config.listeners, &[b"h2", b"http/1.1", b"http/1.0"])?,
            admin_listeners: set_up(&config.admin_listeners, &[b"http/1.1"])?,
            metrics,
        })
    }
}
