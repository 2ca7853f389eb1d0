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
    task::{self, Poll, ready},
};

use hyper::{
    body::{Body, Frame, SizeHint},
    rt::Executor,
};
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep_until},
};
use tower::BoxError;

use crate::{
    server::{client::Context, router::ResponseBody, traffic::Chunk},
    telemetry::Refusal,
};

tokio::task_local! {
    /// Since when the stream has had something to send. `None` while it waits for the upstream.
    static CLIENTS_TURN: Cell<Option<Instant>>;
}

fn set_clients_turn(is_clients_turn: bool) {
    CLIENTS_TURN.with(|since| since.set(is_clients_turn.then(Instant::now)));
}

/// Runs each stream in a task, and drops one that stalls, which resets it.
#[derive(Clone)]
pub struct Watchdog(pub Arc<Context>);

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Watchdog {
    fn execute(&self, stream: F) {
        let (context, mut stream, mut timer) = (self.0.clone(), Box::pin(stream), None);
        let watched = poll_fn(move |cx| {
            if stream.as_mut().poll(cx).is_pending() {
                let Some(since) = CLIENTS_TURN.with(Cell::get) else {
                    return Poll::Pending;
                };
                let deadline = since + context.timeouts.stall;
                let timer = timer.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
                timer.as_mut().reset(deadline);
                ready!(timer.as_mut().poll(cx));
                context.process.metrics.server.refuse(Refusal::StallTimeout);
            }
            Poll::Ready(())
        });
        tokio::spawn(CLIENTS_TURN.scope(Cell::new(None), watched));
    }
}

/// The body of a response on a stream that a [`Watchdog`] runs.
///
/// It yields a chunk only once the one before is written, and ends only after its last. hyper
/// would otherwise queue the end of the response and forget the stream, which could then neither
/// time out nor keep its connection from being taken for idle.
pub struct Sending {
    body: Box<ResponseBody>,
    unwritten: Option<oneshot::Receiver<()>>,
    /// Counts the stream as open until the body is done.
    _open: watch::Receiver<()>,
}

impl Sending {
    pub fn new(body: ResponseBody, open: watch::Receiver<()>) -> Self {
        set_clients_turn(true);
        Self {
            body: Box::new(body),
            unwritten: None,
            _open: open,
        }
    }
}

impl Body for Sending {
    type Data = Chunk;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, BoxError>>> {
        if let Some(unwritten) = &mut self.unwritten {
            let _ = ready!(Pin::new(unwritten).poll(cx));
            self.unwritten = None;
        }
        let mut frame = Pin::new(&mut *self.body).poll_frame(cx);
        set_clients_turn(frame.is_ready());
        if let Poll::Ready(Some(Ok(frame))) = &mut frame {
            self.unwritten = frame.data_mut().map(Chunk::receipt);
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.unwritten.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
