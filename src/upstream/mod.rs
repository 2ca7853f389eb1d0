//! Pools of upstream endpoints, and the rules for sending a request to one.
//!
//! Imports run one way: [`pool`] → [`discovery`] and [`lease`] → [`download`] and [`survey`] →
//! [`endpoint`] → [`connection`], [`health`] and [`upload`] → [`buffers`].

mod buffers;
mod connection;
mod discovery;
mod download;
mod endpoint;
mod error;
pub mod headers;
mod health;
mod lease;
mod pool;
mod pools;
mod survey;
mod upload;

pub use self::{
    download::Download,
    error::Error,
    lease::{Failure, Lease},
    pool::{Attempts, Pool},
    pools::Pools,
    upload::{Outgoing, Progress},
};
