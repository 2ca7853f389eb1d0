//! A piece of a response's body, which tells when hyper has taken the last of it.

use bytes::{Buf, Bytes};
use tokio::sync::oneshot;

use super::delivery::OutgoingJob;

#[derive(Default)]
pub struct Chunk {
    bytes: Bytes,
    /// The job of which this is the last piece.
    pub job: Option<Box<OutgoingJob>>,
    /// Dropped when hyper is done with the chunk.
    receipt: Option<oneshot::Sender<()>>,
}

impl Chunk {
    pub fn new(bytes: Bytes) -> Self {
        Self {
            bytes,
            ..Self::default()
        }
    }

    /// Resolves, with an error, once hyper has written the chunk or given it up.
    pub fn receipt(&mut self) -> oneshot::Receiver<()> {
        let (receipt, received) = oneshot::channel();
        self.receipt = Some(receipt);
        received
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.remaining()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        if self.bytes.is_empty() {
            if let Some(mut job) = self.job.take() {
                job.taken();
            }
            self.receipt = None;
        }
    }
}
