//! An HTTP/2 connection. Its polls wait in their streams.
//!
//! It uses h2 directly, since hyper ties a stream's window to the reading of its frames, and has
//! no timeout for a stream and no `100 Continue`.

mod excess;
mod send;
mod weight;

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::Poll,
    time::Duration,
};

use futures_util::FutureExt;
use h2::{
    Reason, RecvStream,
    server::{Builder, SendResponse},
};
use hyper::{
    Method, Request, Response, StatusCode,
    header::{CONTENT_LENGTH, EXPECT},
};
use parking_lot::Mutex;
use tokio::{
    select,
    sync::{Notify, watch},
    time::{Instant, sleep},
};
use tracing::warn;

use self::{
    excess::{Excess, Overheard},
    weight::{POLL_STREAM_BYTES, Turn, Weight, charge_stream},
};
use super::{
    chunk::Chunk,
    client::{Client, Context},
    router::{Peer, RequestBody, ResponseBody, Routed, STREAM_WINDOW},
    traffic::Traffic,
};
use crate::{
    lifecycle::Phase,
    memory::{Charge, Idler},
    telemetry::{Record, Refusal},
    upstream::headers,
};

const MOST_STREAMS: u32 = 2048;
/// Streams that the client has reset before they were taken up, and streams that were malformed.
/// A balancer has many of the first after a pause, and collects the second from all its clients.
const MOST_UNSEEN_RESETS: usize = 2 * MOST_STREAMS as usize;
const MOST_MALFORMED: usize = 16_384;
/// Streams that Paddock has reset, whose late frames h2 passes over in silence.
const REMEMBERED_RESETS: usize = 128;
/// Enough for every stream, so that stalled uploads never block the polls beside them. The memory
/// budget counts each upload's own window.
const CONNECTION_WINDOW: u32 = MOST_STREAMS * STREAM_WINDOW;
/// h2 reads all that it can before it hands anything over, and a byte may decode to a hundred. So
/// the streams get their turn after this much.
const TURN_BYTES: usize = 32 * 1024;
/// What tiny DATA frames may take in h2 before their streams have had that turn.
const TINY_FRAME_BYTES: usize = 4 * 1024 * 1024;
/// After the last response was handed to h2, how long a peer may pause before it is dropped.
const QUIET: Duration = Duration::from_secs(5);
const QUIET_STEP: Duration = Duration::from_millis(250);

type Connection<'a> = h2::server::Connection<Overheard<'a>, Chunk>;

/// What the streams of one connection share.
struct Streams {
    context: Arc<Context>,
    peer: Peer,
    traffic: Arc<Traffic>,
    /// Each open stream holds a receiver.
    open: watch::Sender<()>,
    started: Notify,
    has_had_stream: AtomicBool,
    /// HTTP/2's counterpart of answering with `Connection: close`.
    retire: Notify,
    /// How much h2 may still read in this turn.
    ration: AtomicUsize,
    /// What an eviction would free.
    held: AtomicUsize,
    /// Since it was last asked.
    has_written: AtomicBool,
    excess: Mutex<Excess>,
}

enum Retirement {
    Graceful,
    Evicted,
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
        ..
    } = client;
    let Some(mut weight) = Weight::charge(context) else {
        return Closing::Dropped;
    };
    let own = wire.bare_weight();
    let streams = Arc::new(Streams {
        context: context.clone(),
        peer: *peer,
        traffic: Arc::default(),
        open: watch::Sender::new(()),
        started: Notify::new(),
        has_had_stream: AtomicBool::default(),
        retire: Notify::new(),
        has_written: AtomicBool::default(),
        excess: Mutex::default(),
        ration: TURN_BYTES.into(),
        held: (own + weight.bytes()).into(),
    });
    let io = Overheard {
        io: context
            .monitor(wire, &streams.traffic)
            .rationed(&streams.ration),
        told: &streams.excess,
    };
    let handshake = Builder::new()
        .max_concurrent_streams(MOST_STREAMS)
        .max_pending_accept_reset_streams(MOST_UNSEEN_RESETS)
        .max_local_error_reset_streams(Some(MOST_MALFORMED))
        .max_concurrent_reset_streams(REMEMBERED_RESETS)
        .max_header_list_size(context.header_bytes)
        .data_frame_budget(TINY_FRAME_BYTES)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .handshake(io);

    let mut retirement = pin!(streams.retirement());
    let mut connection = select! {
        biased;
        shaken = handshake => match shaken {
            Ok(connection) => connection,
            Err(_) => return Closing::Dropped,
        },
        _ = &mut retirement => return Closing::Dropped,
    };
    let retirement = select! {
        biased;
        closing = streams.accept(&mut connection, &mut weight, own) => return closing,
        retirement = retirement => retirement,
    };
    connection.graceful_shutdown();
    let finishing = streams.accept(&mut connection, &mut weight, own);
    if let Retirement::Evicted = retirement {
        let _goaway = finishing.now_or_never();
        return Closing::Dropped;
    }
    select! {
        closing = finishing => closing,
        // h2 would wait for ever on a peer that never acknowledges the GOAWAY.
        () = streams.silence() => Closing::Dropped,
        () = streams.job_stuck_in_socket() => Closing::Dropped,
    }
}

impl Streams {
    /// Drives the connection to its end, and gives each stream a task.
    fn accept(
        self: &Arc<Self>,
        connection: &mut Connection<'_>,
        weight: &mut Weight,
        own: usize,
    ) -> impl Future<Output = Closing> {
        let mut unseen_resets = 0;
        poll_fn(move |cx| {
            self.ration.store(TURN_BYTES, Relaxed);
            let mut new_streams = 0;
            while let Poll::Ready(accepted) = pin!(connection.accept()).poll(cx) {
                let (request, mut respond) = match accepted {
                    Some(Ok(stream)) => stream,
                    Some(Err(error)) => return Poll::Ready(self.failed(&error)),
                    None => return Poll::Ready(Closing::Finished),
                };
                self.has_had_stream.store(true, Relaxed);
                match respond.poll_reset(cx) {
                    Poll::Pending => self.spawn(request, respond, new_streams),
                    Poll::Ready(_) => unseen_resets += 1,
                }
                new_streams += 1;
            }
            if unseen_resets > MOST_UNSEEN_RESETS {
                connection.abrupt_shutdown(Reason::ENHANCE_YOUR_CALM);
                let _goaway = connection.poll_closed(cx);
                return Poll::Ready(self.failed(&Reason::ENHANCE_YOUR_CALM.into()));
            } else if self.ration.load(Relaxed) > 0 {
                // All that the client has sent is read, so its burst is over.
                unseen_resets = 0;
            }
            let has_moved = self.traffic.has_moved();
            self.has_written.fetch_or(has_moved, Relaxed);
            if !weight.count(Turn {
                read: self.traffic.take_read(),
                new_streams,
                is_blocked: self.traffic.is_unflushed() && !has_moved,
            }) {
                self.context.process.metrics.server.refuse(Refusal::Memory);
                return Poll::Ready(Closing::Dropped);
            }
            self.held.store(own + weight.bytes(), Relaxed);
            Poll::Pending
        })
    }

    fn spawn(
        self: &Arc<Self>,
        request: Request<RecvStream>,
        mut respond: SendResponse<Chunk>,
        earlier: usize,
    ) {
        let process = &self.context.process;
        let Some(mut memory) = charge_stream(&process.budget, request.headers().len(), earlier)
        else {
            process.metrics.server.refuse(Refusal::Memory);
            let _ = respond.send_response(self.context.router.too_full_for(&request), true);
            return;
        };
        let (streams, open) = (self.clone(), self.open.subscribe());
        self.started.notify_waiters();
        if headers::lists(request.headers(), EXPECT, "100-continue") {
            let mut go_on = Response::new(());
            *go_on.status_mut() = StatusCode::CONTINUE;
            let _ = respond.send_informational(go_on);
        }
        let is_head = request.method() == Method::HEAD;
        let length = request.headers().get(CONTENT_LENGTH);
        let length = length.and_then(|length| length.to_str().ok()?.parse().ok());
        // Boxed, so that the stream of a parked poll does not stay as large as these are.
        let request = Box::new(request.map(|stream| RequestBody::Http2 { stream, length }));
        tokio::spawn(async move {
            let _open = open;
            let (rest, record) = select! {
                biased;
                _ = poll_fn(|cx| respond.poll_reset(cx)) => return,
                mut response = streams.answer(request, &mut memory) => {
                    if streams.context.process.lifecycle.is_draining() || streams.peer.is_refused {
                        streams.retire.notify_one();
                    }
                    let record = streams.record_to_put_off(&mut response);
                    let rest = send::head(&mut respond, response, is_head);
                    (rest.map(|rest| Box::pin(rest.send(&streams.context))), record)
                }
            };
            drop((memory, respond));
            if let Some(rest) = rest {
                rest.await;
            }
            if record.is_some() {
                streams.context.router.polls.all_released().await;
            }
        });
    }

    async fn answer(
        &self,
        request: Box<Request<RequestBody>>,
        memory: &mut Charge,
    ) -> Response<ResponseBody> {
        let router = &self.context.router;
        let arrival = match Box::pin(router.route(*{ request }, &self.peer)).await {
            Routed::Response(response) | Routed::Upgrade(response, _) => return response,
            Routed::Poll(arrival) => arrival,
        };
        memory.shrink_to(POLL_STREAM_BYTES);
        router.serve_in_place(arrival, &self.traffic).await
    }

    /// In a drain every other parked poll is waiting for its 204, which comes before logging.
    fn record_to_put_off(&self, response: &mut Response<ResponseBody>) -> Option<Box<Record>> {
        let is_put_off = self.context.process.lifecycle.is_draining()
            && response.status() == StatusCode::NO_CONTENT
            && !response.body().is_counted();
        is_put_off.then(|| response.body_mut().take_record())?
    }

    fn failed(&self, error: &h2::Error) -> Closing {
        if let Some(excess) = Excess::of(error, *self.excess.lock()) {
            let (server, cause) = (&self.context.process.metrics.server, excess.cause());
            server.refuse(excess.refusal());
            if let Some(suppressed) = self.context.complaints.admit(cause) {
                warn!(%error, suppressed, "closed an HTTP/2 connection for {cause}");
            }
        }
        Closing::Dropped
    }

    /// Resolves when resetting its stream has not freed a job at the end of a drain. h2 keeps the
    /// frame that it is writing for as long as the socket takes nothing.
    async fn job_stuck_in_socket(&self) {
        let (deliveries, lifecycle) = (&self.traffic.deliveries, &self.context.process.lifecycle);
        deliveries.given_up(lifecycle).await;
        loop {
            deliveries.given_up(lifecycle).await;
            if self.traffic.is_unflushed() {
                return;
            }
        }
    }

    /// Resolves when the connection should take no more streams.
    async fn retirement(&self) -> Retirement {
        select! {
            biased;
            retirement = self.idle_too_long() => retirement,
            () = self.retire.notified() => Retirement::Graceful,
            () = self.context.process.lifecycle.reached(Phase::Closing) => Retirement::Graceful,
        }
    }

    /// Resolves when no stream has been open, and nothing written or waiting to be, for [`QUIET`].
    async fn silence(&self) {
        let mut since = Instant::now();
        while since.elapsed() < QUIET {
            sleep(QUIET_STEP).await;
            let has_written = self.has_written.swap(false, Relaxed);
            if has_written || self.traffic.is_unflushed() || !self.open.is_closed() {
                since = Instant::now();
            }
        }
    }

    /// Resolves when the connection has had no stream for too long, or is evicted.
    async fn idle_too_long(&self) -> Retirement {
        let is_unused = || !self.has_had_stream.load(Relaxed);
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
                () = self.context.process.evicted(Idler::Connection, Instant::now(), || self.held.load(Relaxed)), if !self.peer.is_refused => return Retirement::Evicted,
                () = sleep(self.context.timeouts.header), if is_unused() => if is_unused() {
                    self.context.process.metrics.server.refuse(Refusal::HeaderTimeout);
                    return Retirement::Graceful;
                },
                () = sleep(self.context.timeouts.idle) => {
                    self.context.process.metrics.server.refuse(Refusal::IdleTimeout);
                    return Retirement::Graceful;
                }
            }
        }
    }
}
