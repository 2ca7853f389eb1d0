//! Metrics of the listing of GitLab's runners.

use parking_lot::Mutex;
use prometheus::{IntGauge, IntGaugeVec};

use super::catalog::Catalog;

pub struct ListingMetrics {
    pub sets: IntGauge,
    pub in_sets: IntGauge,
    pub alone: IntGauge,
    up: IntGaugeVec,
    is_up: Mutex<Option<bool>>,
}

impl ListingMetrics {
    pub(super) fn new(catalog: &Catalog) -> Self {
        let runners = catalog.gauges(
            "paddock_listing_runners",
            "Runners in the last listing that worked.",
            &["state"],
        );
        Self {
            sets: catalog.gauge("paddock_listing_sets", "Sets of two or more runners."),
            in_sets: runners.with_label_values(&["in-set"]),
            alone: runners.with_label_values(&["alone"]),
            up: catalog.gauges("paddock_listing_up", "1 if the last listing worked.", &[]),
            is_up: Mutex::default(),
        }
    }

    pub fn is_up(&self) -> Option<bool> {
        *self.is_up.lock()
    }

    /// `None` leaves the series out, so that running without a token raises no alert.
    pub fn set_up(&self, is_up: Option<bool>) {
        *self.is_up.lock() = is_up;
        match is_up {
            Some(is_up) => self.up.with_label_values::<&str>(&[]).set(is_up.into()),
            None => self.up.reset(),
        }
    }
}
