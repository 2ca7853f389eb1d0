//! Passing any request but a poll to the default pool, with both bodies streamed.

use std::time::Duration;

use hyper::{
    Request, StatusCode,
    body::{Body, Incoming},
    http::request,
};

use super::{
    response::{ResponseBody, Transfer, refusal},
    routed::{Routed, Tunnel},
};
use crate::{
    memory::Purpose,
    process::Process,
    telemetry::{Record, Refusal},
    upstream::{Error, Outgoing, Pool, TRANSFER_BYTES, headers},
};

pub async fn forward(
    mut head: request::Parts,
    body: Incoming,
    mut record: Box<Record>,
    pool: &Pool,
    stall: Duration,
    process: &Process,
) -> Routed {
    let bytes = TRANSFER_BYTES + 2 * headers::weight(&head);
    let Some(memory) = process.budget.charge(Purpose::Lasting, bytes) else {
        process.metrics.server.refuse(Refusal::Memory);
        let full = refusal(StatusCode::SERVICE_UNAVAILABLE, "too many transfers");
        return Routed::local(full, record);
    };
    headers::frame(&mut head.headers, body.size_hint().exact());
    let body = Outgoing::stream(body, stall);
    let upload = body.progress();
    let error = match pool.forward(Request::from_parts(head, body), stall).await {
        Ok(mut response) if response.status() == StatusCode::SWITCHING_PROTOCOLS => {
            match hyper::upgrade::on(&mut response).await {
                Ok(upstream) => {
                    record.answered(response.status(), response.headers());
                    let tunnel = Box::new(Tunnel {
                        upstream,
                        record,
                        memory,
                    });
                    return Routed::Upgrade(response.map(|_| ResponseBody::default()), tunnel);
                }
                Err(error) => pool.report(Error::Failed(error)),
            }
        }
        Ok(response) => {
            let transfer = |download| Transfer {
                download,
                upload,
                _memory: memory,
            };
            return Routed::Response(ResponseBody::streamed(response.map(transfer), record));
        }
        Err(error) => error,
    };
    if matches!(error, Error::UploadStalled) {
        process.metrics.server.refuse(Refusal::StallTimeout);
    }
    record.read_bytes = upload.map_or(0, |upload| upload.bytes());
    Routed::local(refusal(error.status(), error.explanation()), record)
}
