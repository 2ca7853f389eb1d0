//! The socket below TLS, where bytes that are not yet decrypted can be counted.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Socket;
use crate::memory::Charge;

/// rustls always has a buffer of this size, and grows it by as much at a time.
const USUAL_BUFFER: usize = 4096;
/// Its largest, for an unfinished message of the handshake.
const LARGEST_BUFFER: usize = 64 * 1024;

pub struct Metered {
    pub(super) socket: Socket,
    /// Read since TLS last gave a result.
    undecrypted: usize,
    /// `None` if the peer is not a client.
    memory: Option<Charge>,
}

impl Metered {
    pub fn new(socket: Socket, memory: Option<Charge>) -> Self {
        Self {
            socket,
            undecrypted: 0,
            memory,
        }
    }

    pub(super) fn reset(&mut self) {
        self.count(0);
    }

    fn count(&mut self, undecrypted: usize) {
        self.undecrypted = undecrypted.min(LARGEST_BUFFER);
        if let Some(memory) = &mut self.memory {
            // The buffer's allocation grows by doubling.
            memory.resize(2 * (self.undecrypted / USUAL_BUFFER * USUAL_BUFFER));
        }
    }
}

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = Pin::new(&mut self.socket).poll_read(cx, buffer);
        let undecrypted = self.undecrypted + buffer.filled().len() - before;
        self.count(undecrypted);
        read
    }
}

impl AsyncWrite for Metered {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(cx)
    }
}
