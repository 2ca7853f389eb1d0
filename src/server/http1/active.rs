//! A connection in hyper's hands, and the ways of taking it back.

use std::{
    convert::Infallible,
    future::{pending, poll_fn},
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use http_body_util::BodyExt;
use hyper::{
    Request, Response, Version,
    body::{Body, Incoming},
    header::{CONNECTION, HeaderValue, TRANSFER_ENCODING},
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::BoxError;

use super::{
    idle::Wait,
    quiet::{QUIET, QuietTimer},
    tunnel, write,
};
use crate::{
    memory::Idler,
    process::Process,
    server::{
        client::Client,
        malformed,
        router::{Arrival, RequestBody, ResponseBody, Routed, Tunnel},
        traffic::Traffic,
    },
    telemetry::Refusal,
};

/// What hyper may hold for a client that sends requests and takes no answers.
const BACKED_UP_BYTES: usize = 96 * 1024;

pub enum Handoff {
    Idle,
    /// A poll was read whole, and its answer is now the caller's to write.
    Poll(Arrival),
    Closed,
}

/// Why hyper gave the connection up.
enum Release {
    Poll(Arrival),
    Quiet,
    Evicted,
    Ended(hyper::Result<()>),
}

/// What the service leaves for the one who drives the connection.
#[derive(Default)]
struct Slots {
    poll: Mutex<Option<Arrival>>,
    tunnel: Mutex<Option<Box<Tunnel>>>,
    has_served: AtomicBool,
    /// Cloned by a response for as long as it has a charge of its own.
    counted: Arc<()>,
    /// The response has no length and cannot be chunked, so only a reset can show it to be cut.
    ends_at_close: AtomicBool,
}

impl Slots {
    fn follow(
        &self,
        response: Response<ResponseBody>,
    ) -> Response<impl Body<Data = <ResponseBody as Body>::Data, Error = BoxError> + use<>> {
        let counted = response.body().is_counted().then(|| self.counted.clone());
        response.map(|body| {
            body.map_err(move |error| {
                let _until_dropped = &counted;
                error
            })
        })
    }
}

/// Charges for a connection whose answers have backed up, and resolves if it is evicted.
async fn backed_up(process: &Process) {
    let mut memory = process.budget.nothing();
    memory.add(BACKED_UP_BYTES);
    (process.evicted(Idler::Request, Instant::now(), || BACKED_UP_BYTES)).await;
}

pub async fn serve(client: &mut Client, wait: &mut Wait) -> Handoff {
    let slots = Slots::default();
    // A head that is dribbled would otherwise keep hyper's buffers from one byte to the next.
    let patience = match wait.is_inside_head() {
        true => Duration::ZERO,
        false => QUIET,
    };
    let release = drive(client, &slots, patience).await;
    if slots.has_served.into_inner() {
        *wait = Wait::for_next_request();
    }
    if slots.ends_at_close.into_inner() && matches!(release, Release::Ended(Ok(()))) {
        client.wire.reset_at_close(false);
    }
    let server = &client.context.process.metrics.server;
    match (release, slots.tunnel.into_inner()) {
        (Release::Poll(arrival), _) => return Handoff::Poll(arrival),
        (Release::Quiet, _) => return Handoff::Idle,
        (Release::Evicted, _) => return Handoff::Closed,
        (Release::Ended(Ok(())), Some(tunnel)) => tunnel::serve(client, *tunnel).await,
        (Release::Ended(Ok(())), None) => {}
        (Release::Ended(Err(error)), _) if error.is_parse_too_large() => {
            server.refuse(Refusal::HeaderSize)
        }
        (Release::Ended(Err(error)), _) if error.is_parse() => {
            server.refuse(Refusal::Malformed);
            malformed::report(&error, client.wire.unread(), &client.context.complaints);
        }
        // A response that broke off must not look complete, as it might after a clean close.
        (Release::Ended(Err(_)), _) => return Handoff::Closed,
    }
    client.wire.close().await;
    Handoff::Closed
}

async fn drive(client: &mut Client, slots: &Slots, patience: Duration) -> Release {
    let Client {
        wire,
        peer,
        context,
        ..
    } = client;
    let (peer, context, traffic) = (&*peer, &*context, &Arc::<Traffic>::default());
    let service = service_fn(|request: Request<Incoming>| async move {
        slots.has_served.store(true, Relaxed);
        let is_chunked = request.headers().contains_key(TRANSFER_ENCODING);
        let is_http10 = request.version() == Version::HTTP_10;
        let request = request.map(RequestBody::Http1);
        let mut response = match context.router.route(request, peer).await {
            Routed::Response(response) => response,
            // Only hyper knows if it had a length too, after which the connection must close
            // (RFC 9112, section 6.1). No runner sends these, so their weight does not matter.
            Routed::Poll(arrival) if is_chunked => {
                Box::pin(context.router.serve_in_place(arrival, traffic)).await
            }
            Routed::Poll(arrival) => {
                *slots.poll.lock() = Some(arrival);
                pending().await
            }
            Routed::Upgrade(response, tunnel) => {
                *slots.tunnel.lock() = Some(tunnel);
                return Ok::<_, Infallible>(slots.follow(response));
            }
        };
        if is_http10 && response.body().size_hint().exact().is_none() {
            slots.ends_at_close.store(true, Relaxed);
        }
        if context.process.lifecycle.is_draining() || peer.is_refused {
            response
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(slots.follow(response))
    });

    let io = context.monitor(wire, traffic);
    let io = TokioIo::new(io.resetting_once(&slots.ends_at_close));
    let mut hyper = write::builder()
        .timer(QuietTimer {
            traffic: traffic.clone(),
            context: context.clone(),
        })
        .header_read_timeout(patience)
        .max_header_size(context.header_bytes as usize)
        .serve_connection(io, service);
    let mut eviction = None;
    let release = poll_fn(|cx| match Pin::new(&mut hyper).poll(cx) {
        Poll::Ready(Err(error)) if error.is_timeout() => Poll::Ready(Release::Quiet),
        Poll::Ready(result) => Poll::Ready(Release::Ended(result)),
        Poll::Pending if traffic.is_unflushed() && Arc::strong_count(&slots.counted) == 1 => {
            let eviction = eviction.get_or_insert_with(|| Box::pin(backed_up(&context.process)));
            eviction.as_mut().poll(cx).map(|()| Release::Evicted)
        }
        Poll::Pending => {
            eviction = None;
            // Whatever hyper has buffered is lost when it is taken apart.
            let arrival = slots.poll.lock().take_if(|_| !traffic.is_unflushed());
            arrival.map_or(Poll::Pending, |arrival| Poll::Ready(Release::Poll(arrival)))
        }
    })
    .await;
    let read_ahead = hyper.into_parts().read_buf;
    wire.put_back(&read_ahead);
    release
}
