//! Passing any request but a poll to the default pool, with both bodies streamed.

use std::{sync::Arc, time::Duration};

use hyper::{
    Request, StatusCode,
    body::{Body, SizeHint},
    http::request,
};

use super::{
    request_body::RequestBody,
    response::{Allowance, ResponseBody, Transfer, refusal},
    routed::{Routed, Tunnel},
};
use crate::{
    memory::Ceiling,
    process::Process,
    server::capacity::Capacity,
    telemetry::{Record, Refusal},
    upstream::{Error, Pool, TRANSFER_BYTES, headers},
};

/// How much of its body an HTTP/2 request may send ahead. Less would slow uploads from afar.
pub const STREAM_WINDOW: u32 = 512 * 1024;
/// What a request holds for as long as both its bodies are at most `SMALL_BODY`.
const CALL_BYTES: usize = 80 * 1024;
const SMALL_BODY: u64 = 16 * 1024;

fn is_small(size: SizeHint) -> bool {
    size.upper().is_some_and(|length| length <= SMALL_BODY)
}

pub struct Proxy {
    capacity: Arc<Capacity>,
    stall: Duration,
    process: Process,
    /// Cloned by each small request that is past the ceiling for parking.
    exceptions: Arc<()>,
}

impl Proxy {
    pub fn new(capacity: Arc<Capacity>, stall: Duration, process: &Process) -> Self {
        Self {
            capacity,
            stall,
            process: process.clone(),
            exceptions: Arc::default(),
        }
    }

    /// A full pod still passes on the updates of running jobs, but only so many at once that
    /// they cannot keep a poll out when the upstream hangs.
    async fn allow(&self, bytes: usize, is_call: bool) -> Result<Allowance, Refusal> {
        let (budget, mut exception) = (&self.process.budget, None);
        let mut memory = budget.charge(Ceiling::Parking, bytes);
        let exceptions = Arc::strong_count(&self.exceptions);
        if memory.is_none() && is_call && exceptions * bytes <= budget.limit() / 32 {
            exception = Some(self.exceptions.clone());
            memory = budget.charge(Ceiling::Serving, bytes);
        }
        Ok(Allowance {
            memory: memory.ok_or(Refusal::Memory)?,
            _connection: (self.capacity.proxy().await).ok_or(Refusal::ProxiedRequests)?,
            _exception: exception,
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
        body: RequestBody,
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
        let (is_call, is_repeatable) = (is_small(body.size_hint()), head.method.is_safe());
        let bytes = match is_call {
            true => CALL_BYTES,
            false => TRANSFER_BYTES + ahead as usize,
        };
        let bytes = bytes + 2 * headers::weight(&head);
        headers::frame(&mut head.headers, body.size_hint().exact());
        let body = body.into_upload(*stall);
        let mut allowance = match self.allow(bytes, is_call).await {
            Ok(allowance) => allowance,
            Err(reason) => return self.refuse(reason, record),
        };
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
                    && !is_small(response.body().size_hint())
                    && !allowance.memory.try_add(Ceiling::Parking, growth)
                {
                    if is_repeatable {
                        return self.refuse(Refusal::Memory, record);
                    }
                    // The upstream has acted, so its answer must get through.
                    allowance.memory.add(growth);
                }
                let transfer = |download| {
                    Box::new(Transfer {
                        download,
                        upload,
                        _allowance: allowance,
                    })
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
