//! A connection in hyper's hands, and the ways of taking it back.

use std::{
    convert::Infallible,
    future::{pending, poll_fn},
    pin::Pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    task::Poll,
    time::Duration,
};

use hyper::{
    Request,
    body::Incoming,
    header::{CONNECTION, HeaderValue, TRANSFER_ENCODING},
    service::service_fn,
};
use hyper_util::rt::TokioTimer;
use parking_lot::Mutex;

use super::{answer, idle::Wait, tunnel};
use crate::{
    server::{
        connection::Connection,
        router::{Arrival, Handled, Tunnel},
        wire::Writes,
    },
    telemetry::Refusal,
};

/// How long a connection stays in hyper in the hope of another request. hyper's header timeout
/// measures it, since that is the only way to learn that hyper is between requests.
const WARM: Duration = Duration::from_millis(100);

pub enum Handoff {
    Idle,
    /// A poll was read whole, and its answer is now the caller's to write.
    Poll(Box<Arrival>),
    Closed,
}

enum Stop {
    Poll(Box<Arrival>),
    Cooled,
    Ended(hyper::Result<()>),
}

/// What the service leaves for the one who drives the connection.
#[derive(Default)]
struct Slots {
    poll: Mutex<Option<Box<Arrival>>>,
    tunnel: Mutex<Option<Box<Tunnel>>>,
    has_served: AtomicBool,
}

pub async fn serve(connection: &mut Connection, wait: &mut Wait) -> Handoff {
    let slots = Slots::default();
    let stop = drive(connection, &slots).await;
    if slots.has_served.into_inner() {
        *wait = Wait::for_next_request();
    }
    let server = &connection.shared.metrics.server;
    match (stop, slots.tunnel.into_inner()) {
        (Stop::Poll(arrival), _) => return Handoff::Poll(arrival),
        (Stop::Cooled, _) => return Handoff::Idle,
        (Stop::Ended(Ok(())), Some(tunnel)) => tunnel::serve(connection, *tunnel).await,
        (Stop::Ended(Ok(())), None) => {}
        (Stop::Ended(Err(error)), _) if error.is_parse_too_large() => {
            server.refuse(Refusal::HeaderSize)
        }
        (Stop::Ended(Err(error)), _) if error.is_parse() => server.refuse(Refusal::Malformed),
        // A response that broke off must not look complete, as it might after a clean close.
        (Stop::Ended(Err(_)), _) => return Handoff::Closed,
    }
    connection.wire.close().await;
    Handoff::Closed
}

async fn drive(connection: &mut Connection, slots: &Slots) -> Stop {
    let Connection {
        wire, peer, shared, ..
    } = connection;
    let (peer, shared) = (&*peer, &**shared);
    let service = service_fn(|request: Request<Incoming>| async move {
        slots.has_served.store(true, Relaxed);
        let is_chunked = request.headers().contains_key(TRANSFER_ENCODING);
        let mut response = match shared.router.handle(request, peer, shared).await {
            Handled::Reply(response) => response,
            // Only hyper knows if it had a length too, after which the connection must close
            // (RFC 9112, section 6.1). No runner sends these, so their weight does not matter.
            Handled::Poll(arrival) if is_chunked => {
                Box::pin(arrival.serve_in_place(&shared.router.polls)).await
            }
            Handled::Poll(arrival) => {
                *slots.poll.lock() = Some(arrival);
                pending().await
            }
            Handled::Upgrade(response, tunnel) => {
                *slots.tunnel.lock() = Some(tunnel);
                return Ok::<_, Infallible>(response);
            }
        };
        if shared.lifecycle.is_draining() || peer.is_refused {
            response
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    });

    let writes = Writes::default();
    let mut hyper = answer::builder()
        .timer(TokioTimer::new())
        .header_read_timeout(WARM)
        .max_header_size(shared.header_bytes as usize)
        .serve_connection(wire.lend(&writes, shared), service);
    // Whatever hyper has buffered is lost when it is taken apart, so it must have flushed.
    let stop = poll_fn(|cx| {
        loop {
            return match Pin::new(&mut hyper).poll(cx) {
                Poll::Ready(Err(error)) if error.is_timeout() && writes.is_unflushed() => continue,
                Poll::Ready(Err(error)) if error.is_timeout() => Poll::Ready(Stop::Cooled),
                Poll::Ready(result) => Poll::Ready(Stop::Ended(result)),
                Poll::Pending if writes.is_unflushed() => Poll::Pending,
                Poll::Pending => slots
                    .poll
                    .lock()
                    .take()
                    .map_or(Poll::Pending, |poll| Poll::Ready(Stop::Poll(poll))),
            };
        }
    })
    .await;
    let read_ahead = hyper.into_parts().read_buf;
    wire.put_back(&read_ahead);
    stop
}
