//! What an HTTP/2 connection counts for in the memory budget, beside its requests.

use std::sync::Arc;

use crate::{
    memory::{Budget, Ceiling, Charge},
    server::client::Context,
    telemetry::Refusal,
};

/// A stream's state in h2, its task, and its request until that has a charge of its own.
const STREAM_BYTES: usize = 4 * 1024;
/// The first two alone, which is all that is left once a poll has been read.
pub const POLL_STREAM_BYTES: usize = 1024;
/// A short answer that waits for its client, with the most that the access log keeps of a request.
pub const ANSWER_BYTES: usize = 16 * 1024;
/// The buffers for reading and writing frames, and both tables of header compression.
const CONNECTION_BYTES: usize = 40 * 1024;
/// So much of a head is in `CONNECTION_BYTES`.
const ORDINARY_HEAD: usize = 4096;
/// What h2 keeps of a stream until it has written the answer.
const UNWRITTEN_BYTES: usize = 1024;
/// A client that opens so many streams while it takes no byte is not reading its answers.
const DEAF_AFTER: usize = 256;

/// `STREAM_BYTES` covers so many fields, and each further one takes about this much.
const ORDINARY_FIELDS: usize = 32;
const FIELD_BYTES: usize = 128;
/// So many ordinary streams of one turn always get a task, and so a line in the access log.
const ORDINARY_TURN: usize = 32;

/// For a stream with so many `fields`, and so many `earlier` ones in its turn.
pub fn charge_stream(budget: &Arc<Budget>, fields: usize, earlier: usize) -> Option<Charge> {
    if let Some(further @ 1..) = fields.checked_sub(ORDINARY_FIELDS) {
        return budget.charge(Ceiling::Parking, STREAM_BYTES + FIELD_BYTES * further);
    }
    if earlier >= ORDINARY_TURN {
        return budget.charge(Ceiling::Serving, STREAM_BYTES);
    }
    let mut memory = budget.nothing();
    memory.add(STREAM_BYTES);
    Some(memory)
}

pub struct Weight {
    memory: Charge,
    /// h2 does not tell of a head until it has ended. It cannot be longer than this.
    head_bytes: usize,
    largest_head: usize,
    /// The streams that were opened since the client last took a byte of what waits for it.
    unwritten: usize,
}

/// What h2 did when it was last polled.
pub struct Turn {
    pub read: usize,
    pub new_streams: usize,
    /// It had something to write, and the socket took nothing.
    pub is_blocked: bool,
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
            unwritten: 0,
        })
    }

    pub fn bytes(&self) -> usize {
        self.memory.bytes()
    }

    /// False if the connection must close, as its client piles up answers that do not fit. Nothing
    /// else is refused here, since polls may be parked on it.
    pub fn count(&mut self, turn: Turn) -> bool {
        let earlier = if turn.new_streams > 0 {
            0
        } else {
            self.head_bytes
        };
        self.head_bytes = (earlier + turn.read).min(self.largest_head);
        self.unwritten = match turn.is_blocked {
            true => self.unwritten + turn.new_streams,
            false => 0,
        };
        // A field is held both as it came and decoded.
        let head = 2 * self.head_bytes.saturating_sub(ORDINARY_HEAD);
        let bytes = CONNECTION_BYTES + head + self.unwritten * UNWRITTEN_BYTES;
        if self.unwritten >= DEAF_AFTER {
            return self.memory.try_resize(Ceiling::Parking, bytes);
        }
        self.memory.resize(bytes);
        true
    }
}
