//! The body of a request, whichever version of HTTP brought it.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use h2::{Reason, RecvStream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::{select, sync::mpsc};

use crate::{poll, upstream::Outgoing};

const BLOCK: usize = 32 * 1024;

/// `None` at the end of a whole body.
type Next = Option<Result<Frame<Bytes>, h2::Error>>;

pub(super) enum BodyError {
    TooLarge,
    Broken,
}

pub enum RequestBody {
    Http1(Incoming),
    Http2 {
        stream: RecvStream,
        /// h2 resets a stream whose frames do not add up to it.
        length: Option<u64>,
    },
}

impl RequestBody {
    pub fn size_hint(&self) -> SizeHint {
        match self {
            Self::Http1(body) => body.size_hint(),
            Self::Http2 { stream, .. } if stream.is_end_stream() => SizeHint::with_exact(0),
            Self::Http2 { length, .. } => length.map(SizeHint::with_exact).unwrap_or_default(),
        }
    }

    pub(super) async fn into_poll(mut self) -> Result<Bytes, BodyError> {
        // Checked before the first read, at which hyper invites the body with a `100 Continue`.
        let declared = self.size_hint().lower();
        if declared > poll::LARGEST_BODY as u64 {
            return Err(BodyError::TooLarge);
        }
        let mut bytes = Vec::with_capacity(declared as usize);
        while let Some(data) = self.next_data().await {
            let data = data?;
            if bytes.len() + data.len() > poll::LARGEST_BODY {
                return Err(BodyError::TooLarge);
            }
            bytes.extend_from_slice(&data);
        }
        Ok(bytes.into())
    }

    /// Trailers are passed over.
    async fn next_data(&mut self) -> Option<Result<Bytes, BodyError>> {
        let data = match self {
            Self::Http1(body) => {
                let frame = body.frame().await?.ok();
                frame.map(|frame| frame.into_data().unwrap_or_default())
            }
            Self::Http2 { stream, .. } => stream.data().await?.ok().inspect(|data| {
                let _ = stream.flow_control().release_capacity(data.len());
            }),
        };
        Some(data.ok_or(BodyError::Broken))
    }

    /// It fails if the client sends nothing for `stall`.
    pub(super) fn into_upload(self, stall: Duration) -> Outgoing {
        match self {
            Self::Http1(body) => Outgoing::stream(body, stall),
            Self::Http2 { stream, .. } if stream.is_end_stream() => Outgoing::EMPTY,
            Self::Http2 { stream, .. } => {
                let (sender, mut frames) = mpsc::channel(1);
                tokio::spawn(gather(stream, sender));
                // A body whose task was dropped must not look whole.
                let cut = || Some(Err(Reason::CANCEL.into()));
                let frames = stream::poll_fn(move |cx| {
                    frames.poll_recv(cx).map(|next| next.unwrap_or_else(cut))
                });
                Outgoing::stream(StreamBody::new(frames), stall)
            }
        }
    }
}

/// Copies frames into blocks as they come, and opens the window only as blocks are taken. Left in
/// h2, a frame of one byte takes hundreds, and may pin the 16 KiB in which it was read.
async fn gather(mut stream: RecvStream, frames: mpsc::Sender<Next>) {
    let (mut blocks, mut is_open) = (VecDeque::new(), true);
    let end = loop {
        select! {
            biased;
            () = frames.closed() => return,
            data = stream.data(), if is_open => match data {
                Some(Ok(data)) => append(&mut blocks, &data),
                Some(Err(error)) => break Err(error),
                None => is_open = false,
            },
            Ok(permit) = frames.reserve(), if !blocks.is_empty() || !is_open => {
                let Some(block) = blocks.pop_front() else {
                    break stream.trailers().await;
                };
                let _ = stream.flow_control().release_capacity(block.len());
                permit.send(Some(Ok(Frame::data(block.into()))));
            }
        }
    };
    let end = end.map(|trailers| trailers.map(Frame::trailers));
    let _ = frames.send(end.transpose()).await;
}

fn append(blocks: &mut VecDeque<Vec<u8>>, mut data: &[u8]) {
    if let Some(last) = blocks.back_mut() {
        let fitting;
        (fitting, data) = data.split_at(data.len().min(BLOCK - last.len()));
        last.reserve_exact(BLOCK - last.len());
        last.extend_from_slice(fitting);
    }
    blocks.extend(data.chunks(BLOCK).map(<[u8]>::to_vec));
}
