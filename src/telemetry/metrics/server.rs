//! Metrics of listeners and connections.

use prometheus::{IntCounter, IntGauge};

use super::Catalog;

/// A limit that a client ran into.
#[derive(Clone, Copy, Debug)]
pub enum Refusal {
    Connections,
    Evicted,
    Descriptors,
    ParkedPolls,
    HeaderSize,
    PollBodySize,
    Malformed,
    ProxyProtocol,
    TlsHandshake,
    HandshakeTimeout,
    HeaderTimeout,
    PollBodyTimeout,
    StallTimeout,
    IdleTimeout,
}

/// In the order of the variants.
const REASONS: [&str; Refusal::IdleTimeout as usize + 1] = [
    "connections",
    "evicted",
    "descriptors",
    "parked-polls",
    "header-size",
    "poll-body-size",
    "malformed",
    "proxy-protocol",
    "tls-handshake",
    "handshake-timeout",
    "header-timeout",
    "poll-body-timeout",
    "stall-timeout",
    "idle-timeout",
];

pub struct ServerMetrics {
    pub connection_limit: IntGauge,
    pub tunnels: IntGauge,
    pub tls_reloads: IntCounter,
    pub tls_reload_errors: IntCounter,
    refusals: [IntCounter; REASONS.len()],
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
        Self {
            connection_limit: catalog
                .gauge("paddock_connection_limit", "The most client connections."),
            tunnels: catalog.gauge("paddock_tunnels", "Open WebSocket tunnels."),
            tls_reloads: reloads.with_label_values(&["ok"]),
            tls_reload_errors: reloads.with_label_values(&["error"]),
            refusals: REASONS.map(|reason| refusals.with_label_values(&[reason])),
        }
    }

    pub fn refuse(&self, refusal: Refusal) {
        self.refusals[refusal as usize].inc();
    }
}
