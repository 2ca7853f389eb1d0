//! Pools of upstream endpoints, and the rules for sending a request to one.
//!
//! Imports run one way: [`pools`] → [`pool`] → [`discovery`], [`lease`] and [`transfer`] →
//! [`download`] and [`survey`] → [`endpoint`] → [`connection`], [`health`] and [`upload`] →
//! [`buffers`].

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
mod transfer;
mod upload;

pub use self::{
    buffers::{ReadLimit, TRANSFER_BYTES, UNSENT_BYTES},
    download::Download,
    error::Error,
    lease::{Failure, Lease},
    pool::{Attempts, Pool},
    pools::Pools,
    transfer::Transfer,
    upload::{Outgoing, Progress},
};
