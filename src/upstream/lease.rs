//! The use of one upstream connection for one request.

use std::{
    pin::{Pin, pin},
    time::Duration,
};

use hyper::{
    Request, Response, StatusCode, Version,
    body::Incoming,
    header::{CONNECTION, HOST, UPGRADE},
    http::response,
};
use tokio::time::{Instant, timeout_at};

use super::{
    connection::Sender,
    download::Download,
    endpoint::Choice,
    error::Error,
    headers,
    health::Event,
    upload::{Outgoing, Progress},
};
use crate::config::Address;

/// A connection on which nothing is written yet. Dropping it costs only the connection.
pub struct Lease {
    pub(super) choice: Choice,
    pub(super) sender: Sender,
    pub(super) header_timeout: Duration,
}

pub enum Failure {
    /// The connection closed before any byte was written, so the request may go elsewhere.
    Unsent(Box<Request<Outgoing>>),
    /// The upstream may have acted on the request.
    Sent(Error),
}

impl Lease {
    pub fn endpoint(&self) -> &Address {
        &self.choice.endpoint.address
    }

    pub fn send(
        mut self,
        mut request: Request<Outgoing>,
    ) -> impl Future<Output = Result<Response<Download>, Failure>> {
        request
            .headers_mut()
            .entry(HOST)
            .or_insert_with(|| self.choice.endpoint.host());
        let may_switch = request.headers().contains_key(UPGRADE);
        let progress = request.body().progress();
        let sent = Instant::now();
        // An upload is rightly unanswered for as long as it takes to send.
        if progress.is_none() {
            self.choice.begin_wait(sent);
        }
        let answer = self.sender.try_send_request(request);
        async move {
            let error =
                match before_timeout(pin!(answer), sent, self.header_timeout, progress).await {
                    Some(Ok(response)) => {
                        return self.accept(response, may_switch).map_err(Failure::Sent);
                    }
                    Some(Err(mut failure)) => match failure.take_message() {
                        Some(request) => return Err(Failure::Unsent(Box::new(request))),
                        None => Error::of_exchange(failure.into_error()),
                    },
                    None => Error::Timeout,
                };
            if error.status().is_server_error() {
                self.choice.endpoint.record(Event::Broke);
            }
            Err(Failure::Sent(error))
        }
    }

    fn accept(
        mut self,
        response: Response<Incoming>,
        may_switch: bool,
    ) -> Result<Response<Download>, Error> {
        let (mut head, body) = response.into_parts();
        let keeps_alive = !headers::lists(&head.headers, CONNECTION, "close");
        let prepared = prepare(&mut head, may_switch);
        self.choice.end_wait(Event::Answered {
            is_error: prepared.is_err() || is_servers_fault(head.status),
            keeps_alive,
        });
        prepared?;
        let is_reusable = keeps_alive && head.status != StatusCode::SWITCHING_PROTOCOLS;
        let download = Download::new(body, is_reusable.then_some(self.sender), self.choice);
        Ok(Response::from_parts(head, download))
    }
}

/// Turns the upstream's head into the client's.
fn prepare(head: &mut response::Parts, may_switch: bool) -> Result<(), Error> {
    if let Some(mark) = headers::meant_for_workhorse(&head.headers) {
        return Err(Error::Misrouted(mark));
    }
    let is_switching = head.status == StatusCode::SWITCHING_PROTOCOLS;
    let is_websocket = headers::prepare_response(&mut head.headers, is_switching);
    if is_switching && !(may_switch && is_websocket) {
        return Err(Error::Unusable(
            "it switches to a protocol that was not asked for",
        ));
    }
    head.version = Version::HTTP_11;
    Ok(())
}

/// Not 429, which GitLab says of one token or user, nor 501, which it says of a method.
fn is_servers_fault(status: StatusCode) -> bool {
    status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED
}

/// The limit runs from the last byte of the request, so that a long upload is not cut.
async fn before_timeout<F: Future>(
    mut answer: Pin<&mut F>,
    mut since: Instant,
    limit: Duration,
    progress: Option<Progress>,
) -> Option<F::Output> {
    loop {
        if let Ok(answer) = timeout_at(since + limit, &mut answer).await {
            return Some(answer);
        }
        since = Some(progress.as_ref()?.last_moved()).filter(|moved| *moved > since)?;
    }
}
