//! What an HTTP/2 connection counts for in the memory budget, beside its requests.

use crate::{
    memory::{Charge, Purpose},
    server::client::Context,
    telemetry::Refusal,
};

/// A stream's state in h2, and its task.
pub const STREAM_BYTES: usize = 4 * 1024;
/// The buffers for reading and writing frames, and both tables of header compression.
const CONNECTION_BYTES: usize = 40 * 1024;
/// So much of a head is in `CONNECTION_BYTES`.
const ORDINARY_HEAD: usize = 4096;

pub struct Buffers<'a> {
    context: &'a Context,
    _connection: Charge,
    head: Charge,
    /// h2 does not tell of a head until it has ended. It cannot be longer than this.
    head_bytes: usize,
}

impl<'a> Buffers<'a> {
    /// A full pod still takes a balancer's new connection, in the place of an idle one if it can.
    pub fn admit(context: &'a Context) -> Option<Self> {
        let (budget, server) = (&context.process.budget, &context.process.metrics.server);
        if !budget.has_room(Purpose::Lasting, CONNECTION_BYTES) && context.admission.evict() {
            server.refuse(Refusal::Evicted);
        }
        let Some(connection) = budget.charge(Purpose::Brief, CONNECTION_BYTES) else {
            server.refuse(Refusal::Memory);
            return None;
        };
        Some(Self {
            context,
            _connection: connection,
            head: budget.nothing(),
            head_bytes: 0,
        })
    }

    /// Takes what hyper has read in one turn, and whether a head ended in that.
    pub fn count(&mut self, read: usize, has_new_stream: bool) {
        let earlier = if has_new_stream { 0 } else { self.head_bytes };
        self.head_bytes = (earlier + read).min(self.context.header_bytes as usize);
    }

    /// A connection that is in use stays whatever it holds, since a poll may be parked on it.
    pub fn may_stay(&mut self, is_in_use: bool) -> bool {
        // A field is held both as it came and decoded.
        let bytes = 2 * self.head_bytes.saturating_sub(ORDINARY_HEAD);
        if is_in_use {
            self.head.resize(bytes);
        } else if !self.head.try_resize(Purpose::Head, bytes) {
            self.context.process.metrics.server.refuse(Refusal::Memory);
            return false;
        }
        true
    }
}
