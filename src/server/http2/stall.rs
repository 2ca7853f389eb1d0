//! Ends a stream whose client takes nothing.
//!
//! A client stalls one stream by keeping its flow-control window shut, which blocks no write.
//! hyper then stops polling the body and has no timeout, so the stream's task is watched from
//! outside, and the body tells the watcher whose turn it is.

use std::{
    cell::Cell,
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use hyper::{
    body::{Body, Frame, SizeHint},
    rt::Executor,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

use crate::{
    server::{connection::Shared, router::Reply},
    telemetry::Refusal,
};

tokio::task_local! {
    /// Since when the stream has had something to send. `None` while it waits for the upstream.
    static CLIENTS_TURN: Cell<Option<Instant>>;
}

/// Runs each stream in a task, and drops one that stalls, which resets it.
#[derive(Clone)]
pub struct Watchdog(pub Arc<Shared>);

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Watchdog {
    fn execute(&self, stream: F) {
        let (shared, mut stream, mut timer) = (self.0.clone(), Box::pin(stream), None);
        let watched = poll_fn(move |cx| {
            if stream.as_mut().poll(cx).is_pending() {
                let Some(since) = CLIENTS_TURN.with(Cell::get) else {
                    return Poll::Pending;
                };
                let deadline = since + shared.timeouts.stall;
                let timer = timer.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
                timer.as_mut().reset(deadline);
                ready!(timer.as_mut().poll(cx));
                shared.metrics.server.refuse(Refusal::StallTimeout);
            }
            Poll::Ready(())
        });
        tokio::spawn(CLIENTS_TURN.scope(Cell::new(None), watched));
    }
}

/// The body of a response on a stream that a [`Watchdog`] runs.
pub struct Sending {
    reply: Reply,
    /// Counts the stream as open until the body is done.
    _open: watch::Receiver<()>,
}

impl Sending {
    pub fn new(reply: Reply, open: watch::Receiver<()>) -> Self {
        CLIENTS_TURN.with(|since| since.set(Some(Instant::now())));
        Self { reply, _open: open }
    }
}

impl Body for Sending {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = Pin::new(&mut self.reply).poll_frame(cx);
        CLIENTS_TURN.with(|since| since.set(frame.is_ready().then(Instant::now)));
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.reply.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.reply.size_hint()
    }
}
