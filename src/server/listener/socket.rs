//! One listening socket.

use std::{fmt, io, net::SocketAddr, sync::Arc, time::Duration};

use socket2::SockRef;
use tokio::{
    net::{TcpListener, TcpStream, UnixListener, UnixStream},
    time::sleep,
};
use tracing::warn;

use super::{setup::Setup, socket_file::SocketFile};
use crate::{
    net::Socket,
    process::Process,
    telemetry::{Refusal, Throttle},
};

/// The kernel lowers this to `net.core.somaxconn`.
pub(super) const BACKLOG: i32 = 65_535;
/// The rest after a failed accept. Without it a lack of descriptors would spin the loop.
const PAUSE: Duration = Duration::from_millis(20);

pub struct Listener {
    /// Before `socket`, so that the file goes while its inode is still ours.
    pub(super) file: Option<SocketFile>,
    pub(super) socket: Listening,
    pub setup: Arc<Setup>,
    pub(super) complaints: Throttle,
}

pub(super) enum Listening {
    Tcp(TcpListener),
    Unix(UnixListener),
}

pub struct Accepted {
    pub socket: Socket,
    /// `None` on a Unix socket.
    pub peer: Option<SocketAddr>,
}

impl Listener {
    pub fn tcp_addr(&self) -> Option<SocketAddr> {
        match &self.socket {
            Listening::Tcp(listener) => listener.local_addr().ok(),
            Listening::Unix(_) => None,
        }
    }

    /// Waits for a connection, and outlasts whatever keeps the kernel from handing one over.
    pub async fn next(&self, process: &Process) -> Accepted {
        loop {
            let accepted = match &self.socket {
                Listening::Tcp(listener) => {
                    listener.accept().await.map(|(stream, peer)| Accepted {
                        socket: Socket::Tcp(stream),
                        peer: Some(peer),
                    })
                }
                Listening::Unix(listener) => listener.accept().await.map(|(stream, _)| Accepted {
                    socket: Socket::Unix(stream),
                    peer: None,
                }),
            };
            match accepted {
                Ok(accepted) => return accepted,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    process.metrics.server.refuse(Refusal::Descriptors);
                    process.budget.idle.evict_connection();
                    if let Some(suppressed) = self.complaints.admit("accept") {
                        warn!(addr = %self, %error, suppressed, "cannot accept a connection");
                    }
                    sleep(PAUSE).await;
                }
            }
        }
    }

    /// Closing a listener resets the connections in its queue, so this takes them out first.
    pub fn close(mut self) -> Vec<Accepted> {
        self.file = None;
        (0..BACKLOG)
            .map_while(|_| self.next_queued().ok())
            .collect()
    }

    /// Asks the kernel itself, since the runtime may not have heard of the latest arrivals.
    fn next_queued(&self) -> io::Result<Accepted> {
        let (socket, peer) = match &self.socket {
            Listening::Tcp(listener) => SockRef::from(listener).accept()?,
            Listening::Unix(listener) => SockRef::from(listener).accept()?,
        };
        socket.set_nonblocking(true)?;
        let socket = match self.socket {
            Listening::Tcp(_) => Socket::Tcp(TcpStream::from_std(socket.into())?),
            Listening::Unix(_) => Socket::Unix(UnixStream::from_std(socket.into())?),
        };
        Ok(Accepted {
            socket,
            peer: peer.as_socket(),
        })
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.tcp_addr() {
            Some(addr) => addr.fmt(f),
            None => self.setup.settings.addr.fmt(f),
        }
    }
}
