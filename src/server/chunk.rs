//! A piece of a response's body, which tells when hyper has taken the last of it.

use bytes::{Buf, Bytes};
use tokio::sync::watch;

use super::delivery::OutgoingJob;

#[derive(Default)]
pub struct Chunk {
    bytes: Bytes,
    /// The job of which this is the last piece.
    pub job: Option<Box<OutgoingJob>>,
    /// Dropped when hyper is done with the chunk.
    receipt: Option<watch::Sender<()>>,
}

impl Chunk {
    pub fn new(bytes: Bytes) -> Self {
        Self {
            bytes,
            ..Self::default()
        }
    }

    /// Changes when a part of the chunk is written, and closes once all is written or given up.
    pub fn receipt(&mut self) -> watch::Receiver<()> {
        let (receipt, received) = watch::channel(());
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
        } else if let Some(receipt) = self.receipt.as_ref().filter(|_| count > 0) {
            receipt.send_replace(());
        }
    }
}
