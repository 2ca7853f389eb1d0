//! A connection that waits for a request, or for the rest of one's headers.
//!
//! hyper has one timeout for both waits. Here they are apart: long between requests, so that the
//! balancer closes first, and short once a request has begun.

use hyper::StatusCode;
use tokio::{
    select,
    time::{Instant, sleep_until},
};

use super::write;
use crate::{
    lifecycle::Phase,
    memory::{Ceiling, Idler},
    server::{
        client::Client,
        router::{Framing, ResponseBody, refusal},
        traffic::Traffic,
    },
    telemetry::Refusal,
};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const ORDINARY_HEAD: usize = 4096;

/// Lasts from one whole request to the next, however the bytes in between are dribbled.
pub struct Wait {
    since: Instant,
    /// When the header timeout began to run.
    head_since: Option<Instant>,
    is_first: bool,
    /// hyper has seen the start of the head, and given the connection back.
    is_inside_head: bool,
}

impl Wait {
    pub fn for_first_request() -> Self {
        let since = Instant::now();
        Self {
            since,
            head_since: Some(since),
            is_first: true,
            is_inside_head: false,
        }
    }

    pub fn for_next_request() -> Self {
        Self {
            since: Instant::now(),
            head_since: None,
            is_first: false,
            is_inside_head: false,
        }
    }

    pub fn is_inside_head(&self) -> bool {
        self.is_inside_head
    }
}

pub enum Next {
    /// There are new bytes for hyper.
    Request,
    Http2,
    Closed,
}

pub async fn wait(client: &mut Client, wait: &mut Wait) -> Next {
    wait.is_inside_head = !client.wire.unread().is_empty();
    loop {
        let Client {
            wire,
            context,
            peer,
            ..
        } = client;
        let has_begun = !wire.unread().is_empty();
        if has_begun {
            wait.head_since.get_or_insert_with(Instant::now);
        }
        let (deadline, limit) = match wait.head_since {
            Some(since) => (since + context.timeouts.header, Refusal::HeaderTimeout),
            None => (wait.since + context.timeouts.idle, Refusal::IdleTimeout),
        };
        // Headers that never end must not pile up either.
        if wire.unread().len() > ORDINARY_HEAD && !context.process.budget.fits(Ceiling::Parking, 0)
        {
            context.process.metrics.server.refuse(Refusal::Memory);
            let problem = "the headers are large, and memory is scarce";
            Box::pin(refuse(client, StatusCode::SERVICE_UNAVAILABLE, problem)).await;
            return Next::Closed;
        }
        let held = wire.weight();
        // A client that always has one more byte to send must not outrun the timeout or the drain.
        let may_read = !has_begun
            || (Instant::now() < deadline
                && !context.process.lifecycle.has_reached(Phase::Finishing));
        select! {
            biased;
            () = context.process.evicted(Idler::Connection, wait.since, || held), if !peer.is_refused => {
                if has_begun {
                    write::evicted(wire);
                }
                return Next::Closed;
            }
            is_open = wire.fill(), if may_read => if !is_open {
                return Next::Closed;
            },
            () = context.process.lifecycle.reached(Phase::Finishing) => {
                // A starved runtime may not have heard yet of a request that came in time.
                if has_begun || !wire.stream.is_readable() || !wire.fill().await {
                    return Next::Closed;
                }
            }
            () = sleep_until(deadline) => {
                context.process.metrics.server.refuse(limit);
                break;
            }
        }
        match wire.unread() {
            bytes if wait.is_first && bytes.starts_with(HTTP2_PREFACE) => return Next::Http2,
            bytes if wait.is_first && HTTP2_PREFACE.starts_with(bytes) => {}
            _ => return Next::Request,
        }
    }
    if !client.wire.unread().is_empty() {
        Box::pin(refuse(
            client,
            StatusCode::REQUEST_TIMEOUT,
            "the headers took too long",
        ))
        .await;
    }
    Next::Closed
}

async fn refuse(client: &mut Client, status: StatusCode, problem: &str) {
    let (response, traffic) = (
        ResponseBody::whole(refusal(status, problem), None),
        Traffic::default(),
    );
    let written = write::through_hyper(client, Framing::CLOSE, response, &traffic).await;
    if written.is_ok() {
        client.wire.close().await;
    }
}
