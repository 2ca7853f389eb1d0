//! A client's stream, together with the bytes that were read from it ahead of need.

use std::{
    future::poll_fn,
    io::{self, IoSlice},
    mem::MaybeUninit,
    pin::Pin,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    time::{Sleep, sleep, timeout},
};

use super::traffic::Traffic;
use crate::{
    memory::Charge,
    net::Stream,
    poll::Caller,
    telemetry::{Metrics, Refusal},
    upstream::ReadLimit,
};

/// The most that is read ahead behind a parked poll. The rest waits in the kernel.
const CARRY_OVER: usize = 4096;
/// A closing connection is read until it is quiet for this long, but for no longer than `LINGER`.
const QUIET: Duration = Duration::from_millis(250);
const LINGER: Duration = Duration::from_secs(5);

pub struct Wire {
    pub stream: Stream,
    /// Holds no allocation while it is empty.
    unread: Vec<u8>,
    /// For the connection, and for `unread`.
    memory: Charge,
}

impl Wire {
    pub fn new(stream: Stream, memory: Charge) -> Self {
        Self {
            stream,
            unread: Vec::new(),
            memory,
        }
    }

    pub fn unread(&self) -> &[u8] {
        &self.unread
    }

    /// What closing it would give back to the budget.
    pub fn weight(&self) -> usize {
        self.memory.bytes()
    }

    /// The same, once `unread` is used up. That counts twice, since the allocator is slow to reuse
    /// the copies from which it grew.
    pub fn bare_weight(&self) -> usize {
        self.memory.bytes() - 2 * self.unread.capacity()
    }

    fn change_unread(&mut self, change: impl FnOnce(&mut Vec<u8>)) {
        let bare = self.bare_weight();
        change(&mut self.unread);
        self.memory.resize(bare + 2 * self.unread.capacity());
    }

    /// Waits for more bytes, and holds no buffer meanwhile. False if the client has hung up.
    pub fn fill(&mut self) -> impl Future<Output = bool> {
        poll_fn(|cx| {
            let mut buffer = [MaybeUninit::uninit(); CARRY_OVER];
            let mut buffer = ReadBuf::uninit(&mut buffer);
            let read = ready!(Pin::new(&mut self.stream).poll_read(cx, &mut buffer));
            self.stream.caught_up();
            self.change_unread(|unread| unread.extend_from_slice(buffer.filled()));
            Poll::Ready(read.is_ok() && !buffer.filled().is_empty())
        })
    }

    /// Puts back what hyper had read but not used. It is copied, or it would pin hyper's buffer.
    pub fn put_back(&mut self, bytes: &[u8]) {
        self.change_unread(|unread| {
            unread.splice(..0, bytes.iter().copied());
            // A request may be followed by a stray line break, which is not the start of the next.
            if unread.iter().all(|byte| matches!(byte, b'\r' | b'\n')) {
                *unread = Vec::new();
            }
        });
    }

    /// Sets whether the end of the connection is a reset, however it comes, even by a crash.
    pub fn reset_at_close(&self, resets: bool) {
        if let Some(socket) = self.stream.tcp() {
            let _ = socket.set_linger(resets.then_some(Duration::ZERO));
        }
    }

    /// Closes without a reset, which could destroy the last answer before the client reads it.
    pub async fn close(&mut self) {
        self.linger(QUIET, LINGER).await;
    }

    /// Sends EOF, and reads until the client closes, is silent for `quiet`, or `limit` has passed.
    pub async fn linger(&mut self, quiet: Duration, limit: Duration) {
        let _ = timeout(limit, async {
            let mut is_open = matches!(timeout(quiet, self.stream.shutdown()).await, Ok(Ok(())));
            while is_open {
                self.change_unread(|unread| *unread = Vec::new());
                is_open = timeout(quiet, self.fill()).await == Ok(true);
            }
        })
        .await;
    }

    pub fn monitor<'a>(
        &'a mut self,
        traffic: &'a Traffic,
        stall: Duration,
        metrics: &'a Metrics,
    ) -> Monitored<'a> {
        Monitored {
            wire: self,
            traffic,
            stall,
            metrics,
            stalled: None,
            reset_wanted: None,
            ration: None,
            reads: ReadLimit::default(),
        }
    }
}

impl Caller for Wire {
    /// A half-close counts. It takes reading to find out: a peek cannot tell a pipelined request
    /// from TLS's `close_notify`.
    async fn departure(&mut self) {
        while self.unread.len() < CARRY_OVER {
            if !self.fill().await {
                return;
            }
        }
        Box::pin(self.stream.hung_up()).await;
    }

    async fn has_left(&self) -> bool {
        self.stream.has_hung_up()
    }
}

/// A wire in the hands of hyper or h2. Writes fail if the client takes nothing for too long, and a shutdown
/// only flushes, since the owner decides when the connection ends.
pub struct Monitored<'a> {
    wire: &'a mut Wire,
    traffic: &'a Traffic,
    stall: Duration,
    metrics: &'a Metrics,
    stalled: Option<Pin<Box<Sleep>>>,
    reset_wanted: Option<&'a AtomicBool>,
    ration: Option<&'a AtomicUsize>,
    reads: ReadLimit,
}

impl<'a> Monitored<'a> {
    /// Calls [`Wire::reset_at_close`] before the first write after `wanted` is set.
    pub fn resetting_once(self, wanted: &'a AtomicBool) -> Self {
        Self {
            reset_wanted: Some(wanted),
            ..self
        }
    }

    /// Takes what it reads from `ration`, and yields to other tasks while that is empty.
    pub fn rationed(self, ration: &'a AtomicUsize) -> Self {
        Self {
            ration: Some(ration),
            ..self
        }
    }

    fn attempt<T>(
        &mut self,
        cx: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut Stream>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if self.reset_wanted.take_if(|is| is.load(Relaxed)).is_some() {
            self.wire.reset_at_close(true);
        }
        self.traffic.on_write_attempt();
        if let Poll::Ready(written) = write(Pin::new(&mut self.wire.stream), cx) {
            self.stalled = None;
            return Poll::Ready(written);
        }
        let stalled = self
            .stalled
            .get_or_insert_with(|| Box::pin(sleep(self.stall)));
        ready!(stalled.as_mut().poll(cx));
        self.metrics.server.refuse(Refusal::StallTimeout);
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl AsyncRead for Monitored<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self {
            wire,
            traffic,
            ration,
            reads,
            ..
        } = &mut *self;
        if ration.is_some_and(|ration| ration.load(Relaxed) == 0) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let space = buffer.remaining();
        if wire.unread.is_empty() {
            if reads.poll_read(&mut wire.stream, cx, buffer)?.is_pending() {
                traffic.on_read_pending(cx.waker(), || !wire.stream.is_readable());
                return Poll::Pending;
            }
            wire.stream.caught_up();
        } else {
            wire.change_unread(|unread| {
                let rest = unread.split_off(unread.len().min(space));
                buffer.put_slice(unread);
                *unread = rest;
            });
        }
        let read = space - buffer.remaining();
        traffic.on_read(read);
        if let Some(ration) = ration {
            ration.store(ration.load(Relaxed).saturating_sub(read), Relaxed);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Monitored<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(self.attempt(cx, |stream, cx| stream.poll_write_vectored(cx, slices)));
        self.traffic.on_written();
        Poll::Ready(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.attempt(cx, AsyncWrite::poll_flush))?;
        self.traffic.on_flushed();
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
