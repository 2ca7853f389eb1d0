//! The body of a request, whichever version of HTTP brought it.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use h2::{Reason, RecvStream};
use http_body_util::StreamBody;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::{select, sync::mpsc};

use crate::{
    poll::{self, BodyError},
    upstream::Outgoing,
};

const BLOCK: usize = 32 * 1024;

/// `None` at the end of a whole body.
type Next = Option<Result<Frame<Bytes>, h2::Error>>;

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

    pub(super) async fn into_poll(self) -> Result<Bytes, BodyError> {
        let (mut stream, length) = match self {
            Self::Http1(body) => return poll::read_body(body).await,
            Self::Http2 { stream, length } => (stream, length.unwrap_or(0)),
        };
        if length > poll::LARGEST_BODY as u64 {
            return Err(BodyError::TooLarge);
        }
        let mut bytes = Vec::with_capacity(length as usize);
        while let Some(data) = stream.data().await {
            let data = data.map_err(|_| BodyError::Broken)?;
            let _ = stream.flow_control().release_capacity(data.len());
            if bytes.len() + data.len() > poll::LARGEST_BODY {
                return Err(BodyError::TooLarge);
            }
            bytes.extend_from_slice(&data);
        }
        Ok(bytes.into())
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
