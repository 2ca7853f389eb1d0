//! Metrics of listeners and connections.

use prometheus::{IntCounter, IntGauge};

use super::{catalog::Catalog, expiry::Expiry};
use crate::telemetry::label::{Counters, labels};

labels! {
    /// A limit that a client ran into.
    pub enum Refusal {
        Connections = "connections",
        Evicted = "evicted",
        Descriptors = "descriptors",
        ProxiedRequests = "proxied-requests",
        Memory = "memory",
        ParkedPolls = "parked-polls",
        HeaderSize = "header-size",
        PollBodySize = "poll-body-size",
        Malformed = "malformed",
        StreamResets = "stream-resets",
        ProxyProtocol = "proxy-protocol",
        TlsHandshake = "tls-handshake",
        Handshakes = "handshakes",
        HandshakeTimeout = "handshake-timeout",
        HeaderTimeout = "header-timeout",
        PollBodyTimeout = "poll-body-timeout",
        StallTimeout = "stall-timeout",
        IdleTimeout = "idle-timeout",
    }
}

pub struct ServerMetrics {
    pub connection_limit: IntGauge,
    pub tunnels: IntGauge,
    pub reloads: IntCounter,
    pub reload_errors: IntCounter,
    pub last_reload_ok: IntGauge,
    pub tls_expiry: Expiry,
    pub tls_reloads: IntCounter,
    pub tls_reload_errors: IntCounter,
    refusals: Counters<Refusal>,
}

impl ServerMetrics {
    pub(super) fn new(catalog: &Catalog) -> Self {
        let refusals = catalog.counters(
            "paddock_refusals_total",
            "Requests refused and connections closed at a limit.",
            &["reason"],
        );
        let reloads = catalog.counters(
            "paddock_tls_reloads_total",
            "Certificate renewals.",
            &["result"],
        );
        let config_reloads = catalog.counters(
            "paddock_config_reloads_total",
            "Reloads of the settings.",
            &["result"],
        );
        Self {
            reloads: config_reloads.with_label_values(&["ok"]),
            reload_errors: config_reloads.with_label_values(&["error"]),
            last_reload_ok: catalog.gauge(
                "paddock_config_last_reload_successful",
                "0 if the last reload of the settings failed.",
            ),
            connection_limit: catalog
                .gauge("paddock_connection_limit", "The most client connections."),
            tunnels: catalog.gauge("paddock_tunnels", "Open WebSocket tunnels."),
            tls_expiry: Expiry::new(catalog),
            tls_reloads: reloads.with_label_values(&["ok"]),
            tls_reload_errors: reloads.with_label_values(&["error"]),
            refusals: Counters::new(refusals),
        }
    }

    pub fn refuse(&self, refusal: Refusal) {
        self.refusals.count(refusal);
    }
}
