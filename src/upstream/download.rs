//! The body of an upstream's response.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::{connection::Sender, endpoint::Choice, headers, health::Event};

/// Once it is read, its connection returns to the pool.
pub struct Download {
    body: Incoming,
    /// `None` once the body has broken off.
    sender: Option<Sender>,
    is_reusable: bool,
    has_ended: bool,
    choice: Choice,
}

impl Download {
    pub(super) fn new(body: Incoming, sender: Sender, is_reusable: bool, choice: Choice) -> Self {
        Self {
            body,
            sender: Some(sender),
            is_reusable,
            has_ended: false,
            choice,
        }
    }

    pub(super) fn break_off(&mut self) {
        self.sender = None;
        self.choice.endpoint.record(Event::Broke);
    }
}

impl Body for Download {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { body, sender, .. } = &mut *self;
        let mut next = |cx: &mut Context<'_>| Pin::new(&mut *body).poll_frame(cx);
        let mut frame = ready!(match sender {
            Some(sender) => sender.connection.poll_until(cx, next),
            None => next(cx),
        });
        match &mut frame {
            Some(Ok(frame)) => {
                if let Some(trailers) = frame.trailers_mut() {
                    headers::prepare_response_trailers(trailers);
                    self.has_ended = true;
                }
            }
            Some(Err(_)) => self.break_off(),
            None => self.has_ended = true,
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        if self.is_reusable
            && (self.has_ended || self.body.is_end_stream())
            && let Some(sender) = self.sender.take()
        {
            self.choice.endpoint.put_idle(sender);
        }
    }
}
