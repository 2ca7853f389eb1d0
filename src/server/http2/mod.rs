//! An HTTP/2 connection. Its polls wait in their streams.

mod stall;

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use futures_util::FutureExt;
use hyper::{Request, Response, body::Incoming, server::conn::http2::Builder, service::service_fn};
use hyper_util::rt::TokioTimer;
use tokio::{
    select,
    sync::{Notify, watch},
    time::{Instant, sleep},
};

use self::stall::{Sending, Watchdog};
use super::{
    connection::{Connection, Shared},
    router::{Handled, Peer, Reply},
    wire::Writes,
};
use crate::{lifecycle::Phase, telemetry::Refusal};

const MOST_STREAMS: u32 = 2048;
const STREAM_WINDOW: u32 = 512 * 1024;
/// Several streams' worth, so that one stalled upload does not block the polls beside it.
const CONNECTION_WINDOW: u32 = 8 * STREAM_WINDOW;
/// After the last response was handed to hyper, how long a peer may pause before it is dropped.
const QUIET: Duration = Duration::from_secs(5);
const QUIET_STEP: Duration = Duration::from_millis(250);

/// What the streams of one connection share.
struct Streams {
    shared: Arc<Shared>,
    peer: Peer,
    /// Each open stream holds a receiver.
    open: watch::Sender<()>,
    started: Notify,
    /// HTTP/2's counterpart of answering with `Connection: close`.
    retire: Notify,
}

enum End {
    /// Everything is written, but some of it may still be in the kernel.
    Finished,
    Dropped,
}

pub async fn serve(connection: &mut Connection) {
    if let End::Finished = drive(connection).await {
        // A client sends window updates as it reads. On a closed socket the first would draw a
        // reset, which discards the rest of the response.
        let limit = connection.shared.timeouts.stall;
        connection.wire.linger(QUIET, limit).await;
    }
}

async fn drive(connection: &mut Connection) -> End {
    let Connection {
        wire, peer, shared, ..
    } = connection;
    let streams = Arc::new(Streams {
        shared: shared.clone(),
        peer: *peer,
        open: watch::Sender::new(()),
        started: Notify::new(),
        retire: Notify::new(),
    });
    let writes = Writes::default();
    let mut hyper = pin!(
        Builder::new(Watchdog(shared.clone()))
            .timer(TokioTimer::new())
            .max_concurrent_streams(MOST_STREAMS)
            .max_header_list_size(shared.header_bytes)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .serve_connection(
                wire.lend(&writes, shared),
                service_fn(|request| streams.clone().serve(request))
            )
    );
    let end = |result: hyper::Result<()>| result.map_or(End::Dropped, |()| End::Finished);

    let is_evicted = select! {
        result = &mut hyper => return end(result),
        is_evicted = streams.idle_too_long() => is_evicted,
        () = streams.retire.notified() => false,
        () = shared.lifecycle.reached(Phase::Closing) => false,
    };
    hyper.as_mut().graceful_shutdown();
    if is_evicted {
        let _goaway = hyper.now_or_never();
        return End::Dropped;
    }
    select! {
        result = hyper => end(result),
        // hyper would wait for ever on a peer that never acknowledges the GOAWAY.
        () = streams.silence(&writes) => End::Dropped,
    }
}

impl Streams {
    fn serve(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> impl Future<Output = Result<Response<Sending>, Infallible>> {
        let open = self.open.subscribe();
        self.started.notify_waiters();
        // Boxed, so that the stream of a parked poll does not keep the room that these took.
        let request = Box::new(request);
        async move {
            let Self { shared, peer, .. } = &*self;
            let handled = Box::pin(shared.router.handle(*{ request }, peer, shared)).await;
            let arrival = match handled {
                Handled::Reply(response) | Handled::Upgrade(response, _) => {
                    return Ok(self.finish(response, open));
                }
                Handled::Poll(arrival) => arrival,
            };
            let response = arrival.serve_in_place(&shared.router.polls).await;
            Ok(self.finish(response, open))
        }
    }

    fn finish(&self, response: Response<Reply>, open: watch::Receiver<()>) -> Response<Sending> {
        if self.shared.lifecycle.is_draining() || self.peer.is_refused {
            self.retire.notify_one();
        }
        response.map(|body| Sending::new(body, open))
    }

    /// Resolves when no stream has been open, and nothing written or waiting to be, for [`QUIET`].
    async fn silence(&self, writes: &Writes) {
        let mut since = Instant::now();
        while since.elapsed() < QUIET {
            sleep(QUIET_STEP).await;
            if writes.have_moved() || writes.is_unflushed() || !self.open.is_closed() {
                since = Instant::now();
            }
        }
    }

    /// Resolves when the connection has had no stream for too long, and says if it was evicted.
    async fn idle_too_long(&self) -> bool {
        loop {
            self.open.closed().await;
            select! {
                () = self.started.notified() => {}
                () = self.shared.admission.evicted(Instant::now()), if !self.peer.is_refused => return true,
                () = sleep(self.shared.timeouts.idle) => {
                    self.shared.metrics.server.refuse(Refusal::IdleTimeout);
                    return false;
                }
            }
        }
    }
}
