//! Metrics of the fan-out and its link to Redis.

use std::sync::Arc;

use prometheus::{Histogram, IntCounter, IntCounterVec, IntGauge, IntGaugeVec};

use super::catalog::Catalog;
use crate::telemetry::status::RedisHistory;

pub struct WatchMetrics {
    pub waiters: IntGauge,
    pub subscriptions: IntGauge,
    pub messages: IntCounter,
    pub message_bytes: IntCounter,
    pub subscribed: IntCounter,
    pub unsubscribed: IntCounter,
    pub delivered: IntCounter,
    pub dropped: IntCounter,
    pub requests: IntCounter,
    pub request_seconds: Histogram,
    pub faults: IntCounterVec,
    pub redis: DialMetrics,
    pub sentinel: DialMetrics,
    pub no_primary: IntCounter,
    pub history: Arc<RedisHistory>,
    up: IntGaugeVec,
}

#[derive(Clone)]
pub struct DialMetrics {
    pub connections: IntCounter,
    pub errors: IntCounter,
}

impl WatchMetrics {
    pub(super) fn new(catalog: &Catalog) -> Self {
        let watcher = |suffix| format!("gitlab_workhorse_keywatcher_{suffix}");
        let redis = |suffix| format!("gitlab_workhorse_redis_{suffix}");
        let actions = catalog.counters(
            &watcher("actions_total"),
            "What the fan-out did.",
            &["action"],
        );
        let errors = catalog.counters(
            &redis("errors"),
            "Failures to reach a server.",
            &["type", "dst"],
        );
        let connections = catalog.counter(&redis("total_connections"), "Connections opened.");
        let dial = |dst| DialMetrics {
            connections: connections.clone(),
            errors: errors.with_label_values(&["dial", dst]),
        };
        Self {
            waiters: catalog.gauge(&watcher("keywatchers"), "Polls that watch a key."),
            subscriptions: catalog.gauge(&watcher("redis_subscriptions"), "Subscribed channels."),
            messages: catalog.counter(&watcher("total_messages"), "Notifications received."),
            message_bytes: catalog
                .counter(&watcher("received_bytes_total"), "Bytes of their payloads."),
            subscribed: actions.with_label_values(&["create-subscription"]),
            unsubscribed: actions.with_label_values(&["delete-subscription"]),
            delivered: actions.with_label_values(&["deliver-message"]),
            dropped: actions.with_label_values(&["drop-message"]),
            requests: catalog.counter(&redis("client_requests_total"), "Round trips to Redis."),
            request_seconds: catalog.histogram(
                &redis("client_requests_duration_seconds"),
                "Duration of round trips to Redis.",
                &[0.1, 0.5, 0.75, 1.0],
            ),
            faults: catalog.counters(
                "paddock_redis_faults_total",
                "Lost connections to Redis, and failed attempts to make one.",
                &["cause"],
            ),
            redis: dial("redis"),
            sentinel: dial("sentinel"),
            no_primary: errors.with_label_values(&["master", "sentinel"]),
            history: Arc::default(),
            up: catalog.gauges("paddock_redis_up", "1 while polls can be parked.", &[]),
        }
    }

    /// Exported only once asked for, so that running without Redis raises no alert.
    pub fn up(&self) -> IntGauge {
        self.up.with_label_values::<&str>(&[])
    }
}
