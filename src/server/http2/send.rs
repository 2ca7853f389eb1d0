//! Writing one response to its stream, a chunk at a time.

use std::{future::poll_fn, pin::pin, time::SystemTime};

use h2::{Reason, SendStream, server::SendResponse};
use http_body_util::BodyExt;
use httpdate::HttpDate;
use hyper::{
    Response, StatusCode,
    body::Body,
    header::{CONNECTION, CONTENT_LENGTH, DATE, HeaderValue},
    http::response,
};
use tokio::{
    select,
    time::{Instant, sleep},
};

use super::weight::ANSWER_BYTES;
use crate::{
    memory::Idler,
    server::{chunk::Chunk, client::Context, delivery, router::ResponseBody},
    telemetry::Refusal,
    upstream::headers,
};

/// A body whose head has been sent.
pub struct Rest {
    stream: SendStream<Chunk>,
    body: ResponseBody,
}

/// `None` if that was all, as it is for nearly every poll.
pub fn head(
    respond: &mut SendResponse<Chunk>,
    response: Response<ResponseBody>,
    is_head: bool,
) -> Option<Rest> {
    let (mut head, body) = response.into_parts();
    // RFC 9113, section 8.2.2. Only Paddock's own answers still have it.
    head.headers.remove(CONNECTION);
    if !head.headers.contains_key(DATE) {
        let now = HeaderValue::try_from(HttpDate::from(SystemTime::now()).to_string());
        head.headers.extend(now.map(|now| (DATE, now)));
    }
    match length(&head, &body, is_head) {
        Some(length) => head.headers.insert(CONTENT_LENGTH, length.into()),
        None => head.headers.remove(CONTENT_LENGTH),
    };
    let has_body = !is_head && !body.is_end_stream();
    let stream = respond.send_response(Response::from_parts(head, ()), !has_body);
    let stream = stream.ok().filter(|_| has_body)?;
    Some(Rest { stream, body })
}

impl Rest {
    /// Returns once the last chunk is written or given up. Until then the stream can time out, and
    /// its connection is not taken for idle.
    pub async fn send(mut self, context: &Context) {
        if let Err(reason) = write_body(&mut self.stream, self.body, context).await {
            self.stream.send_reset(reason);
        }
    }
}

/// HTTP/1 bears with a length that is repeated, or that is not the body's. To an HTTP/2 client such
/// a response is malformed (RFC 9113, section 8.1.1).
fn length(head: &response::Parts, body: &ResponseBody, is_head: bool) -> Option<u64> {
    let declared = headers::members(&head.headers, CONTENT_LENGTH).next();
    let declared = declared.and_then(|text| str::from_utf8(text).ok()?.parse().ok());
    let actual = body.size_hint().exact();
    let actual = actual.filter(|length| *length > 0 || declared.is_some());
    match head.status {
        StatusCode::NO_CONTENT => None,
        status if is_head || status == StatusCode::NOT_MODIFIED => declared.or(actual),
        _ => actual,
    }
}

async fn write_body(
    stream: &mut SendStream<Chunk>,
    mut body: ResponseBody,
    context: &Context,
) -> Result<(), Reason> {
    let (process, is_evictable) = (&context.process, !body.is_counted());
    let mut memory = process.budget.nothing();
    memory.add(if is_evictable { ANSWER_BYTES } else { 0 });
    let (is_job, mut overdue) = (body.has_job(), pin!(delivery::overdue(&process.lifecycle)));
    let broken = |_| Reason::INTERNAL_ERROR;
    loop {
        let frame = select! {
            biased;
            _ = poll_fn(|cx| stream.poll_reset(cx)) => return Ok(()),
            frame = body.frame() => frame.transpose().map_err(|_| Reason::INTERNAL_ERROR)?,
        };
        let mut chunk = match frame.map(|frame| frame.into_data()) {
            Some(Ok(chunk)) => chunk,
            Some(Err(frame)) => {
                let trailers = frame.into_trailers().unwrap_or_default();
                return stream.send_trailers(trailers).map_err(broken);
            }
            None => return stream.send_data(Chunk::default(), true).map_err(broken),
        };
        let (mut receipt, is_last) = (chunk.receipt(), body.is_end_stream());
        stream.send_data(chunk, is_last).map_err(broken)?;
        // A client stalls one stream by keeping its window shut, which blocks no write.
        let since = Instant::now();
        loop {
            select! {
                biased;
                moved = receipt.changed() => if moved.is_err() {
                    break;
                },
                () = &mut overdue, if is_job => return Err(Reason::CANCEL),
                () = process.evicted(Idler::Request, since, || ANSWER_BYTES), if is_evictable => {
                    return Err(Reason::CANCEL);
                }
                () = sleep(context.timeouts.stall) => {
                    process.metrics.server.refuse(Refusal::StallTimeout);
                    return Err(Reason::CANCEL);
                }
            }
        }
        if is_last {
            return Ok(());
        }
    }
}
