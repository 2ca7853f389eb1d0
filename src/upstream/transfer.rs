//! A response's body on its way to a client: a chunk at a time, and ended if the upstream stalls.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use hyper::{
    HeaderMap,
    body::{Body, Frame, SizeHint},
    header::CONTENT_TYPE,
};
use prometheus::IntCounter;
use tokio::time::{Instant, Sleep, sleep_until};

use super::{buffers::OneChunk, download::Download, error::Error, upload::Progress};

/// Whether a response may rightly pause for long. Git says nothing while it packs or runs hooks,
/// and an event stream while nothing happens.
pub fn may_pause(headers: &HeaderMap) -> bool {
    let media_type = headers.get(CONTENT_TYPE).map_or(&[][..], AsRef::as_ref);
    ["application/x-git-", "text/event-stream"]
        .iter()
        .filter_map(|known| Some((known, media_type.get(..known.len())?)))
        .any(|(known, start)| start.eq_ignore_ascii_case(known.as_bytes()))
}

pub struct Transfer {
    download: Download,
    chunks: OneChunk,
    stall: Stall,
}

/// When a pause in a body has lasted too long.
pub struct Stall {
    limit: Duration,
    /// The upstream may be waiting for more of the request.
    upload: Option<Progress>,
    count: IntCounter,
    /// Made at the first pause, which most bodies never have.
    timer: Option<Pin<Box<Sleep>>>,
    paused_since: Option<Instant>,
}

impl Stall {
    pub fn new(limit: Duration, upload: Option<Progress>, count: IntCounter) -> Self {
        Self {
            limit,
            upload,
            count,
            timer: None,
            paused_since: None,
        }
    }

    /// The timer is moved only when it fires, since a fast body pauses after every chunk.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let since = *self.paused_since.get_or_insert_with(Instant::now);
        let timer = (self.timer).get_or_insert_with(|| Box::pin(sleep_until(since + self.limit)));
        loop {
            ready!(timer.as_mut().poll(cx));
            let uploaded = self.upload.as_ref().map_or(since, Progress::last_moved);
            let deadline = since.max(uploaded) + self.limit;
            if deadline <= timer.deadline() {
                self.count.inc();
                return Poll::Ready(());
            }
            timer.as_mut().reset(deadline);
        }
    }
}

impl Transfer {
    pub(super) fn new(download: Download, stall: Stall) -> Self {
        Self {
            download,
            chunks: OneChunk::default(),
            stall,
        }
    }
}

impl Body for Transfer {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let this = self.get_mut();
        ready!(this.chunks.poll_written(cx));
        let Poll::Ready(frame) = Pin::new(&mut this.download).poll_frame(cx) else {
            ready!(this.stall.poll(cx));
            this.download.break_off();
            return Poll::Ready(Some(Err(Error::Timeout)));
        };
        this.stall.paused_since = None;
        Poll::Ready(frame.map(|frame| match frame {
            Ok(last) if this.download.is_end_stream() => Ok(last),
            Ok(frame) => Ok(this.chunks.track(frame)),
            Err(error) => Err(Error::Failed(error)),
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.download.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.download.size_hint()
    }
}
