//! The page at `/status`: how one pod is doing, which `paddock status` shows for all.

mod redis;

use serde::{Deserialize, Serialize};

pub use self::redis::{RedisHistory, RedisState, RedisStatus};
use super::{
    SetReport,
    runners::{RailsStatus, Time},
};

#[derive(Debug, Deserialize, Serialize)]
pub struct PodStatus {
    /// The host's name, which in Kubernetes is the pod's.
    pub name: String,
    /// The same for one process, under whichever address it is asked.
    pub process: u32,
    pub version: String,
    pub phase: String,
    pub started: Time,
    pub now: Time,
    pub polls: OpenPolls,
    pub redis: RedisStatus,
    /// The endpoints of the jobs pool.
    pub pumas: Vec<PumaStatus>,
    pub rails: RailsStatus,
    pub rules: Vec<String>,
    /// Whether the config file was bad when it was last read, so that older settings are in force.
    pub reload_failed: bool,
    /// Whether the last listing of runners worked. `None` without an API token.
    pub listing_works: Option<bool>,
    pub sets: Vec<SetReport>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct OpenPolls {
    pub parked: usize,
    /// At the gate.
    pub queued: usize,
    pub searching: usize,
    /// For how long searches have been open with no answer to any.
    pub silent_seconds: u64,
}

#[derive(Debug, Deserialize, Serialize)]
pub struct PumaStatus {
    pub address: String,
    /// Why it is passed over, if it is.
    pub fault: Option<String>,
}
