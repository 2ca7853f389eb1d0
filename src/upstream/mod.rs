//! Pools of upstream endpoints, and the rules for sending a request to one.

mod discovery;
mod endpoint;
mod error;
pub mod headers;
mod health;
mod lease;
mod pool;
mod upload;

pub use self::{
    error::Error,
    lease::{Download, Failure, Lease},
    pool::{Attempts, Pool},
    upload::{Outgoing, Progress},
};
