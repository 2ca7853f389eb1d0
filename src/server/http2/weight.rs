//! What an HTTP/2 connection counts for in the memory budget, beside its requests.

use crate::{
    memory::{Ceiling, Charge},
    server::client::Context,
    telemetry::Refusal,
};

/// A stream's state in h2, and its task.
pub const STREAM_BYTES: usize = 4 * 1024;
/// The buffers for reading and writing frames, and both tables of header compression.
const CONNECTION_BYTES: usize = 40 * 1024;
/// So much of a head is in `CONNECTION_BYTES`.
const ORDINARY_HEAD: usize = 4096;

pub struct Weight {
    memory: Charge,
    /// h2 does not tell of a head until it has ended. It cannot be longer than this.
    head_bytes: usize,
    largest_head: usize,
}

impl Weight {
    pub fn charge(context: &Context) -> Option<Self> {
        let process = &context.process;
        let Some(memory) = process.budget.charge(Ceiling::Serving, CONNECTION_BYTES) else {
            process.metrics.server.refuse(Refusal::Memory);
            return None;
        };
        Some(Self {
            memory,
            head_bytes: 0,
            largest_head: context.header_bytes as usize,
        })
    }

    pub fn bytes(&self) -> usize {
        self.memory.bytes()
    }

    /// Takes what hyper has read in one turn, and whether a head ended in that. A head cannot be
    /// refused before its end without closing a connection on which polls may be parked.
    pub fn count(&mut self, read: usize, has_new_stream: bool) {
        let earlier = if has_new_stream { 0 } else { self.head_bytes };
        self.head_bytes = (earlier + read).min(self.largest_head);
        // A field is held both as it came and decoded.
        let head = 2 * self.head_bytes.saturating_sub(ORDINARY_HEAD);
        self.memory.resize(CONNECTION_BYTES + head);
    }
}
