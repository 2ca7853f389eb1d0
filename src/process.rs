//! What every layer reports to: the drain, the memory budget and the metrics.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::time::Instant;

use crate::{
    lifecycle::Lifecycle,
    memory::{Budget, Idler},
    telemetry::{Metrics, Refusal},
};

#[derive(Clone)]
pub struct Process {
    pub lifecycle: Arc<Lifecycle>,
    pub budget: Arc<Budget>,
    pub metrics: Arc<Metrics>,
}

impl Process {
    /// Like [`Idle::evicted`](crate::memory::Idle::evicted), and counts the eviction.
    pub fn evicted(
        &self,
        idler: Idler,
        since: Instant,
        held: impl Fn() -> usize,
    ) -> impl Future<Output = ()> {
        let evicted = self.budget.idle.evicted(idler, since, held);
        evicted.map(|()| self.metrics.server.refuse(Refusal::Evicted))
    }
}
