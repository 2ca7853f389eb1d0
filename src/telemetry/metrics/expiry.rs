//! The earliest expiry among the listeners' certificates.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use prometheus::IntGaugeVec;

use super::catalog::Catalog;

pub struct Expiry {
    /// A family with no labels, so that there is no series until there is a certificate.
    earliest: IntGaugeVec,
    by_file: Mutex<HashMap<PathBuf, i64>>,
}

impl Expiry {
    pub(super) fn new(catalog: &Catalog) -> Self {
        Self {
            earliest: catalog.gauges(
                "paddock_tls_certificate_expiry_timestamp_seconds",
                "When the first of the served certificates expires.",
                &[],
            ),
            by_file: Mutex::default(),
        }
    }

    pub fn set(&self, cert_file: &Path, timestamp: i64) {
        let mut by_file = self.by_file.lock();
        by_file.insert(cert_file.into(), timestamp);
        let earliest = by_file.values().copied().fold(timestamp, i64::min);
        self.earliest.with_label_values::<&str>(&[]).set(earliest);
    }
}
