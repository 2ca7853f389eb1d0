//! The link to GitLab's Redis, over which runners' keys are read and their changes are heard.

mod fault;
mod link;
mod queue_key;
mod redis;
mod store;

pub use self::{
    fault::Fault,
    link::{Connected, Link, Notification, within},
    queue_key::{Revision, Token},
    redis::Redis,
    store::MemoryStore,
};
