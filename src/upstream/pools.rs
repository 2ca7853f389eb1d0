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
        let default = Pool::new("default", "upstream", &config.upstream, metrics)?.map(Arc::new);
        let jobs = Pool::new("jobs", "jobs_upstream", &config.jobs_upstream, metrics)?;
        let jobs = jobs.map(Arc::new).or(default.clone()).ok_or_else(|| {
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

    /// A pool that starts empty may fill later, but must not replace one that works.
    pub fn require_endpoints(&self) -> Result<(), ConfigError> {
        match self.iter().find(|pool| pool.is_empty()) {
            Some(pool) => Err(ConfigError::new(
                format_args!("the {} pool", pool.name()),
                "none of its names resolves",
            )),
            None => Ok(()),
        }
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
