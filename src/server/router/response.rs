//! Responses, with a body that carries whatever must last until its final byte.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes};
use hyper::{
    Response, StatusCode,
    body::{Body, Frame, SizeHint},
    header::{CONTENT_TYPE, HeaderValue, LOCATION, RETRY_AFTER},
};
use tokio::sync::OwnedSemaphorePermit;
use tower::BoxError;

use crate::{
    memory::Charge,
    poll::{Answer, POLLING_HEADER},
    server::{chunk::Chunk, delivery::OutgoingJob, traffic::Traffic},
    telemetry::Record,
    upstream::{self, Progress},
};

/// A whole body goes to hyper in pieces, so that a client that reads slowly is seen to move.
const PIECE: usize = 64 * 1024;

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

pub fn empty(status: StatusCode) -> Response<Bytes> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

pub fn for_poll(mut response: Response<Bytes>) -> Response<Bytes> {
    let yes = HeaderValue::from_static("yes");
    response.headers_mut().insert(POLLING_HEADER, yes);
    response
}

#[derive(Default)]
pub struct ResponseBody {
    whole: Bytes,
    job: Option<Box<OutgoingJob>>,
    /// Boxed, since a response is moved many times on its way out.
    transfer: Option<Box<Transfer>>,
    record: Option<Box<Record>>,
}

/// A response that is passed on as it comes.
pub struct Transfer {
    pub download: upstream::Transfer,
    pub upload: Option<Progress>,
    pub _allowance: Allowance,
}

/// A proxied request's share of the limits, given back when it is dropped.
pub struct Allowance {
    pub memory: Charge,
    pub _connection: OwnedSemaphorePermit,
    /// Counts a small request that was let past the ceiling for parking.
    pub _exception: Option<Arc<()>>,
}

impl ResponseBody {
    pub fn whole(response: Response<Bytes>, record: Option<Box<Record>>) -> Response<Self> {
        Self::wrap(response, record, |body, whole| body.whole = whole)
    }

    pub fn streamed(response: Response<Box<Transfer>>, record: Box<Record>) -> Response<Self> {
        Self::wrap(response, Some(record), |body, transfer| {
            body.transfer = Some(transfer);
        })
    }

    /// For a poll that is refused before it is served.
    pub fn of_poll(response: Response<Bytes>, record: Box<Record>) -> Response<Self> {
        Self::whole(for_poll(response), Some(record))
    }

    pub fn of_answer(
        answer: Answer,
        record: Box<Record>,
        traffic: &Arc<Traffic>,
    ) -> Response<Self> {
        let (response, job) = match answer {
            Answer::NoJob | Answer::Nobody => (empty(StatusCode::NO_CONTENT), None),
            Answer::Recall(recall) => {
                let mut response = empty(StatusCode::TEMPORARY_REDIRECT);
                let location = HeaderValue::try_from(recall.location());
                let location = location.map(|location| (LOCATION, location));
                response.headers_mut().extend(location);
                (response, None)
            }
            Answer::GitLab(answer) => (answer.response, answer.job),
            Answer::Failed(error) => (refusal(error.status(), error.explanation()), None),
        };
        let mut response = Self::of_poll(response, record);
        response.body_mut().job = job.map(|job| OutgoingJob::new(job, &traffic.deliveries));
        response
    }

    pub fn has_job(&self) -> bool {
        self.job.is_some()
    }

    /// Whether it is a job or a transfer, which have their own charges and must not be cut.
    pub fn is_counted(&self) -> bool {
        self.job.is_some() || self.transfer.is_some()
    }

    fn wrap<B>(
        response: Response<B>,
        mut record: Option<Box<Record>>,
        fill: impl FnOnce(&mut Self, B),
    ) -> Response<Self> {
        if let Some(record) = &mut record {
            record.answered(response.status(), response.headers());
        }
        response.map(|content| {
            let mut body = Self::default();
            body.record = record;
            fill(&mut body, content);
            body
        })
    }

    /// For a caller that wants to see the write through before the request is logged.
    pub fn take_record(&mut self) -> Option<Box<Record>> {
        let mut record = self.record.take()?;
        record.written_bytes = self.whole.len() as u64;
        Some(record)
    }

    fn next_piece(&mut self) -> Option<Chunk> {
        if self.whole.is_empty() {
            return None;
        }
        let mut piece = Chunk::new(self.whole.split_to(PIECE.min(self.whole.len())));
        piece.job = self.job.take_if(|_| self.whole.is_empty());
        Some(piece)
    }
}

impl Body for ResponseBody {
    type Data = Chunk;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Chunk>, BoxError>>> {
        let frame = match &mut self.transfer {
            Some(transfer) => ready!(Pin::new(&mut transfer.download).poll_frame(cx))
                .map(|frame| Ok(frame?.map_data(Chunk::new))),
            None => self.next_piece().map(Frame::data).map(Ok),
        };
        if let (Some(Ok(frame)), Some(record)) = (&frame, &mut self.record) {
            record.written_bytes += frame.data_ref().map_or(0, Chunk::remaining) as u64;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        match &self.transfer {
            Some(transfer) => transfer.download.is_end_stream(),
            None => self.whole.is_empty(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.transfer {
            Some(transfer) => transfer.download.size_hint(),
            None => SizeHint::with_exact(self.whole.len() as u64),
        }
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        let upload = self.transfer.as_ref().and_then(|t| t.upload.as_ref());
        if let (Some(record), Some(upload)) = (&mut self.record, upload) {
            record.read_bytes = upload.bytes();
        }
    }
}
