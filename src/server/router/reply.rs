//! Responses, with a body that carries whatever must last until its final byte.

use std::{
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use hyper::{
    Response, StatusCode,
    body::{Body, Frame, SizeHint},
    header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER},
};

use crate::{
    poll::{Answer, Job, POLLING_HEADER},
    telemetry::Record,
    upstream::{Download, Progress},
};

/// An answer of Paddock's own that says what went wrong.
pub fn refusal(status: StatusCode, problem: &str) -> Response<Bytes> {
    let mut response = Response::new(format!("{status}: {problem}\n").into());
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(
        CONTENT_TYPE,
        HeaderValue::from_static("text/plain; charset=utf-8"),
    );
    if status == StatusCode::SERVICE_UNAVAILABLE {
        // A runner waits this long before each of its four retries.
        headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    response
}

pub(super) fn no_content() -> Response<Bytes> {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    response
}

/// The answer to a poll, as HTTP.
pub struct PollReply {
    pub response: Response<Bytes>,
    pub job: Option<Job>,
}

impl PollReply {
    pub(super) fn new(mut response: Response<Bytes>, job: Option<Job>) -> Self {
        response
            .headers_mut()
            .insert(POLLING_HEADER, HeaderValue::from_static("yes"));
        Self { response, job }
    }
}

impl From<Answer> for PollReply {
    fn from(answer: Answer) -> Self {
        match answer {
            Answer::Empty(_) => Self::new(no_content(), None),
            Answer::Relayed(relayed) => Self::new(relayed.response, relayed.job),
            Answer::Failed(error) => Self::new(refusal(error.status(), error.explanation()), None),
        }
    }
}

#[derive(Default)]
pub struct Reply {
    whole: Bytes,
    download: Option<Download>,
    upload: Option<Progress>,
    record: Option<Record>,
    job: Option<Job>,
}

impl Reply {
    pub(super) fn local(response: Response<Bytes>, record: Record) -> Response<Self> {
        Self::wrap(response, record, |reply, whole| reply.whole = whole)
    }

    pub fn of_poll(PollReply { response, job }: PollReply, record: Record) -> Response<Self> {
        Self::wrap(response, record, |reply, whole| {
            (reply.whole, reply.job) = (whole, job)
        })
    }

    pub(super) fn streamed(
        response: Response<Download>,
        upload: Option<Progress>,
        record: Record,
    ) -> Response<Self> {
        Self::wrap(response, record, |reply, body| {
            (reply.download, reply.upload) = (Some(body), upload)
        })
    }

    fn wrap<B>(
        response: Response<B>,
        mut record: Record,
        fill: impl FnOnce(&mut Self, B),
    ) -> Response<Self> {
        record.answered(response.status(), response.headers());
        response.map(|body| {
            let mut reply = Self::default();
            reply.record = Some(record);
            fill(&mut reply, body);
            reply
        })
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = match &mut self.download {
            Some(download) => ready!(Pin::new(download).poll_frame(cx)),
            None => Some(mem::take(&mut self.whole))
                .filter(|whole| !whole.is_empty())
                .map(Frame::data)
                .map(Ok),
        };
        if let (Some(Ok(frame)), Some(record)) = (&frame, &mut self.record) {
            record.written_bytes += frame.data_ref().map_or(0, Bytes::len) as u64;
        }
        if let Some(job) = self.job.take() {
            job.delivered();
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.download
            .as_ref()
            .map_or(self.whole.is_empty(), Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.download.as_ref().map_or(
            SizeHint::with_exact(self.whole.len() as u64),
            Body::size_hint,
        )
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if let (Some(record), Some(upload)) = (&mut self.record, &self.upload) {
            record.read_bytes = upload.bytes();
        }
    }
}
