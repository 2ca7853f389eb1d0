//! A connection that waits for a request, or for the rest of one's headers.
//!
//! hyper has one timeout for both waits. Here they are apart: long between requests, so that the
//! balancer closes first, and short once a request has begun.

use hyper::StatusCode;
use tokio::{
    select,
    time::{Instant, sleep_until},
};

use super::answer;
use crate::{
    lifecycle::Phase,
    server::{connection::Connection, router::Framing},
    telemetry::Refusal,
};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// Lasts from one whole request to the next, however the bytes in between are dribbled.
pub struct Wait {
    since: Instant,
    /// When the header timeout began to run.
    head_since: Option<Instant>,
    is_first: bool,
}

impl Wait {
    pub fn for_first_request() -> Self {
        let since = Instant::now();
        Self {
            since,
            head_since: Some(since),
            is_first: true,
        }
    }

    pub fn for_next_request() -> Self {
        Self {
            since: Instant::now(),
            head_since: None,
            is_first: false,
        }
    }
}

pub enum Woken {
    /// There are new bytes for hyper.
    Request,
    Http2,
    Closed,
}

pub async fn wait(connection: &mut Connection, wait: &mut Wait) -> Woken {
    loop {
        let Connection {
            wire, shared, peer, ..
        } = connection;
        let has_begun = !wire.unread.is_empty();
        if has_begun {
            wait.head_since.get_or_insert_with(Instant::now);
        }
        let (deadline, refusal) = match wait.head_since {
            Some(since) => (since + shared.timeouts.header, Refusal::HeaderTimeout),
            None => (wait.since + shared.timeouts.idle, Refusal::IdleTimeout),
        };
        // A client that always has one more byte to send must not outrun the timeout or the drain.
        let may_read = !has_begun
            || (Instant::now() < deadline && !shared.lifecycle.has_reached(Phase::Finishing));
        select! {
            biased;
            () = shared.admission.evicted(wait.since), if !peer.is_refused => return Woken::Closed,
            is_open = wire.fill(), if may_read => if !is_open {
                return Woken::Closed;
            },
            () = shared.lifecycle.reached(Phase::Finishing) => return Woken::Closed,
            () = sleep_until(deadline) => {
                shared.metrics.server.refuse(refusal);
                break;
            }
        }
        match &wire.unread {
            bytes if wait.is_first && bytes.starts_with(HTTP2_PREFACE) => return Woken::Http2,
            bytes if wait.is_first && HTTP2_PREFACE.starts_with(bytes) => {}
            _ => return Woken::Request,
        }
    }
    if !connection.wire.unread.is_empty() {
        Box::pin(time_out(connection)).await;
    }
    Woken::Closed
}

async fn time_out(connection: &mut Connection) {
    let refusal =
        crate::server::router::refusal(StatusCode::REQUEST_TIMEOUT, "the headers took too long");
    if answer::through_hyper(connection, Framing::CLOSE, refusal)
        .await
        .is_ok()
    {
        connection.wire.close().await;
    }
}
