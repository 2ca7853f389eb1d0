//! The fan-out: says what a token's revision is, and that it changed, over one link to Redis.
//!
//! The [`registry`] decides and does no I/O. The [`supervisor`] carries its reads and
//! subscriptions over a [`link`], and replaces the link when it fails.

mod fault;
mod lingering;
mod link;
#[cfg(test)]
mod model;
mod queue_key;
mod redis;
mod registry;
mod store;
mod supervisor;
mod watcher;

pub use self::{
    fault::Fault,
    queue_key::{Change, Known, Miss, Revision, Token},
    redis::Redis,
    store::MemoryStore,
    supervisor::Supervisor,
    watcher::{Watch, Watcher},
};
