//! Addresses, reserved ports, and an HTTP client that shows what happened at the socket.

mod address;
mod client;
mod loopback;
mod target;
mod trail;

pub use address::{Address, Port};
pub use client::{Body, Client, Failure, full, get};
pub use loopback::LoopbackGuard;
pub use target::Target;
pub use trail::{Mishap, Outcome, RequestId, Trail};

use tokio::io::{AsyncRead, AsyncWrite};

/// A connection over TCP, TLS or a Unix socket.
pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}
