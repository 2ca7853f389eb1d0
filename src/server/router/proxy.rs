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
/// What a request holds for as long as both its bodies are at most `SMALL_BODY`.
const CALL_BYTES: usize = 80 * 1024;
const SMALL_BODY: u64 = 16 * 1024;

fn is_small(body: &impl Body) -> bool {
    body.size_hint()
        .upper()
        .is_some_and(|length| length <= SMALL_BODY)
}

pub struct Proxy {
    pub admission: Arc<Admission>,
    pub stall: Duration,
    pub process: Process,
}

impl Proxy {
    async fn admit(&self, purpose: Purpose, bytes: usize) -> Result<Allowance, Refusal> {
        let memory = self.process.budget.charge(purpose, bytes);
        let memory = memory.ok_or(Refusal::Memory)?;
        let connection = self.admission.admit_proxied().await;
        Ok(Allowance {
            memory,
            _connection: connection.ok_or(Refusal::ProxiedRequests)?,
        })
    }

    fn refuse(&self, reason: Refusal, record: Box<Record>) -> Routed {
        self.process.metrics.server.refuse(reason);
        let full = refusal(StatusCode::SERVICE_UNAVAILABLE, "too many transfers");
        Routed::local(full, record)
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
        let (is_call, is_repeatable) = (is_small(&body), head.method.is_safe());
        let (purpose, bytes) = match is_call {
            true => (Purpose::Call, CALL_BYTES),
            false => (Purpose::Lasting, TRANSFER_BYTES + ahead as usize),
        };
        let mut allowance = match self
            .admit(purpose, bytes + 2 * headers::weight(&head))
            .await
        {
            Ok(allowance) => allowance,
            Err(reason) => return self.refuse(reason, record),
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
                let growth = TRANSFER_BYTES - CALL_BYTES;
                if is_call
                    && !is_small(response.body())
                    && !allowance.memory.try_add(Purpose::Lasting, growth)
                {
                    if is_repeatable {
                        return self.refuse(Refusal::Memory, record);
                    }
                    // The upstream has acted, so its answer must get through.
                    allowance.memory.add(growth);
                }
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
