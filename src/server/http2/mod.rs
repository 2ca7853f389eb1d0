//! An HTTP/2 connection. Its polls wait in their streams.

mod stall;
mod weight;

use std::{
    convert::Infallible,
    error::Error,
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::FutureExt;
use hyper::{
    Method, Request, Response, body::Incoming, server::conn::http2::Builder, service::service_fn,
};
use hyper_util::rt::TokioTimer;
use tokio::{
    select,
    sync::{Notify, watch},
    time::{Instant, sleep},
};
use tracing::warn;

use self::{
    stall::{Sending, Watchdog},
    weight::{STREAM_BYTES, Weight},
};
use super::{
    client::{Client, Context},
    router::{Peer, ResponseBody, Routed, STREAM_WINDOW},
    traffic::Traffic,
};
use crate::{lifecycle::Phase, memory::Idler, telemetry::Refusal};

const MOST_STREAMS: u32 = 2048;
/// Streams that the client has reset before they were taken up, and streams that were malformed.
/// A balancer has many of the first after a pause, and collects the second from all its clients.
const MOST_UNSEEN_RESETS: usize = 2 * MOST_STREAMS as usize;
const MOST_MALFORMED: usize = 16_384;
/// Enough for every stream, so that stalled uploads never block the polls beside them. The memory
/// budget counts each upload's own window.
const CONNECTION_WINDOW: u32 = MOST_STREAMS * STREAM_WINDOW;
/// After the last response was handed to hyper, how long a peer may pause before it is dropped.
const QUIET: Duration = Duration::from_secs(5);
const QUIET_STEP: Duration = Duration::from_millis(250);

/// What the streams of one connection share.
struct Streams {
    context: Arc<Context>,
    peer: Peer,
    traffic: Arc<Traffic>,
    /// Each open stream holds a receiver.
    open: watch::Sender<()>,
    started: Notify,
    /// A head has ended since hyper was last polled.
    has_new_stream: AtomicBool,
    /// HTTP/2's counterpart of answering with `Connection: close`.
    retire: Notify,
}

enum Closing {
    /// Everything is written, but some of it may still be in the kernel.
    Finished,
    Dropped,
}

pub async fn serve(client: &mut Client) {
    if let Closing::Finished = drive(client).await {
        // A client sends window updates as it reads. On a closed socket the first would draw a
        // reset, which discards the rest of the response.
        let limit = client.context.timeouts.stall;
        client.wire.linger(QUIET, limit).await;
    }
}

async fn drive(client: &mut Client) -> Closing {
    let Client {
        wire,
        peer,
        context,
        memory,
        ..
    } = client;
    let Some(mut weight) = Weight::charge(context) else {
        return Closing::Dropped;
    };
    let streams = Arc::new(Streams {
        context: context.clone(),
        peer: *peer,
        traffic: Arc::default(),
        open: watch::Sender::new(()),
        started: Notify::new(),
        has_new_stream: AtomicBool::default(),
        retire: Notify::new(),
    });
    let mut hyper = pin!(
        Builder::new(Watchdog(context.clone()))
            .timer(TokioTimer::new())
            .max_concurrent_streams(MOST_STREAMS)
            .max_pending_accept_reset_streams(MOST_UNSEEN_RESETS)
            .max_local_error_reset_streams(MOST_MALFORMED)
            .max_header_list_size(context.header_bytes)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .serve_connection(
                context.monitor(wire, &streams.traffic),
                service_fn(|request| streams.clone().serve(request))
            )
    );
    let end = |result| streams.ending(result);

    let held = AtomicUsize::new(0);
    let serving = poll_fn(|cx| {
        let served = hyper.as_mut().poll(cx);
        let has_new_stream = streams.has_new_stream.swap(false, Relaxed);
        weight.count(streams.traffic.take_read(), has_new_stream);
        held.store(memory.bytes() + weight.bytes(), Relaxed);
        served
    });
    let is_evicted = select! {
        biased;
        result = serving => return end(result),
        is_evicted = streams.idle_too_long(&held) => is_evicted,
        () = streams.retire.notified() => false,
        () = context.process.lifecycle.reached(Phase::Closing) => false,
    };
    hyper.as_mut().graceful_shutdown();
    if is_evicted {
        let _goaway = hyper.now_or_never();
        return Closing::Dropped;
    }
    select! {
        result = hyper => end(result),
        // hyper would wait for ever on a peer that never acknowledges the GOAWAY.
        () = streams.silence() => Closing::Dropped,
        () = streams.traffic.given_up(&context.process.lifecycle) => Closing::Dropped,
    }
}

impl Streams {
    fn serve(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> impl Future<Output = Result<Response<Sending>, Infallible>> {
        let open = self.open.subscribe();
        self.started.notify_waiters();
        self.has_new_stream.store(true, Relaxed);
        let mut memory = self.context.process.budget.nothing();
        memory.add(STREAM_BYTES);
        // Boxed, so that the stream of a parked poll does not stay as large as these are.
        let request = Box::new(request);
        let is_head = request.method() == Method::HEAD;
        async move {
            let _memory = memory;
            let router = &self.context.router;
            let arrival = match Box::pin(router.route(*{ request }, &self.peer)).await {
                Routed::Response(mut response) | Routed::Upgrade(mut response, _) => {
                    // hyper does this only for HTTP/1.
                    if is_head {
                        ResponseBody::strip(&mut response);
                    }
                    return Ok(self.finish(response, open));
                }
                Routed::Poll(arrival) => arrival,
            };
            let response = router.serve_in_place(arrival, &self.traffic).await;
            Ok(self.finish(response, open))
        }
    }

    fn finish(
        &self,
        response: Response<ResponseBody>,
        open: watch::Receiver<()>,
    ) -> Response<Sending> {
        if self.context.process.lifecycle.is_draining() || self.peer.is_refused {
            self.retire.notify_one();
        }
        response.map(|body| Sending::new(body, open))
    }

    fn ending(&self, result: hyper::Result<()>) -> Closing {
        let Err(error) = result else {
            return Closing::Finished;
        };
        let cause = error
            .source()
            .and_then(|cause| cause.downcast_ref::<h2::Error>());
        let is_flood = |cause: &&h2::Error| cause.reason() == Some(h2::Reason::ENHANCE_YOUR_CALM);
        if let Some(cause) = cause.filter(is_flood) {
            self.context
                .process
                .metrics
                .server
                .refuse(Refusal::StreamResets);
            if let Some(suppressed) = self.context.complaints.admit("stream resets") {
                warn!(error = %cause, suppressed, "closed an HTTP/2 connection for its flood of resets");
            }
        }
        Closing::Dropped
    }

    /// Resolves when no stream has been open, and nothing written or waiting to be, for [`QUIET`].
    async fn silence(&self) {
        let mut since = Instant::now();
        while since.elapsed() < QUIET {
            sleep(QUIET_STEP).await;
            if self.traffic.has_moved() || self.traffic.is_unflushed() || !self.open.is_closed() {
                since = Instant::now();
            }
        }
    }

    /// Resolves when the connection has had no stream for too long, and says if it was evicted.
    async fn idle_too_long(&self, held: &AtomicUsize) -> bool {
        loop {
            self.open.closed().await;
            // The end of a response may be waiting for the socket to take it.
            while self.traffic.is_unflushed() {
                sleep(QUIET_STEP).await;
            }
            if !self.open.is_closed() {
                continue;
            }
            select! {
                biased;
                () = self.started.notified() => {}
                () = self.context.process.evicted(Idler::Connection, Instant::now(), || held.load(Relaxed)), if !self.peer.is_refused => return true,
                () = sleep(self.context.timeouts.idle) => {
                    self.context.process.metrics.server.refuse(Refusal::IdleTimeout);
                    return false;
                }
            }
        }
    }
}
