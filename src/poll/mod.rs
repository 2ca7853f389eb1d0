//! The life of a poll: it may park, it may be forwarded, and it gets exactly one answer.
//!
//! [`service`] tells that story from top to bottom. It asks the [`table`] what to do, and then
//! either waits in a [`room`] or goes through the [`gate`] to [`forward`].

mod answer;
mod forward;
mod gate;
mod pace;
mod recall;
mod request;
mod room;
mod runner;
mod service;
mod table;

pub use self::{
    answer::Answer,
    forward::Job,
    recall::Recall,
    request::{BodyError, LARGEST_BODY, POLLING_HEADER, Poll, PollSource, read_body},
    runner::Runner,
    service::Polls,
};
#[cfg(any(test, fuzzing))]
pub use self::{forward::fuzz_job, request::fuzz as fuzz_body};
