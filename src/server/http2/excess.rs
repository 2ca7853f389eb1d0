//! The limits past which h2 closes a whole connection.
//!
//! Its error has one reason for nearly all of them. Only the GOAWAY that it writes tells them apart.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll},
};

use h2::Reason;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::{server::wire::Monitored, telemetry::Refusal};

#[derive(Clone, Copy, Default)]
pub enum Excess {
    #[default]
    Resets,
    Malformed,
    Frames,
    Headers,
}

/// The text with which h2 ends its GOAWAY.
const LAST_WORDS: [(&[u8], Excess); 5] = [
    (b"too_many_resets", Excess::Resets),
    (b"too_many_internal_resets", Excess::Malformed),
    (b"too_many_data_frames", Excess::Frames),
    (b"too_many_continuations", Excess::Headers),
    (b"header_list_way_too_large", Excess::Headers),
];

impl Excess {
    /// The limit that ended a connection, if one did. `told` is what [`Overheard`] noted.
    pub fn of(error: &h2::Error, told: Self) -> Option<Self> {
        match error.reason().filter(|_| !error.is_remote())? {
            Reason::ENHANCE_YOUR_CALM => Some(told),
            // h2 gives this for a field that is too long to skip, and not for broken compression.
            Reason::COMPRESSION_ERROR => Some(Self::Headers),
            _ => None,
        }
    }

    pub fn refusal(self) -> Refusal {
        match self {
            Self::Headers => Refusal::HeaderSize,
            Self::Resets | Self::Malformed | Self::Frames => Refusal::StreamResets,
        }
    }

    pub fn cause(self) -> &'static str {
        match self {
            Self::Resets => "its flood of resets",
            Self::Malformed => "its malformed streams",
            Self::Frames => "its tiny or empty frames of a body",
            Self::Headers => "headers far past limits.header_bytes, or in too many frames",
        }
    }
}

/// Notes the limit that h2 names to the client. A GOAWAY for a limit ends the last write.
pub struct Overheard<'a> {
    pub io: Monitored<'a>,
    pub told: &'a Mutex<Excess>,
}

impl AsyncRead for Overheard<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Overheard<'_> {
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
        if let Some(last) = slices.last()
            && let Some((_, excess)) = LAST_WORDS.iter().find(|(words, _)| last.ends_with(words))
        {
            *self.told.lock() = *excess;
        }
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
