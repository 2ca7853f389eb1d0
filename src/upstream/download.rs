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
    /// `None` if the connection cannot be used again.
    sender: Option<Sender>,
    has_ended: bool,
    choice: Choice,
}

impl Download {
    pub(super) fn new(body: Incoming, sender: Option<Sender>, choice: Choice) -> Self {
        Self {
            body,
            sender,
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
        let mut frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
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
        if (self.has_ended || self.body.is_end_stream())
            && let Some(sender) = self.sender.take()
        {
            self.choice.endpoint.put_idle(sender);
        }
    }
}
