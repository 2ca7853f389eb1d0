//! An HTTP/2 client, for holding more polls than a process has descriptors.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper::{Request, Response, header};
use hyper_util::rt::{TokioExecutor, TokioIo};

use crate::net::Target;

/// One connection, made by prior knowledge. Its clones share it.
#[derive(Clone)]
pub struct Http2 {
    addr: SocketAddr,
    sender: SendRequest<Full<Bytes>>,
}

impl Http2 {
    /// How many polls to keep open on one connection. Paddock allows more.
    pub const STREAMS: usize = 1_000;

    pub async fn connect(addr: SocketAddr) -> Result<Self> {
        let stream = TokioIo::new(Target::from(addr).connect().await?);
        let (sender, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
        tokio::spawn(connection);
        Ok(Self { addr, sender })
    }

    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Takes a request in HTTP/1 form, and moves its host to where HTTP/2 wants it.
    pub async fn send(mut self, mut request: Request<Bytes>) -> Result<Response<Incoming>> {
        *request.uri_mut() = format!("http://{}{}", self.addr, request.uri()).parse()?;
        request.headers_mut().remove(header::HOST);
        let response = self.sender.send_request(request.map(Full::new)).await;
        response.context("an HTTP/2 poll got no answer")
    }
}
