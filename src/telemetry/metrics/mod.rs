//! Every metric, in one registry. Those that Workhorse has keep its names, so that existing
//! dashboards work; the rest start with `paddock_`. Only `set` comes from a request, and
//! the scheduler bounds its values.

mod catalog;
mod expiry;
mod http;
mod listing;
mod poll;
mod server;
mod sets;
mod upstream;
mod watch;

use parking_lot::Mutex;
use prometheus::{IntCounter, IntGauge, IntGaugeVec, TextEncoder};

use self::{
    catalog::Catalog, http::HttpMetrics, listing::ListingMetrics, poll::PollMetrics,
    server::ServerMetrics, upstream::UpstreamMetrics, watch::WatchMetrics,
};
pub use self::{http::RouteLabels, server::Refusal, upstream::PoolMetrics, watch::DialMetrics};
use super::{SetReport, log};
use crate::{
    lifecycle::{Lifecycle, Phase, Work},
    memory::Budget,
};

pub struct Metrics {
    pub http: HttpMetrics,
    pub listing: ListingMetrics,
    pub poll: PollMetrics,
    pub server: ServerMetrics,
    pub upstream: UpstreamMetrics,
    pub watch: WatchMetrics,
    catalog: Catalog,
    sampled: Mutex<Sampled>,
}

/// Figures that are kept elsewhere, and copied at each scrape.
struct Sampled {
    phase: IntGaugeVec,
    connections: IntGauge,
    memory_limit: IntGauge,
    memory_used: IntGauge,
    dropped_lines: IntCounter,
}

impl Default for Metrics {
    fn default() -> Self {
        let catalog = Catalog::default();
        #[cfg(target_os = "linux")]
        catalog.add(Ok(
            prometheus::process_collector::ProcessCollector::for_self(),
        ));
        catalog
            .gauges(
                "paddock_build_info",
                "Always 1; the label is the version.",
                &["version"],
            )
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        let sampled = Sampled {
            phase: catalog.gauges(
                "paddock_drain_phase",
                "1 for the current phase.",
                &["phase"],
            ),
            connections: catalog.gauge("paddock_connections", "Open client connections."),
            memory_limit: catalog.gauge("paddock_memory_limit_bytes", "The limit on memory."),
            memory_used: catalog.gauge(
                "paddock_memory_used_bytes",
                "The memory that is counted against the limit, by estimate.",
            ),
            dropped_lines: catalog.counter(
                "paddock_log_dropped_lines_total",
                "Log lines dropped because the output was blocked.",
            ),
        };
        Self {
            http: HttpMetrics::new(&catalog),
            listing: ListingMetrics::new(&catalog),
            poll: PollMetrics::new(&catalog),
            server: ServerMetrics::new(&catalog),
            upstream: UpstreamMetrics::new(&catalog),
            watch: WatchMetrics::new(&catalog),
            sampled: Mutex::new(sampled),
            catalog,
        }
    }
}

impl Metrics {
    /// Prometheus's text format.
    pub fn render(
        &self,
        lifecycle: &Lifecycle,
        budget: &Budget,
        sets: &[SetReport],
    ) -> prometheus::Result<String> {
        let sampled = self.sampled.lock();
        let phases = [
            (Phase::Serving, "serving"),
            (Phase::Draining, "draining"),
            (Phase::Closing, "closing"),
        ];
        let current = phases
            .iter()
            .rposition(|(phase, _)| lifecycle.has_reached(*phase));
        for (index, (_, label)) in phases.iter().enumerate() {
            sampled
                .phase
                .with_label_values(&[label])
                .set((current == Some(index)).into());
        }
        sampled
            .connections
            .set(lifecycle.count(Work::Connection) as i64);
        sampled
            .memory_limit
            .set(budget.limit().try_into().unwrap_or(i64::MAX));
        sampled.memory_used.set(budget.used() as i64);
        sampled
            .dropped_lines
            .inc_by(log::dropped_lines() - sampled.dropped_lines.get());
        self.http.flush();
        TextEncoder.encode_to_string(&[self.catalog.gather(), sets::gather(sets)].concat())
    }
}

/// Counts one in a gauge until it is dropped.
pub struct Held<'a>(&'a IntGauge);

impl<'a> Held<'a> {
    pub fn new(gauge: &'a IntGauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}
