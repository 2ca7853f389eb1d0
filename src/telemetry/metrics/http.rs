//! Workhorse's metrics of every request.

use std::collections::BTreeMap;

use parking_lot::RwLock;
use prometheus::{Histogram, HistogramVec, IntCounter, IntCounterVec, IntGauge};

use super::catalog::Catalog;

const LABELS: &[&str] = &["code", "method", "route", "route_id", "backend_id"];
const SECONDS: &[f64] = &[0.005, 0.025, 0.1, 0.5, 1.0, 10.0, 30.0, 60.0, 300.0];
const BYTES: &[f64] = &[
    10.0,
    64.0,
    256.0,
    1024.0,
    65536.0,
    262_144.0,
    1_048_576.0,
    67_108_864.0,
];

/// Combinations of a route, a method and a status. An upstream can make up statuses, so later ones are
/// counted under `OTHER_STATUS`.
const MOST_SERIES: usize = 400;
const OTHER_STATUS: u16 = 0;

/// A route as Workhorse names it.
pub struct RouteLabels {
    pub id: &'static str,
    pub pattern: &'static str,
}

impl RouteLabels {
    pub const BACKEND: &str = "rails";
}

pub struct HttpMetrics {
    pub in_flight: IntGauge,
    requests: IntCounterVec,
    seconds: HistogramVec,
    header_seconds: HistogramVec,
    request_bytes: HistogramVec,
    response_bytes: HistogramVec,
    /// Spares each request five look-ups that hash five labels.
    series: RwLock<BTreeMap<SeriesKey, Series>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SeriesKey {
    status: u16,
    method: &'static str,
    route: &'static str,
}

pub struct Series {
    pub requests: IntCounter,
    pub seconds: Histogram,
    pub header_seconds: Histogram,
    pub request_bytes: Histogram,
    pub response_bytes: Histogram,
}

impl HttpMetrics {
    pub(super) fn new(catalog: &Catalog) -> Self {
        let name = |suffix| format!("gitlab_workhorse_http_{suffix}");
        let histograms =
            |suffix, help, buckets| catalog.histograms(&name(suffix), help, LABELS, buckets);
        Self {
            in_flight: catalog.gauge(&name("in_flight_requests"), "Requests not yet finished."),
            requests: catalog.counters(&name("requests_total"), "Finished requests.", LABELS),
            seconds: histograms(
                "request_duration_seconds",
                "Time to the end of the answer.",
                SECONDS,
            ),
            header_seconds: histograms(
                "time_to_write_header_seconds",
                "Time to the start of the answer.",
                SECONDS,
            ),
            request_bytes: histograms("request_size_bytes", "Size of request bodies.", BYTES),
            response_bytes: histograms("response_size_bytes", "Size of response bodies.", BYTES),
            series: RwLock::default(),
        }
    }

    pub fn with_series(
        &self,
        route: &RouteLabels,
        method: &'static str,
        status: u16,
        observe: impl FnOnce(&Series),
    ) {
        let key = SeriesKey {
            status,
            method,
            route: route.id,
        };
        if let Some(series) = self.series.read().get(&key) {
            return observe(series);
        }
        if status != OTHER_STATUS && self.series.read().len() >= MOST_SERIES {
            return self.with_series(route, method, OTHER_STATUS, observe);
        }
        let labels = [
            &status.to_string(),
            method,
            route.pattern,
            route.id,
            RouteLabels::BACKEND,
        ];
        observe(self.series.write().entry(key).or_insert(Series {
            requests: self.requests.with_label_values(&labels),
            seconds: self.seconds.with_label_values(&labels),
            header_seconds: self.header_seconds.with_label_values(&labels),
            request_bytes: self.request_bytes.with_label_values(&labels),
            response_bytes: self.response_bytes.with_label_values(&labels),
        }));
    }
}
