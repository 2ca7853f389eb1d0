//! What every layer reports to: the drain, the memory budget and the metrics.

use std::sync::Arc;

use crate::{lifecycle::Lifecycle, memory::Budget, telemetry::Metrics};

#[derive(Clone)]
pub struct Process {
    pub lifecycle: Arc<Lifecycle>,
    pub budget: Arc<Budget>,
    pub metrics: Arc<Metrics>,
}
