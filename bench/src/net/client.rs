//! An HTTP/1.1 client with one kept-alive connection, which hides no failure.

use std::convert::Infallible;
use std::fmt;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited, combinators::UnsyncBoxBody};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::http::request;
use hyper::{Method, Request, Response, header};
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::Target;
use crate::wait::PATIENCE;

const LARGEST_RESPONSE: usize = 64 << 20;

pub type Body = UnsyncBoxBody<Bytes, Infallible>;

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).boxed_unsync()
}

/// How a request ended without a complete response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    /// No connection could be made.
    Connect,
    /// The connection was closed or reset after the request was written.
    Closed,
    Timeout,
    /// A redirect led off the target, or was the tenth in a row.
    Redirect,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Connect => "could not connect",
            Self::Closed => "connection closed",
            Self::Timeout => "timed out",
            Self::Redirect => "redirect not followed",
        })
    }
}

impl std::error::Error for Failure {}

#[derive(Debug)]
pub struct Client {
    target: Target,
    timeout: Duration,
    idle: Option<SendRequest<Body>>,
    connection: Option<JoinHandle<hyper::Result<()>>>,
}

impl Client {
    /// `timeout` bounds each exchange, from connecting to the last byte of the response.
    pub fn new(target: Target, timeout: Duration) -> Self {
        Self {
            target,
            timeout,
            idle: None,
            connection: None,
        }
    }

    pub fn target(&self) -> &Target {
        &self.target
    }

    /// Returns once the connection is closed, whatever was under way on it.
    pub async fn hang_up(&mut self) {
        self.idle = None;
        if let Some(connection) = self.connection.take() {
            connection.abort();
            let _ = connection.await;
        }
    }

    /// Starts a request for `path` under the target's root.
    pub fn request(&self, method: Method, path: &str) -> request::Builder {
        Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.target.root()))
            .header(header::HOST, self.target.authority())
    }

    pub async fn send(&mut self, mut request: Request<Body>) -> Result<Response<Bytes>, Failure> {
        let trail = self.target.trail.clone();
        let open = trail.as_ref().map(|trail| trail.begin(&mut request));
        let result = timeout(self.timeout, self.exchange(request)).await;
        let result = result.unwrap_or(Err(Failure::Timeout));
        if let Some(open) = open {
            open.end(&result);
        }
        result
    }

    /// Sends a request with no body, and says in any error what was asked of whom.
    pub async fn call(&mut self, method: Method, path: &str) -> anyhow::Result<Response<Bytes>> {
        let request = self.request(method.clone(), path).body(full(""))?;
        let response = self.send(request).await;
        response.with_context(|| format!("{method} {}{path}", self.target))
    }

    async fn exchange(&mut self, mut request: Request<Body>) -> Result<Response<Bytes>, Failure> {
        if let Some(mut sender) = self.idle.take()
            && sender.ready().await.is_ok()
        {
            match sender.try_send_request(request).await {
                Ok(response) => return self.finish(sender, response).await,
                // Like Go's client, move to a new connection only if no byte was written.
                Err(mut error) => request = error.take_message().ok_or(Failure::Closed)?,
            }
        }
        let stream = self.target.connect().await.map_err(|_| Failure::Connect)?;
        let (mut sender, connection) = http1::handshake(TokioIo::new(stream))
            .await
            .map_err(|_| Failure::Connect)?;
        self.connection = Some(tokio::spawn(connection));
        let response = sender
            .send_request(request)
            .await
            .map_err(|_| Failure::Closed)?;
        self.finish(sender, response).await
    }

    async fn finish(
        &mut self,
        sender: SendRequest<Body>,
        response: Response<hyper::body::Incoming>,
    ) -> Result<Response<Bytes>, Failure> {
        let (head, body) = response.into_parts();
        let body = Limited::new(body, LARGEST_RESPONSE)
            .collect()
            .await
            .map_err(|_| Failure::Closed)?;
        self.idle = Some(sender);
        Ok(Response::from_parts(head, body.to_bytes()))
    }
}

/// One GET on a connection of its own.
pub async fn get(target: impl Into<Target>, path: &str) -> anyhow::Result<Response<Bytes>> {
    Client::new(target.into(), PATIENCE)
        .call(Method::GET, path)
        .await
}
