//! Passing any request but a poll to the default pool, with both bodies streamed.

use std::{sync::Arc, time::Duration};

use hyper::{
    Request, StatusCode,
    body::{Body, Incoming},
    http::request,
};

use super::{
    response::{Allowance, ResponseBody, Transfer, refusal},
    routed::{Routed, Tunnel},
};
use crate::{
    memory::Purpose,
    process::Process,
    server::admission::Admission,
    telemetry::{Record, Refusal},
    upstream::{Error, Outgoing, Pool, TRANSFER_BYTES, headers},
};

/// How much of its body an HTTP/2 request may send ahead. Less would slow uploads from afar.
pub const STREAM_WINDOW: u32 = 512 * 1024;

pub struct Proxy {
    pub admission: Arc<Admission>,
    pub stall: Duration,
    pub process: Process,
}

impl Proxy {
    async fn admit(&self, bytes: usize) -> Result<Allowance, Refusal> {
        let memory = self.process.budget.charge(Purpose::Lasting, bytes);
        let memory = memory.ok_or(Refusal::Memory)?;
        let connection = self.admission.admit_proxied().await;
        Ok(Allowance {
            _memory: memory,
            _connection: connection.ok_or(Refusal::ProxiedRequests)?,
        })
    }

    pub async fn forward(
        &self,
        mut head: request::Parts,
        body: Incoming,
        is_stream: bool,
        mut record: Box<Record>,
        pool: &Pool,
    ) -> Routed {
        let Self { stall, process, .. } = self;
        let window = if is_stream { STREAM_WINDOW.into() } else { 0 };
        let ahead = body
            .size_hint()
            .upper()
            .map_or(window, |length| length.min(window));
        let bytes = TRANSFER_BYTES + 2 * headers::weight(&head) + ahead as usize;
        let allowance = match self.admit(bytes).await {
            Ok(allowance) => allowance,
            Err(reason) => {
                process.metrics.server.refuse(reason);
                let full = refusal(StatusCode::SERVICE_UNAVAILABLE, "too many transfers");
                return Routed::local(full, record);
            }
        };
        headers::frame(&mut head.headers, body.size_hint().exact());
        let body = Outgoing::stream(body, *stall);
        let upload = body.progress();
        let error = match pool.forward(Request::from_parts(head, body), *stall).await {
            Ok(mut response) if response.status() == StatusCode::SWITCHING_PROTOCOLS => {
                match hyper::upgrade::on(&mut response).await {
                    Ok(upstream) => {
                        record.answered(response.status(), response.headers());
                        let tunnel = Box::new(Tunnel {
                            upstream,
                            record,
                            allowance,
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
                    _allowance: allowance,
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
}
