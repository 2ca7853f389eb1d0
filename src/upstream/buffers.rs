//! Keeps the buffers of a slow transfer small, and lets those of a fast one grow.
//!
//! hyper reads up to 408 KiB at a time from a side that has data, and queues as much again for a
//! side that takes none. So a transfer is bounded twice: [`ReadLimit`] keeps its chunks small
//! until it has shown speed, and [`OneChunk`] takes no chunk while the last is unwritten.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::Bytes;
use hyper::body::Frame;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, ReadBuf},
    sync::{Semaphore, SemaphorePermit},
    time::Instant,
};

const KIB: usize = 1024;
/// One byte short, since hyper doubles its buffer after a read that fills it.
const SMALL_READ: u64 = 32 * KIB as u64 - 1;
/// A shorter read says nothing of speed, and is not worth a look at the clock.
const TELLING_READ: usize = 8 * KIB;
/// A connection is fast while it reads `FAST_BYTES` in each `PERIOD`: 5 MiB a second.
const FAST_BYTES: usize = 512 * KIB;
const PERIOD: Duration = Duration::from_millis(100);
/// How many connections of the process may read large chunks at once.
const MOST_FAST: usize = 32;
static FAST: Semaphore = Semaphore::const_new(MOST_FAST);

/// `TCP_NOTSENT_LOWAT`. Without it the kernel takes up to 4 MiB for a peer that reads nothing, and
/// a cgroup counts that. Bytes on their way are not limited, so a long link loses no speed.
pub const UNSENT_BYTES: u32 = 64 * KIB as u32;

/// What one proxied request holds while it is slow, at most: two small chunks, hyper's buffers for
/// two heads, what TLS has encrypted ahead, and in the kernel the unsent bytes and a receive buffer
/// of the initial size. Linux enlarges a receive buffer only while its reader is fast.
///
/// An upload over HTTP/2 also holds its stream's window.
pub const TRANSFER_BYTES: usize = (2 * 32 + 48 + 64) * KIB + UNSENT_BYTES as usize + 144 * KIB;

/// Sizes the reads that hyper makes on one connection.
#[derive(Default)]
pub struct ReadLimit {
    period_start: Option<Instant>,
    period_bytes: usize,
    fast: Option<SemaphorePermit<'static>>,
}

impl ReadLimit {
    pub fn poll_read(
        &mut self,
        stream: &mut (impl AsyncRead + Unpin),
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        if self.fast.is_some() || buffer.remaining() as u64 <= SMALL_READ {
            ready!(Pin::new(stream).poll_read(cx, buffer))?;
        } else {
            ready!(Pin::new(&mut stream.take(SMALL_READ)).poll_read(cx, buffer))?;
        }
        let read = buffer.filled().len() - before;
        if read >= TELLING_READ || self.fast.is_some() {
            self.count(read, Instant::now());
        }
        Poll::Ready(Ok(()))
    }

    fn count(&mut self, read: usize, now: Instant) {
        let elapsed = now - *self.period_start.get_or_insert(now);
        if elapsed > PERIOD {
            if self.period_bytes < FAST_BYTES || elapsed > 2 * PERIOD {
                self.fast = None;
            }
            (self.period_start, self.period_bytes) = (Some(now), 0);
        }
        self.period_bytes += read;
        if self.period_bytes >= FAST_BYTES && self.fast.is_none() {
            self.fast = FAST.try_acquire().ok();
        }
    }
}

/// Lets a body wait until hyper has written its last chunk, which it shows by dropping it.
#[derive(Default)]
pub struct OneChunk(Option<Arc<Mutex<Turn>>>);

#[derive(Default)]
struct Turn {
    is_unwritten: bool,
    waiting: Option<Waker>,
}

struct Chunk {
    bytes: Bytes,
    turn: Arc<Mutex<Turn>>,
}

impl OneChunk {
    pub fn poll_written(&self, cx: &mut Context<'_>) -> Poll<()> {
        match self.0.as_ref().map(|turn| turn.lock()) {
            Some(mut turn) if turn.is_unwritten => {
                turn.waiting = Some(cx.waker().clone());
                Poll::Pending
            }
            _ => Poll::Ready(()),
        }
    }

    pub fn track(&mut self, frame: Frame<Bytes>) -> Frame<Bytes> {
        frame.map_data(|bytes| {
            let turn = self.0.get_or_insert_default().clone();
            turn.lock().is_unwritten = true;
            Bytes::from_owner(Chunk { bytes, turn })
        })
    }
}

impl AsRef<[u8]> for Chunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        let turn = std::mem::take(&mut *self.turn.lock());
        if let Some(waiting) = turn.waiting {
            waiting.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    fn read(limit: &mut ReadLimit) -> usize {
        let (source, mut target) = (vec![0; 256 * KIB], vec![0; 256 * KIB]);
        let mut buffer = ReadBuf::new(&mut target);
        let cx = &mut Context::from_waker(Waker::noop());
        assert!(
            limit
                .poll_read(&mut &source[..], cx, &mut buffer)
                .is_ready()
        );
        buffer.filled().len()
    }

    fn hurry(limit: &mut ReadLimit) -> usize {
        (0..20).map(|_| read(limit)).max().unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_few_connections_read_large_chunks_and_only_while_they_are_fast() {
        let mut slow = ReadLimit::default();
        for _ in 0..50 {
            assert_eq!(read(&mut slow), SMALL_READ as usize);
            advance(PERIOD / 10).await;
        }

        let mut fast: [ReadLimit; MOST_FAST] = std::array::from_fn(|_| ReadLimit::default());
        assert!(fast.iter_mut().all(|limit| hurry(limit) == 256 * KIB));
        assert_eq!(hurry(&mut slow), SMALL_READ as usize);

        advance(3 * PERIOD).await;
        read(&mut fast[0]);
        assert_eq!(read(&mut fast[0]), SMALL_READ as usize);
        assert_eq!(hurry(&mut slow), 256 * KIB);
    }

    #[test]
    fn the_next_chunk_waits_until_the_last_is_dropped() {
        let cx = &mut Context::from_waker(Waker::noop());
        let mut chunks = OneChunk::default();
        for _ in 0..2 {
            assert!(chunks.poll_written(cx).is_ready());
            let frame = chunks.track(Frame::data("chunk".into()));
            assert_eq!(frame.data_ref().unwrap(), "chunk");
            assert!(chunks.poll_written(cx).is_pending());
        }
    }
}
