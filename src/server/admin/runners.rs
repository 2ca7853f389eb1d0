//! `GET /runners`. It names runners and addresses, so not everyone who can probe may read it.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
};

use hyper::{
    StatusCode,
    header::{AUTHORIZATION, FORWARDED},
    http::request,
};
use subtle::ConstantTimeEq;
use tracing::warn;
use url::form_urlencoded;

use crate::{
    config::read_secret,
    poll::Driver,
    telemetry::{Throttle, runners::Query},
};

/// The other end of an admin connection.
#[derive(Clone, Copy)]
pub enum AdminPeer {
    /// `None` on a Unix socket.
    Direct(Option<SocketAddr>),
    /// It began with a PROXY header. Anyone may send one here, so its source is not believed.
    Balancer,
}

pub struct RunnersPage {
    pub driver: Arc<Driver>,
    pub token_file: Option<PathBuf>,
    pub complaints: Throttle,
}

pub struct Denial {
    pub status: StatusCode,
    pub problem: &'static str,
}

impl RunnersPage {
    /// Reads a file, and may go through a million entries.
    pub fn render(&self, request: &request::Parts) -> Result<String, Denial> {
        if !is_local(request)
            && !self
                .token_file
                .as_deref()
                .is_some_and(|file| has_token(request, file, &self.complaints))
        {
            return Err(Denial {
                status: StatusCode::UNAUTHORIZED,
                problem: "ask from this host or pod, or send the token in admin_token_file as a bearer token\n",
            });
        }
        let query = query(request.uri.query().unwrap_or_default()).ok_or(Denial {
            status: StatusCode::BAD_REQUEST,
            problem: "ask for ?runner= with a short token, a system id or an address, or ?job= with a number\n",
        })?;
        let report = self.driver.report(&query);
        Ok(serde_json::to_string(&report).unwrap_or_default() + "\n")
    }
}

/// Not all of loopback: a mesh's sidecar brings in the whole mesh from 127.0.0.6.
fn is_local(request: &request::Parts) -> bool {
    const LOCAL: [IpAddr; 2] = [
        IpAddr::V4(Ipv4Addr::LOCALHOST),
        IpAddr::V6(Ipv6Addr::LOCALHOST),
    ];
    let is_relayed = ["x-forwarded-for", FORWARDED.as_str()]
        .iter()
        .any(|name| request.headers.contains_key(*name));
    match request.extensions.get() {
        Some(AdminPeer::Direct(peer)) if !is_relayed => {
            peer.is_none_or(|peer| LOCAL.contains(&peer.ip().to_canonical()))
        }
        _ => false,
    }
}

/// The file is read each time, so that the token can be rotated.
fn has_token(request: &request::Parts, file: &Path, complaints: &Throttle) -> bool {
    let sent = request
        .headers
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok());
    let sent = sent.and_then(|value| value.split_once(' '));
    let Some((_, sent)) = sent.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
        return false;
    };
    let token = read_secret(file).inspect_err(|error| {
        if let Some(suppressed) = complaints.admit("token") {
            warn!(error, suppressed, "cannot use admin_token_file");
        }
    });
    token.is_ok_and(|token| {
        token.is_some_and(|token| {
            token
                .expose()
                .as_bytes()
                .ct_eq(sent.trim().as_bytes())
                .into()
        })
    })
}

fn query(text: &str) -> Option<Query> {
    let mut pairs = form_urlencoded::parse(text.as_bytes());
    match (pairs.next(), pairs.next()) {
        (None, _) => Some(Query::Busiest),
        (Some((name, value)), None) if name == "runner" && !value.trim().is_empty() => {
            Some(Query::runner(&value))
        }
        (Some((name, value)), None) if name == "job" => value.parse().ok().map(Query::Job),
        _ => None,
    }
}
