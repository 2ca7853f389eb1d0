//! One listening GitLab process, which can leave gracefully or abruptly.

use std::io;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpSocket, UnixListener};
use tokio::sync::watch;
use tokio::task::{JoinError, JoinSet};
use tokio::time::sleep;

use super::{GitLab, api};
use crate::net::{Address, Io};

const BACKLOG: u32 = 4096;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Serving,
    Draining,
    Closing,
}

/// Dropping an endpoint is a crash: its listener and every connection close at once.
pub struct Endpoint {
    address: Address,
    phase: watch::Sender<Phase>,
    server: JoinSet<()>,
}

impl Endpoint {
    /// Answers 200 while the endpoint serves and 503 once it drains.
    pub const READINESS: &str = "/-/readiness";

    pub(super) fn start(gitlab: GitLab, address: &Address) -> Result<Self> {
        let (listener, address) = Listener::bind(address)
            .with_context(|| format!("cannot listen on {}", address.url()))?;
        let phase = watch::Sender::new(Phase::Serving);
        let mut server = JoinSet::new();
        server.spawn(accept(listener, gitlab, phase.subscribe()));
        Ok(Self {
            address,
            phase,
            server,
        })
    }

    /// The bound address, with the real port.
    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn url(&self) -> String {
        self.address.url()
    }

    /// Leaves as Paddock does. For `delay` it fails readiness and serves on with
    /// `Connection: close`; then it stops listening, and returns when its last request is done.
    pub async fn drain(mut self, delay: Duration) {
        self.phase.send_replace(Phase::Draining);
        sleep(delay).await;
        self.phase.send_replace(Phase::Closing);
        self.server.join_next().await;
    }
}

async fn accept(listener: Listener, gitlab: GitLab, phase: watch::Receiver<Phase>) {
    let mut connections = JoinSet::new();
    let mut closing = pin!(closing(phase.clone()));
    loop {
        tokio::select! {
            biased;
            accepted = listener.accept() => match accepted {
                Ok(stream) => {
                    gitlab.0.stats.lock().connections += 1;
                    connections.spawn(serve(stream, gitlab.clone(), phase.clone()));
                }
                Err(_) => sleep(ACCEPT_PAUSE).await,
            },
            Some(_) = connections.join_next() => {}
            () = &mut closing => break,
        }
    }
    drop(listener);
    connections.join_all().await;
}

async fn serve(stream: Box<dyn Io>, gitlab: GitLab, phase: watch::Receiver<Phase>) {
    let service = service_fn(|request| answer(request, gitlab.clone(), phase.clone()));
    let mut connection =
        pin!(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = closing(phase.clone()) => connection.as_mut().graceful_shutdown(),
    }
    // A broken connection is the client's to count.
    let _ = connection.await;
}

async fn answer(
    request: Request<Incoming>,
    gitlab: GitLab,
    phase: watch::Receiver<Phase>,
) -> Result<api::Response, JoinError> {
    let serving = || *phase.borrow() == Phase::Serving;
    let mut response = if request.uri().path().ends_with(Endpoint::READINESS) {
        api::empty(if serving() {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        })
    } else {
        // Puma finishes a request whose client has left, which is how jobs get lost. hyper would
        // cancel it, so it runs in a task of its own.
        tokio::spawn(api::serve(gitlab, request)).await?
    };
    if !serving() {
        response
            .headers_mut()
            .insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}

async fn closing(mut phase: watch::Receiver<Phase>) {
    // An error means that the endpoint was dropped, which is closing too.
    let _ = phase.wait_for(|phase| *phase == Phase::Closing).await;
}

enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Listener {
    fn bind(address: &Address) -> io::Result<(Self, Address)> {
        match address {
            Address::Unix(path) => Ok((Self::Unix(UnixListener::bind(path)?), address.clone())),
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
                Ok((Self::Tcp(socket.listen(BACKLOG)?), bound))
            }
        }
    }

    async fn accept(&self) -> io::Result<Box<dyn Io>> {
        Ok(match self {
            Self::Tcp(listener) => Box::new(listener.accept().await?.0),
            Self::Unix(listener) => Box::new(listener.accept().await?.0),
        })
    }
}
