//! Real programs, run as children that cannot outlive the harness.

mod balancer;
mod child;
mod haproxy;
mod limits;
mod nginx;
mod pod;
mod program;
mod puma;
mod redis;
mod sentinel;

pub use self::redis::Redis;
pub use balancer::{Balancer, BalancerKind, BalancerOptions, Passage, Routing};
pub use child::Process;
pub use limits::{raise_descriptor_limit, require_descriptors};
pub use pod::{Launch, Pod};
pub use program::{Program, paddock_binary, version_of};
pub use puma::Puma;
pub use rustix::process::Signal;
pub use sentinel::Sentinel;
