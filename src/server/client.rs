//! One client's connection, and what all of them share.

use std::sync::Arc;

use hyper_util::rt::TokioIo;

use super::{
    admission::Admission,
    router::{Peer, Router},
    traffic::Traffic,
    wire::{Lent, Wire},
};
use crate::{
    config::Timeouts, lifecycle::InFlight, memory::Charge, process::Process, telemetry::Throttle,
};

pub struct Context {
    pub router: Router,
    pub admission: Arc<Admission>,
    pub process: Process,
    pub timeouts: Timeouts,
    pub header_bytes: u32,
    pub complaints: Throttle,
}

impl Context {
    pub fn lend<'a>(&'a self, wire: &'a mut Wire, traffic: &'a Traffic) -> TokioIo<Lent<'a>> {
        TokioIo::new(wire.lend(traffic, self.timeouts.stall, &self.process.metrics))
    }
}

pub struct Client {
    pub wire: Wire,
    pub peer: Peer,
    pub context: Arc<Context>,
    pub _memory: Charge,
    pub _open: InFlight,
}
