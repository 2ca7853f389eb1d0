//! The body of a request on its way upstream.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use parking_lot::Mutex;
use tokio::time::Instant;
use tower::BoxError;
use tower_http::timeout::TimeoutBody;

use super::buffers::OneChunk;

pub enum Outgoing {
    /// Empty once it is sent, or if there is no body.
    Whole(Bytes),
    Streamed {
        body: Pin<Box<dyn Body<Data = Bytes, Error = BoxError> + Send + Sync>>,
        progress: Progress,
        chunks: OneChunk,
    },
}

/// How far a streamed body has come.
#[derive(Clone)]
pub struct Progress(Arc<Mutex<Mark>>);

struct Mark {
    bytes: u64,
    at: Instant,
}

impl Progress {
    pub fn bytes(&self) -> u64 {
        self.0.lock().bytes
    }

    pub(super) fn last_moved(&self) -> Instant {
        self.0.lock().at
    }

    fn advance(&self, bytes: usize) {
        let mut mark = self.0.lock();
        mark.bytes += bytes as u64;
        mark.at = Instant::now();
    }
}

impl Outgoing {
    pub const EMPTY: Self = Self::Whole(Bytes::new());

    /// Passes `body` on as it comes, and fails if the client sends nothing for `stall`.
    pub fn stream<B>(body: B, stall: Duration) -> Self
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + Sync + 'static,
    {
        if body.is_end_stream() {
            return Self::EMPTY;
        }
        let progress = Progress(Arc::new(Mutex::new(Mark {
            bytes: 0,
            at: Instant::now(),
        })));
        Self::Streamed {
            body: Box::pin(TimeoutBody::new(stall, body)),
            progress,
            chunks: OneChunk::default(),
        }
    }

    pub fn progress(&self) -> Option<Progress> {
        match self {
            Self::Whole(_) => None,
            Self::Streamed { progress, .. } => Some(progress.clone()),
        }
    }
}

impl Body for Outgoing {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Poll::Ready(match self.get_mut() {
            Self::Whole(bytes) if bytes.is_empty() => None,
            Self::Whole(bytes) => Some(Ok(Frame::data(std::mem::take(bytes)))),
            Self::Streamed {
                body,
                progress,
                chunks,
            } => {
                ready!(chunks.poll_written(cx));
                let frame = ready!(body.as_mut().poll_frame(cx));
                if let Some(Ok(frame)) = &frame {
                    progress.advance(frame.data_ref().map_or(0, Bytes::len));
                }
                frame.map(|frame| Ok(chunks.track(frame?)))
            }
        })
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(bytes) if bytes.is_empty())
    }

    /// A streamed body is framed by its headers; see `headers::frame`.
    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Streamed { .. } => SizeHint::default(),
        }
    }
}
