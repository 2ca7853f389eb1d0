//! What an operator sees: metrics, logs and the runners that have polled.

mod access;
mod label;
mod line;
pub mod log;
mod mask;
mod metrics;
mod outcome;
mod poll_record;
mod request_fields;
pub mod runners;
mod set_report;
mod sink;
pub mod status;
mod throttle;

pub use self::{
    access::{CLIENT_LEFT, Record},
    label::Label,
    mask::mask_logins,
    metrics::{DialMetrics, Held, Metrics, PoolMetrics, Refusal, RouteLabels},
    outcome::{JobState, Outcome, Reason, Unshared, WorkhorseStatus},
    request_fields::RequestFields,
    runners::RunnerName,
    set_report::{Backlog, OTHER_SETS, SetReport},
    throttle::Throttle,
};
