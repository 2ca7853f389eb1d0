//! Places to listen on.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

const ANY_LOOPBACK_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// `IP:PORT` or `unix:PATH`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    /// A loopback port of the kernel's choice.
    pub const ANY_PORT: Self = Self::Tcp(ANY_LOOPBACK_PORT);

    /// The address as `paddock serve --upstream` takes it.
    pub fn url(&self) -> String {
        match self {
            Self::Tcp(addr) => format!("http://{addr}"),
            Self::Unix(path) => format!("unix:{}", path.display()),
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(addr: SocketAddr) -> Self {
        Self::Tcp(addr)
    }
}

impl FromStr for Address {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.strip_prefix("unix:") {
            Some(path) => Ok(Self::Unix(path.into())),
            None => text
                .parse()
                .map(Self::Tcp)
                .context("expected IP:PORT or unix:PATH"),
        }
    }
}

/// A free loopback port that stays free until this is dropped.
///
/// The socket is bound but never listens. Linux then gives the port to nobody else, refuses
/// connections to it, and still lets a server that sets `SO_REUSEADDR` listen there, any number
/// of times. A port that was merely free a moment ago is soon taken by one of a fleet's sockets.
#[derive(Debug)]
pub struct Port {
    addr: SocketAddr,
    _claim: TcpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket
            .bind(ANY_LOOPBACK_PORT)
            .context("cannot reserve a loopback port")?;
        Ok(Self {
            addr: socket.local_addr()?,
            _claim: socket,
        })
    }

    pub fn addr(&self) -> SocketAddr {
        self.addr
    }
}
