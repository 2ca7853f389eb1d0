//! Passing any request but a poll to the default pool, with both bodies streamed.

use hyper::{
    Request, StatusCode,
    body::{Body, Incoming},
    http::request,
    upgrade::Upgraded,
};

use super::{Handled, Reply, refusal};
use crate::{
    server::connection::Shared,
    telemetry::{Record, Refusal},
    upstream::{Error, Outgoing, Pool, headers},
};

/// The upstream's side of a WebSocket.
pub struct Tunnel {
    pub upstream: Upgraded,
    pub record: Record,
}

pub async fn forward(
    mut head: request::Parts,
    body: Incoming,
    mut record: Record,
    pool: &Pool,
    shared: &Shared,
) -> Handled {
    headers::frame(&mut head.headers, body.size_hint().exact());
    let body = Outgoing::stream(body, shared.timeouts.stall);
    let upload = body.progress();
    let error = match pool.forward(Request::from_parts(head, body)).await {
        Ok(mut response) if response.status() == StatusCode::SWITCHING_PROTOCOLS => {
            match hyper::upgrade::on(&mut response).await {
                Ok(upstream) => {
                    record.answered(response.status(), response.headers());
                    let tunnel = Box::new(Tunnel { upstream, record });
                    return Handled::Upgrade(response.map(|_| Reply::default()), tunnel);
                }
                Err(error) => pool.report(Error::Failed(error)),
            }
        }
        Ok(response) => return Handled::Reply(Reply::streamed(response, upload, record)),
        Err(error) => error,
    };
    if matches!(error, Error::UploadStalled) {
        shared.metrics.server.refuse(Refusal::StallTimeout);
    }
    record.read_bytes = upload.map_or(0, |upload| upload.bytes());
    Handled::local(refusal(error.status(), error.explanation()), record)
}
