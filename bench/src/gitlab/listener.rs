//! Puma's listening socket.

use std::io;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixSocket};

use crate::net::{Address, Io};

pub(super) enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

pub(super) enum Accepted {
    Open(Box<dyn Io>),
    /// The client gave up while it was queued. Puma notices that only over TCP.
    PeerClosed,
}

impl Listener {
    /// Also returns the address with its real port.
    pub fn bind(address: &Address, backlog: u32) -> io::Result<(Self, Address)> {
        match address {
            Address::Unix(path) => {
                let socket = UnixSocket::new_stream()?;
                socket.bind(path)?;
                Ok((Self::Unix(socket.listen(backlog)?), address.clone()))
            }
            Address::Tcp(addr) => {
                let socket = if addr.is_ipv4() {
                    TcpSocket::new_v4()
                } else {
                    TcpSocket::new_v6()
                }?;
                socket.set_reuseaddr(true)?;
                // Accepted sockets inherit it.
                socket.set_nodelay(true)?;
                socket.bind(*addr)?;
                let bound = socket.local_addr()?.into();
                Ok((Self::Tcp(socket.listen(backlog)?), bound))
            }
        }
    }

    pub async fn accept(&self) -> io::Result<Accepted> {
        Ok(match self {
            Self::Unix(listener) => Accepted::Open(Box::new(listener.accept().await?.0)),
            Self::Tcp(listener) => match listener.accept().await?.0 {
                stream if peer_has_closed(&stream)? => Accepted::PeerClosed,
                stream => Accepted::Open(Box::new(stream)),
            },
        })
    }
}

/// Asks the kernel, which knows even while the request is still unread.
fn peer_has_closed(stream: &TcpStream) -> io::Result<bool> {
    let mut watched = [PollFd::new(stream, PollFlags::RDHUP)];
    Ok(poll(&mut watched, Some(&Timespec::default()))? > 0)
}
