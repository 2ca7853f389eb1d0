//! Metrics of the upstream pools.

use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec};

use super::catalog::Catalog;

pub struct UpstreamMetrics {
    endpoints: IntGaugeVec,
    errors: IntCounterVec,
    retries: IntCounterVec,
    connections: IntCounterVec,
    open: IntGaugeVec,
}

pub struct PoolMetrics {
    pub healthy: IntGauge,
    pub unhealthy: IntGauge,
    pub unreachable: IntCounter,
    pub failed: IntCounter,
    pub timeouts: IntCounter,
    pub misrouted: IntCounter,
    pub retries: IntCounter,
    pub connections: IntCounter,
    pub open: IntGauge,
}

impl UpstreamMetrics {
    pub(super) fn new(catalog: &Catalog) -> Self {
        Self {
            endpoints: catalog.gauges(
                "paddock_upstream_endpoints",
                "Endpoints of each pool.",
                &["pool", "state"],
            ),
            errors: catalog.counters(
                "paddock_upstream_errors_total",
                "Requests that got no usable answer from the pool.",
                &["pool", "kind"],
            ),
            retries: catalog.counters(
                "paddock_upstream_retries_total",
                "Attempts that failed in a way that allowed another.",
                &["pool"],
            ),
            connections: catalog.counters(
                "paddock_upstream_connections_total",
                "Connections opened to the pool for requests.",
                &["pool"],
            ),
            open: catalog.gauges(
                "paddock_upstream_open_connections",
                "Connections to the pool that are in use or idle.",
                &["pool"],
            ),
        }
    }

    pub fn pool(&self, pool: &str) -> PoolMetrics {
        PoolMetrics {
            healthy: self.endpoints.with_label_values(&[pool, "healthy"]),
            unhealthy: self.endpoints.with_label_values(&[pool, "unhealthy"]),
            unreachable: self.errors.with_label_values(&[pool, "unreachable"]),
            failed: self.errors.with_label_values(&[pool, "failed"]),
            timeouts: self.errors.with_label_values(&[pool, "timeout"]),
            misrouted: self.errors.with_label_values(&[pool, "misrouted"]),
            retries: self.retries.with_label_values(&[pool]),
            connections: self.connections.with_label_values(&[pool]),
            open: self.open.with_label_values(&[pool]),
        }
    }
}
