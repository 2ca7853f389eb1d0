//! Listening sockets, and the loop that takes connections from one.

mod bind;
mod socket_file;

use std::{fmt, io, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use socket2::SockRef;
use tokio::{
    net::{TcpListener, TcpStream, UnixListener, UnixStream},
    select,
    task::yield_now,
    time::sleep,
};
use tracing::warn;

pub use self::bind::Binder;
use self::socket_file::SocketFile;
use super::{
    admission::Verdict,
    connection::{self, Shared},
    parts::Door,
};
use crate::{
    lifecycle::{InFlight, Phase, Work},
    net::Socket,
    telemetry::{Refusal, Throttle},
};

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;
/// The rest after a failed accept. Without it a lack of descriptors would spin the loop.
const PAUSE: Duration = Duration::from_millis(20);

pub struct Listener {
    /// Before `socket`, so that the file goes while its inode is still ours.
    file: Option<SocketFile>,
    socket: Listening,
    pub door: Arc<Door>,
    complaints: Throttle,
}

enum Listening {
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

    /// Waits for a connection, and sits out whatever keeps the kernel from handing one over.
    pub async fn next(&self, shared: &Shared) -> Accepted {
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
                    shared.metrics.server.refuse(Refusal::Descriptors);
                    shared.admission.evict();
                    if let Some(suppressed) = self.complaints.admit("accept") {
                        warn!(addr = %self, %error, suppressed, "cannot accept a connection");
                    }
                    sleep(PAUSE).await;
                }
            }
        }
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
            None => self.door.settings.addr.fmt(f),
        }
    }
}

/// Serves runners from `listener` until the closing phase.
pub async fn accept(mut listener: Listener, shared: Arc<Shared>, _open: InFlight) {
    let mut closing = pin!(shared.lifecycle.reached(Phase::Closing));
    loop {
        let accepted = select! {
            biased;
            () = &mut closing => break,
            accepted = listener.next(&shared) => accepted,
        };
        if admit(accepted, &listener.door, &shared) == Verdict::Replace {
            // Lets the evicted connection give its descriptor back.
            yield_now().await;
        }
    }

    // Closing a listener resets the connections in its queue, so empty the queue first.
    listener.file = None;
    let queued: Vec<_> = (0..BACKLOG)
        .map_while(|_| listener.next_queued().ok())
        .collect();
    let door = listener.door.clone();
    drop(listener);
    for accepted in queued {
        admit(accepted, &door, &shared);
    }
}

fn admit(accepted: Accepted, door: &Arc<Door>, shared: &Arc<Shared>) -> Verdict {
    let verdict = shared
        .admission
        .judge(shared.lifecycle.count(Work::Connection));
    match verdict {
        Verdict::Admit => {}
        Verdict::Replace => shared.metrics.server.refuse(Refusal::Evicted),
        Verdict::Refuse | Verdict::Drop => shared.metrics.server.refuse(Refusal::Connections),
    }
    if verdict != Verdict::Drop {
        connection::spawn(
            accepted,
            door.clone(),
            shared.clone(),
            verdict == Verdict::Refuse,
        );
    }
    verdict
}
