//! What comes before HTTP on a new connection: the PROXY header, then TLS.

use std::{io, net::SocketAddr};

use tokio::{
    select,
    time::{Instant, sleep},
};
use tracing::warn;

use super::{
    client::Context,
    connection,
    listener::{Accepted, Setup},
    proxy_protocol,
    router::Peer,
};
use crate::{lifecycle::Phase, memory::Idler, net::Stream, telemetry::Refusal};

/// `None` if the connection is to be closed.
pub async fn perform(
    accepted: Accepted,
    setup: &Setup,
    context: &Context,
    is_refused: bool,
) -> Option<(Stream, Peer)> {
    let peer = |addr| {
        context
            .router
            .trust()
            .peer(addr, setup.tls.is_some(), is_refused)
    };
    if setup.tls.is_none() && !setup.settings.proxy_protocol {
        return Some((Stream::Plain(accepted.socket), peer(accepted.peer)));
    }
    select! {
        biased;
        () = context.process.evicted(Idler::Connection, Instant::now(), || connection::weight(setup)), if !is_refused => None,
        opened = open(accepted, setup, context) => opened.map(|(stream, addr)| (stream, peer(addr))),
        () = context.process.lifecycle.reached(Phase::Finishing) => None,
        () = sleep(context.timeouts.handshake) => {
            context.process.metrics.server.refuse(Refusal::HandshakeTimeout);
            None
        }
    }
}

async fn open(
    accepted: Accepted,
    setup: &Setup,
    context: &Context,
) -> Option<(Stream, Option<SocketAddr>)> {
    let Accepted {
        mut socket,
        mut peer,
    } = accepted;
    let report = |refusal, step, error: io::Error| {
        // A health check that only connects is no fault.
        if matches!(
            error.kind(),
            io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset
        ) {
            return;
        }
        context.process.metrics.server.refuse(refusal);
        if let Some(suppressed) = context.complaints.admit(step) {
            let peer = accepted.peer.map(tracing::field::display);
            warn!(peer, %error, suppressed, "refused a connection at the {step}");
        }
    };
    if setup.settings.proxy_protocol {
        let source = match context.router.trust().peer(peer, false, false).is_trusted {
            true => proxy_protocol::read(&mut socket).await,
            false => Err(io::Error::other("the peer is not in trusted_proxies")),
        };
        peer = source
            .map_err(|error| report(Refusal::ProxyProtocol, "PROXY header", error))
            .ok()?
            .or(peer);
    }
    let stream = match &setup.tls {
        Some(tls) => {
            let memory = context.process.budget.nothing();
            (tls.handshake(socket, context.timeouts.handshake, memory)).await
        }
        None => Ok(Stream::Plain(socket)),
    };
    Some((
        stream
            .map_err(|error| match error.kind() {
                io::ErrorKind::ResourceBusy => {
                    report(Refusal::Handshakes, "queue for TLS handshakes", error)
                }
                _ => report(Refusal::TlsHandshake, "TLS handshake", error),
            })
            .ok()?,
        peer,
    ))
}
