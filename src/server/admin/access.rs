//! Who may read the pages that name runners and addresses. Not everyone who can probe may.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use hyper::{
    header::{AUTHORIZATION, FORWARDED},
    http::request,
};
use subtle::ConstantTimeEq;
use tracing::warn;

use crate::{
    config::{Address, AdminAddr, Config, read_secret},
    net::{Socket, names},
    telemetry::Throttle,
};

/// The other end of an admin connection.
#[derive(Clone, Copy)]
pub enum Asker {
    Local,
    Host(IpAddr),
    /// It may speak for anyone.
    Relay,
}

impl Asker {
    /// `peer` is `None` on a Unix socket.
    pub fn on(socket: &Socket, peer: Option<SocketAddr>) -> Self {
        let (Socket::Tcp(stream), Some(peer)) = (socket, peer) else {
            return Self::Local;
        };
        let is_own = stream.local_addr().is_ok_and(|own| own.ip() == peer.ip());
        // A mesh's sidecar brings in the whole mesh, from 127.0.0.6 or from the pod's own address.
        match peer.ip().to_canonical() {
            IpAddr::V4(Ipv4Addr::LOCALHOST) | IpAddr::V6(Ipv6Addr::LOCALHOST) => Self::Local,
            _ if is_own => Self::Relay,
            host => Self::Host(host),
        }
    }
}

pub struct Access {
    peers: Vec<AdminAddr>,
    token_file: Option<PathBuf>,
    complaints: Throttle,
}

impl Access {
    pub fn new(config: &Config) -> Self {
        Self {
            peers: config.admin_peers.clone(),
            token_file: config.admin_token_file.clone(),
            complaints: Throttle::default(),
        }
    }

    /// Whether the request needs no token. Where there is one, it is the only way in from elsewhere.
    pub async fn admits_host(&self, request: &request::Parts) -> bool {
        let is_relayed = ["x-forwarded-for", FORWARDED.as_str()]
            .iter()
            .any(|name| request.headers.contains_key(*name));
        match request.extensions.get().filter(|_| !is_relayed) {
            Some(Asker::Local) => true,
            Some(Asker::Host(host)) if self.token_file.is_none() => self.is_peer(*host).await,
            _ => false,
        }
    }

    /// The names are looked up each time, since the address of a pod that has gone is used again.
    async fn is_peer(&self, asker: IpAddr) -> bool {
        let is_asker =
            |peer: &Address| matches!(peer, Address::Tcp { host, .. } if host.parse() == Ok(asker));
        let mut lookups = FuturesUnordered::new();
        for AdminAddr(peer) in &self.peers {
            lookups.push(names::look_up(&peer.address));
        }
        while let Some(found) = lookups.next().await {
            if found.is_ok_and(|found| found.iter().any(is_asker)) {
                return true;
            }
        }
        false
    }

    /// Blocks. The file is read each time, so that the token can be rotated.
    pub fn has_token(&self, request: &request::Parts) -> bool {
        let sent = request.headers.get(AUTHORIZATION);
        let sent = sent.and_then(|value| value.to_str().ok()?.split_once(' '));
        let sent = sent.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let (Some((_, sent)), Some(file)) = (sent, &self.token_file) else {
            return false;
        };
        let token = read_secret(file).inspect_err(|error| {
            if let Some(suppressed) = self.complaints.admit("token") {
                warn!(error, suppressed, "cannot use admin_token_file");
            }
        });
        let sent = sent.trim().as_bytes();
        (token.ok().flatten()).is_some_and(|token| token.expose().as_bytes().ct_eq(sent).into())
    }
}
