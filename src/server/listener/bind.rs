//! Making listeners: by binding an address, or from the sockets that systemd passed in.

use std::{
    env, io,
    net::{SocketAddr, ToSocketAddrs},
    sync::Arc,
    time::Duration,
};

use listenfd::ListenFd;
use socket2::{Domain, Socket, TcpKeepalive, Type};
use tokio::net::{TcpListener, UnixListener};

use super::{
    setup::Setup,
    socket::{BACKLOG, Listener, Listening},
    socket_file::SocketFile,
};
use crate::{
    config::{Address, ConfigError, ListenAddr},
    telemetry::Throttle,
};

/// Finds a peer that vanished without a word in 30 s, which is within one poll.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(15))
    .with_interval(Duration::from_secs(5))
    .with_retries(3);

pub struct Binder {
    inherited: ListenFd,
    names: String,
}

impl Binder {
    pub fn new() -> Self {
        Self {
            names: env::var("LISTEN_FDNAMES").unwrap_or_default(),
            inherited: ListenFd::from_env(),
        }
    }

    pub fn bind(
        &mut self,
        setting: &str,
        setups: &[Arc<Setup>],
    ) -> Result<Vec<Listener>, ConfigError> {
        let mut listeners = Vec::new();
        for setup in setups {
            listeners.extend(self.open(setup).map_err(|error| {
                let advice = match error.kind() {
                    io::ErrorKind::AddrInUse => {
                        "; stop what listens there, or choose a free address"
                    }
                    io::ErrorKind::AddrNotAvailable => "; choose an address of this host",
                    _ => "",
                };
                let addr = &setup.settings.addr;
                ConfigError::new(
                    setting,
                    format_args!("cannot listen on {addr}: {error}{advice}"),
                )
            })?);
        }
        Ok(listeners)
    }

    fn open(&mut self, setup: &Arc<Setup>) -> io::Result<Vec<Listener>> {
        let listener = |socket, file| {
            let (setup, complaints) = (setup.clone(), Throttle::default());
            io::Result::Ok(Listener {
                socket: register(socket)?,
                file,
                setup,
                complaints,
            })
        };
        match &setup.settings.addr {
            ListenAddr::Bind(Address::Tcp { host, port }) => {
                // IPv4 first, so that `localhost` is where most clients look for it.
                let addr = (host.as_str(), *port).to_socket_addrs()?.min();
                Ok(vec![listener(
                    bind_tcp(addr.ok_or(io::ErrorKind::NotFound)?)?,
                    None,
                )?])
            }
            ListenAddr::Bind(Address::Unix(path)) => {
                let (socket, file) = SocketFile::bind(path, setup.settings.socket_mode)?;
                socket.listen(BACKLOG)?;
                Ok(vec![listener(socket, Some(file))?])
            }
            ListenAddr::Systemd(name) => self
                .take(name.as_deref())?
                .into_iter()
                .map(|socket| listener(socket, None))
                .collect(),
        }
    }

    fn take(&mut self, wanted: Option<&str>) -> io::Result<Vec<Socket>> {
        let mut sockets = Vec::new();
        for index in 0..self.inherited.len() {
            if wanted.is_none() || wanted == self.names.split(':').nth(index) {
                sockets.extend(match self.inherited.take_tcp_listener(index) {
                    Ok(tcp) => tcp.map(Socket::from),
                    Err(_) => self.inherited.take_unix_listener(index)?.map(Socket::from),
                });
            }
        }
        if sockets.is_empty() {
            let problem = "systemd passed no such socket; start Paddock through its socket unit";
            return Err(io::Error::other(problem));
        }
        Ok(sockets)
    }
}

fn bind_tcp(addr: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(addr), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if addr.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&addr.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

fn register(socket: Socket) -> io::Result<Listening> {
    socket.set_nonblocking(true)?;
    if socket.local_addr()?.is_unix() {
        return UnixListener::from_std(socket.into()).map(Listening::Unix);
    }
    // Accepted sockets inherit these, which spares each of them six system calls.
    socket.set_tcp_nodelay(true)?;
    socket.set_tcp_keepalive(&KEEPALIVE)?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_notsent_lowat(crate::upstream::UNSENT_BYTES)?;
    TcpListener::from_std(socket.into()).map(Listening::Tcp)
}
