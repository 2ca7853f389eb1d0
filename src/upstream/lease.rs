//! The use of one upstream connection for one request.

use std::{
    pin::{Pin, pin},
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use hyper::{
    Request, Response, StatusCode, Version,
    body::{Body, Frame, Incoming, SizeHint},
    header::{CONNECTION, HOST, UPGRADE},
};
use tokio::time::{Instant, timeout_at};

use super::{
    Error, Outgoing, Progress,
    endpoint::{Endpoint, Sender},
    headers,
    health::Sign,
};

/// Counts one request in an endpoint's load, until it is dropped.
pub(super) struct Load(pub Arc<Endpoint>);

impl Load {
    pub fn new(endpoint: Arc<Endpoint>) -> Self {
        endpoint.load.fetch_add(1, Relaxed);
        Self(endpoint)
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.0.load.fetch_sub(1, Relaxed);
    }
}

/// A connection on which nothing is written yet. Dropping it costs only the connection.
pub struct Lease {
    pub(super) load: Load,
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
    pub fn send(
        mut self,
        mut request: Request<Outgoing>,
    ) -> impl Future<Output = Result<Response<Download>, Failure>> {
        request
            .headers_mut()
            .entry(HOST)
            .or_insert_with(|| self.load.0.host());
        let may_switch = request.headers().contains_key(UPGRADE);
        let progress = request.body().progress();
        let answer = self.sender.try_send_request(request);
        async move {
            let error = match before_timeout(pin!(answer), self.header_timeout, progress).await {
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
                self.load.0.note(Sign::Failed);
            }
            Err(Failure::Sent(error))
        }
    }

    fn accept(
        self,
        response: Response<Incoming>,
        may_switch: bool,
    ) -> Result<Response<Download>, Error> {
        let (mut head, body) = response.into_parts();
        if let Some(mark) = headers::meant_for_workhorse(&head.headers) {
            return Err(Error::Misrouted(mark));
        }
        let keeps_alive = !headers::lists(&head.headers, CONNECTION, "close");
        let is_switching = head.status == StatusCode::SWITCHING_PROTOCOLS;
        let is_websocket = headers::prepare_response(&mut head.headers, is_switching);
        if is_switching && !(may_switch && is_websocket) {
            return Err(Error::Unusable(
                "it switches to a protocol that was not asked for",
            ));
        }
        head.version = Version::HTTP_11;
        self.load.0.note(Sign::Answered { keeps_alive });
        let sender = (keeps_alive && !is_switching).then_some(self.sender);
        Ok(Response::from_parts(
            head,
            Download {
                body,
                sender,
                has_ended: false,
                load: self.load,
            },
        ))
    }
}

/// The limit runs from the last byte of the request, so that a long upload is not cut.
async fn before_timeout<F: Future>(
    mut answer: Pin<&mut F>,
    limit: Duration,
    progress: Option<Progress>,
) -> Option<F::Output> {
    let mut since = Instant::now();
    loop {
        if let Ok(answer) = timeout_at(since + limit, &mut answer).await {
            return Some(answer);
        }
        since = Some(progress.as_ref()?.last_moved()).filter(|moved| *moved > since)?;
    }
}

/// The body of an upstream's response. Once it is read, its connection returns to the pool.
pub struct Download {
    body: Incoming,
    sender: Option<Sender>,
    has_ended: bool,
    load: Load,
}

impl Body for Download {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        match &frame {
            Some(Ok(frame)) => self.has_ended = frame.is_trailers(),
            Some(Err(_)) => self.sender = None,
            None => self.has_ended = true,
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        if (self.has_ended || self.body.is_end_stream())
            && let Some(sender) = self.sender.take()
        {
            self.load.0.put_idle(sender);
        }
    }
}
