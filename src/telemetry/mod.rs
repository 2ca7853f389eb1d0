//! What an operator sees: metrics, logs and the runners that have polled.

mod access;
mod label;
mod line;
pub mod log;
mod mask;
mod metrics;
mod outcome;
pub mod runners;
mod sink;
mod throttle;

pub use self::{
    access::{Record, RequestFields},
    mask::mask_logins,
    metrics::{DialMetrics, Held, Metrics, PoolMetrics, Refusal, RouteLabels},
    outcome::{JobState, Outcome, Reason, WorkhorseStatus},
    runners::{Directory, ManagerRef, RunnerName},
    throttle::Throttle,
};
