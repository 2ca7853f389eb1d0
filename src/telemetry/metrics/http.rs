//! Workhorse's metrics of every request.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use prometheus::{
    HistogramVec, IntCounterVec, IntGauge,
    local::{LocalHistogram, LocalIntCounter},
};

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
    /// Spares each request five look-ups that hash five labels, and a dozen atomic additions.
    series: Mutex<BTreeMap<SeriesKey, Series>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SeriesKey {
    status: u16,
    method: &'static str,
    route: &'static str,
}

pub struct Series {
    pub requests: LocalIntCounter,
    pub seconds: LocalHistogram,
    pub header_seconds: LocalHistogram,
    pub request_bytes: LocalHistogram,
    pub response_bytes: LocalHistogram,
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
            series: Mutex::default(),
        }
    }

    /// Brings the catalog up to date, for a scrape.
    pub(super) fn flush(&self) {
        for series in self.series.lock().values() {
            series.requests.flush();
            series.seconds.flush();
            series.header_seconds.flush();
            series.request_bytes.flush();
            series.response_bytes.flush();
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
        let mut all = self.series.lock();
        if let Some(series) = all.get(&key) {
            return observe(series);
        }
        if status != OTHER_STATUS && all.len() >= MOST_SERIES {
            drop(all);
            return self.with_series(route, method, OTHER_STATUS, observe);
        }
        let labels = [
            &status.to_string(),
            method,
            route.pattern,
            route.id,
            RouteLabels::BACKEND,
        ];
        observe(all.entry(key).or_insert(Series {
            requests: self.requests.with_label_values(&labels).local(),
            seconds: self.seconds.with_label_values(&labels).local(),
            header_seconds: self.header_seconds.with_label_values(&labels).local(),
            request_bytes: self.request_bytes.with_label_values(&labels).local(),
            response_bytes: self.response_bytes.with_label_values(&labels).local(),
        }));
    }
}
