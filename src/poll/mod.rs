//! The life of a poll: it may park, it may be forwarded, and it gets exactly one answer.
//!
//! [`service`] tells that story from top to bottom. It decides nothing: it does what the
//! [`scheduler`] says, which the [`driver`] gives a clock, a lock and a link to Redis.

mod answer;
mod caller;
mod claim;
mod driver;
mod forward;
mod job_mark;
mod recall;
mod request;
mod roster;
mod scheduler;
mod service;
#[cfg(test)]
mod simulation;

pub use self::{
    answer::Answer,
    caller::Caller,
    driver::{Driver, Supervisor},
    forward::Assignment,
    recall::Recall,
    request::{LARGEST_BODY, POLLING_HEADER, Poll, PollSource},
    roster::{Listed, Roster},
    scheduler::Link,
    service::Polls,
};
#[cfg(any(test, fuzzing))]
pub use self::{claim::fuzz as fuzz_body, forward::fuzz_job};
