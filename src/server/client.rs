//! One client's connection, and what all of them share.

use std::sync::Arc;

use super::{
    capacity::Capacity,
    router::{Peer, Router},
    traffic::Traffic,
    wire::{Monitored, Wire},
};
use crate::{config::Timeouts, lifecycle::InFlight, process::Process, telemetry::Throttle};

pub struct Context {
    pub router: Router,
    pub capacity: Arc<Capacity>,
    pub process: Process,
    pub timeouts: Timeouts,
    pub header_bytes: u32,
    pub complaints: Throttle,
}

impl Context {
    pub fn monitor<'a>(&'a self, wire: &'a mut Wire, traffic: &'a Traffic) -> Monitored<'a> {
        wire.monitor(traffic, self.timeouts.stall, &self.process.metrics)
    }
}

pub struct Client {
    pub wire: Wire,
    pub peer: Peer,
    pub context: Arc<Context>,
    pub _open: InFlight,
}
