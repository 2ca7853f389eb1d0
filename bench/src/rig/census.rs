//! The metrics of all the pods together.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::metrics::Metrics;
use crate::process::Pod;

/// The admin addresses of the living pods, terminating ones included.
#[derive(Clone, Default)]
pub struct Census(Arc<Mutex<Vec<SocketAddr>>>);

impl Census {
    pub(super) fn add(&self, pod: &Pod) {
        self.0.lock().push(pod.admin_addr());
    }

    pub(super) fn remove(&self, pod: &Pod) {
        self.0.lock().retain(|addr| *addr != pod.admin_addr());
    }

    pub async fn parked(&self) -> u64 {
        self.scrape().await.iter().map(Metrics::parked).sum()
    }

    pub async fn sum(&self, name: &str) -> f64 {
        let pods = self.scrape().await;
        pods.iter().fold(0.0, |sum, pod| sum + pod.sum(name, &[]))
    }

    /// A pod that does not answer has just ended, and holds no polls.
    async fn scrape(&self) -> Vec<Metrics> {
        let pods = self.0.lock().clone();
        let scrapes = join_all(pods.into_iter().map(Metrics::scrape)).await;
        scrapes.into_iter().flatten().collect()
    }
}
