//! What an operator sees: metrics, logs and the admin routes.

mod access;
pub mod admin;
mod line;
pub mod log;
mod mask;
mod metrics;
mod sink;
mod throttle;

pub use self::{
    access::{Record, RequestFields},
    mask::mask_logins,
    metrics::{DialMetrics, Held, Metrics, PoolMetrics, Refusal, RouteLabels},
    throttle::Throttle,
};
