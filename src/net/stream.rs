//! One concrete type for every kind of connection.

use std::{
    io::{self, IoSlice},
    os::fd::AsFd,
    pin::Pin,
    task::{Context, Poll},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    net::{RecvFlags, recv},
};
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::{TcpStream, UnixStream},
};
use tokio_rustls::TlsStream;

use super::Metered;
use crate::config::Address;

/// Up to this size, copying the slices together for `send` costs less than `writev` does.
const SMALL_WRITE: usize = 4096;

pub enum Socket {
    Tcp(TcpStream),
    Unix(UnixStream),
}

pub enum Stream {
    Plain(Socket),
    /// Boxed, so that plain connections do not pay for its size.
    Tls(Box<TlsStream<Metered>>),
}

impl Socket {
    pub async fn connect(address: &Address) -> io::Result<Self> {
        match address {
            Address::Tcp { host, port } => {
                let stream = TcpStream::connect((host.as_str(), *port)).await?;
                stream.set_nodelay(true)?;
                Ok(Self::Tcp(stream))
            }
            Address::Unix(path) => UnixStream::connect(path).await.map(Self::Unix),
        }
    }

    /// Asks the kernel itself, since the runtime may not have heard yet.
    pub fn has_hung_up(&self) -> bool {
        #[cfg(target_os = "linux")]
        return self.kernel_reports(PollFlags::RDHUP);
        #[cfg(not(target_os = "linux"))]
        self.kernel_reports(PollFlags::HUP)
    }

    fn kernel_reports(&self, event: PollFlags) -> bool {
        let socket = match self {
            Self::Tcp(stream) => stream.as_fd(),
            Self::Unix(stream) => stream.as_fd(),
        };
        let at_once = Timespec::default();
        poll(&mut [PollFd::new(&socket, event)], Some(&at_once)) == Ok(1)
    }

    /// Waits for bytes and copies them without consuming them.
    pub async fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Tcp(stream) => stream.peek(buffer).await,
            Self::Unix(stream) => {
                let peek = || Ok(recv(stream, &mut *buffer, RecvFlags::PEEK)?.0);
                stream.async_io(Interest::READABLE, peek).await
            }
        }
    }
}

impl Stream {
    /// The protocol that the TLS handshake settled on.
    pub fn alpn(&self) -> Option<&[u8]> {
        match self {
            Self::Plain(_) => None,
            Self::Tls(stream) => stream.get_ref().1.alpn_protocol(),
        }
    }

    /// Call it when TLS has given a result, and so holds no large unfinished message.
    pub fn caught_up(&mut self) {
        if let Self::Tls(stream) = self {
            stream.get_mut().0.reset();
        }
    }

    /// For setting options. `None` on a Unix socket.
    pub fn tcp(&self) -> Option<SockRef<'_>> {
        match self.socket() {
            Socket::Tcp(stream) => Some(stream.into()),
            Socket::Unix(_) => None,
        }
    }

    fn socket(&self) -> &Socket {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => &stream.get_ref().0.socket,
        }
    }

    /// Resolves when the peer has closed its side, however many unread bytes lie before that.
    pub async fn hung_up(&self) {
        // Urgent data is never asked of the kernel, so only the hang-up can end this wait.
        #[cfg(target_os = "linux")]
        let _ = match self.socket() {
            Socket::Tcp(stream) => stream.ready(Interest::PRIORITY).await,
            Socket::Unix(stream) => stream.ready(Interest::PRIORITY).await,
        };
        #[cfg(not(target_os = "linux"))]
        std::future::pending().await
    }

    pub fn has_hung_up(&self) -> bool {
        self.socket().has_hung_up()
    }

    /// Whether the kernel holds bytes, or an end, that are not read yet.
    pub fn is_readable(&self) -> bool {
        self.socket().kernel_reports(PollFlags::IN)
    }
}

/// Implements reading and writing for an enum by passing each call to the variant at hand.
macro_rules! delegate_io {
    ($name:ident { $($variant:ident),+ }) => {
        impl AsyncRead for $name {
            fn poll_read(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buf: &mut ReadBuf<'_>,
            ) -> Poll<io::Result<()>> {
                match self.get_mut() { $(Self::$variant(io) => Pin::new(io).poll_read(cx, buf)),+ }
            }
        }

        impl AsyncWrite for $name {
            fn poll_write(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                buf: &[u8],
            ) -> Poll<io::Result<usize>> {
                match self.get_mut() { $(Self::$variant(io) => Pin::new(io).poll_write(cx, buf)),+ }
            }

            fn poll_write_vectored(
                self: Pin<&mut Self>,
                cx: &mut Context<'_>,
                bufs: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                if bufs.iter().map(|buf| buf.len()).sum::<usize>() <= SMALL_WRITE {
                    let mut whole = [std::mem::MaybeUninit::uninit(); SMALL_WRITE];
                    let mut whole = ReadBuf::uninit(&mut whole);
                    bufs.iter().for_each(|buf| whole.put_slice(buf));
                    return self.poll_write(cx, whole.filled());
                }
                match self.get_mut() {
                    $(Self::$variant(io) => Pin::new(io).poll_write_vectored(cx, bufs)),+
                }
            }

            fn is_write_vectored(&self) -> bool {
                match self { $(Self::$variant(io) => io.is_write_vectored()),+ }
            }

            fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                match self.get_mut() { $(Self::$variant(io) => Pin::new(io).poll_flush(cx)),+ }
            }

            fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
                match self.get_mut() { $(Self::$variant(io) => Pin::new(io).poll_shutdown(cx)),+ }
            }
        }
    };
}

delegate_io!(Socket { Tcp, Unix });
delegate_io!(Stream { Plain, Tls });
