//! The two pools, as one value that a reload can replace.

use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};

use super::{discovery::Finding, pool::Pool};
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
        let is_new = |pool: &&Arc<Pool>| !old.iter().any(|old| Arc::ptr_eq(old, pool));
        try_join_all(pools.iter().filter(is_new).map(|pool| find_endpoint(pool))).await?;
        Ok(pools)
    }

    /// Asks of every pool what a reload asks of a new one.
    pub async fn find_endpoints(&self) -> Result<(), ConfigError> {
        let searches = self.iter().map(|pool| find_endpoint(pool));
        try_join_all(searches).await.map(drop)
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

    /// For the start, which goes on whether or not the names resolve.
    pub async fn resolve(&self) {
        let lookups = self.iter().map(|pool| async {
            for Finding { address, result } in pool.endpoints.resolve().await {
                if let Err(error) = result {
                    pool.endpoints.complain(&address, &error);
                }
            }
        });
        join_all(lookups).await;
    }

    /// Keeps the endpoints, their health and the certificates up to date. Runs until dropped.
    pub async fn maintain(&self, metrics: &Metrics) {
        join_all(self.iter().map(|pool| pool.endpoints.maintain(metrics))).await;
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

async fn find_endpoint(pool: &Pool) -> Result<(), ConfigError> {
    let failures = pool.endpoints.resolve().await;
    if !pool.endpoints.is_empty() {
        return Ok(());
    }
    let cause = |Finding { address, result }| Some(format!("{address}: {}", result.err()?));
    let causes: Vec<_> = failures.into_iter().filter_map(cause).collect();
    Err(ConfigError::new(
        format_args!("the {} pool", pool.name()),
        format_args!("none of its names resolves ({})", causes.join("; ")),
    ))
}
