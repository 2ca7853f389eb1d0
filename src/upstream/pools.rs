//! The two pools, as one value that a reload can replace.

use std::sync::Arc;

use futures_util::future::join_all;

use super::pool::Pool;
use crate::{
    config::{Config, ConfigError},
    telemetry::Metrics,
};

pub struct Pools {
    pub default: Option<Arc<Pool>>,
    /// The default pool itself, unless the polls have their own.
    pub jobs: Arc<Pool>,
}

impl Pools {
    pub fn new(config: &Config, metrics: &Metrics) -> Result<Self, ConfigError> {
        Self::build(config, metrics, &[])
    }

    /// For a reload. A pool whose settings are the same is kept, with its connections and what is
    /// known of its health. A new one must have an endpoint, since it may replace one that works.
    pub async fn renewed(&self, config: &Config, metrics: &Metrics) -> Result<Self, ConfigError> {
        let old: Vec<_> = self.iter().collect();
        let pools = Self::build(config, metrics, &old)?;
        for pool in pools
            .iter()
            .filter(|pool| !old.iter().any(|old| Arc::ptr_eq(old, pool)))
        {
            pool.resolve().await;
            if pool.is_empty() {
                let pool = format_args!("the {} pool", pool.name());
                return Err(ConfigError::new(pool, "none of its names resolves"));
            }
        }
        Ok(pools)
    }

    fn build(config: &Config, metrics: &Metrics, old: &[&Arc<Pool>]) -> Result<Self, ConfigError> {
        let pool = |name, table, settings| match old.iter().find(|old| old.is(name, settings)) {
            Some(same) => Ok(Some(Arc::clone(same))),
            None => Pool::new(name, table, settings, metrics).map(|pool| pool.map(Arc::new)),
        };
        let default = pool("default", "upstream", &config.upstream)?;
        let jobs = pool("jobs", "jobs_upstream", &config.jobs_upstream)?;
        let jobs = jobs.or(default.clone()).ok_or_else(|| {
            ConfigError::new(
                "upstream.urls (--upstream)",
                "there is nothing to forward to; give --upstream, --jobs-upstream or both, like \
                 http://127.0.0.1:8181",
            )
        })?;
        Ok(Self { default, jobs })
    }

    pub async fn resolve(&self) {
        join_all(self.iter().map(|pool| pool.resolve())).await;
    }

    /// Keeps the endpoints and their health up to date. Runs until dropped.
    pub async fn maintain(&self) {
        join_all(self.iter().map(|pool| pool.clone().maintain())).await;
    }

    /// Has idle connections make way, so that each pool stays within its descriptors.
    pub fn limit_connections(&self, for_polls: usize, for_others: usize) {
        match &self.default {
            Some(default) if !Arc::ptr_eq(default, &self.jobs) => {
                default.limit_connections(for_others);
                self.jobs.limit_connections(for_polls);
            }
            _ => self.jobs.limit_connections(for_polls + for_others),
        }
    }

    /// Each distinct pool.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Pool>> {
        let default = self.default.iter();
        let default = default.filter(|pool| !Arc::ptr_eq(pool, &self.jobs));
        default.chain([&self.jobs])
    }
}
