//! Thousands of open polls, each of which notes when and how it ends.
//!
//! A [`Fleet`](crate::fleet::Fleet) decides for itself when to poll, and spends about as much on
//! an answer as the proxy does. A crowd polls when told to, and reads HTTP/1 off the bare socket,
//! so that a drain is timed at the proxy's speed rather than the client's.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use hyper::{Request, StatusCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep_until, timeout};
use tokio_rustls::TlsConnector;

use super::certificate::Certificate;
use crate::net::Io;
use crate::wait::PATIENCE;

/// 15,000 runners that all come back within one check interval of 3 s.
const ARRIVAL_GAP: Duration = Duration::from_micros(200);
/// Arrivals slow down rather than pile up in front of a proxy that cannot keep pace.
const CONNECTING_AT_ONCE: usize = 64;

type Stream = Box<dyn Io>;

pub struct Crowd {
    dialer: Dialer,
    /// Connections whose poll was answered. The next polls reuse them.
    idle: Vec<Stream>,
    open: JoinSet<Result<Answer>>,
}

struct Answer {
    status: StatusCode,
    at: Instant,
    stream: Stream,
}

impl Crowd {
    pub fn new(addr: SocketAddr, tls: Option<TlsConnector>) -> Self {
        Self {
            dialer: Dialer { addr, tls },
            idle: Vec::new(),
            open: JoinSet::new(),
        }
    }

    /// Sends each request on an HTTP/1.1 connection of its own, at a steady pace.
    pub async fn send(&mut self, requests: &[Request<Bytes>]) -> Result<()> {
        let connecting = Arc::new(Semaphore::new(CONNECTING_AT_ONCE));
        let mut due = Instant::now();
        for request in requests {
            if Instant::now() < due {
                sleep_until(due.into()).await;
            }
            due += ARRIVAL_GAP;
            let turn = connecting.clone().acquire_owned().await?;
            let (dialer, idle, request) = (self.dialer.clone(), self.idle.pop(), encode(request)?);
            self.open.spawn(async move {
                let mut stream = match idle {
                    Some(stream) => stream,
                    None => dialer.dial().await?,
                };
                write(&mut stream, &request).await?;
                drop((turn, request));
                Ok(Answer {
                    status: read_response(&mut stream).await?,
                    at: Instant::now(),
                    stream,
                })
            });
        }
        let _all_written = connecting.acquire_many(CONNECTING_AT_ONCE as u32).await?;
        Ok(())
    }

    /// How many polls are open. Fails if one has ended that nobody asked about.
    pub fn still_open(&mut self) -> Result<usize> {
        match self.open.try_join_next() {
            Some(answer) => bail!("a poll got {} when it should have waited", answer??.status),
            None => Ok(self.open.len()),
        }
    }

    /// Waits for `count` polls to get one of `statuses`, and returns when the last of them did.
    pub async fn answered(&mut self, count: usize, statuses: &[StatusCode]) -> Result<Instant> {
        let mut last = None;
        for done in 0..count {
            let answer = timeout(PATIENCE, self.open.join_next())
                .await
                .ok()
                .flatten();
            let answer = answer
                .with_context(|| format!("only {done} of {count} polls were answered"))???;
            ensure!(
                statuses.contains(&answer.status),
                "a poll got {}, not one of {statuses:?}",
                answer.status
            );
            last = last.max(Some(answer.at));
            self.idle.push(answer.stream);
        }
        last.context("there was no poll to wait for")
    }
}

#[derive(Clone)]
struct Dialer {
    addr: SocketAddr,
    tls: Option<TlsConnector>,
}

impl Dialer {
    async fn dial(&self) -> Result<Stream> {
        let stream = TcpStream::connect(self.addr).await?;
        stream.set_nodelay(true)?;
        // Closed politely, one round's connections would hold half the machine's ports for a minute.
        stream.set_zero_linger()?;
        Ok(match &self.tls {
            Some(tls) => Box::new(tls.connect(Certificate::NAME.try_into()?, stream).await?),
            None => Box::new(stream),
        })
    }
}

pub fn encode(request: &Request<Bytes>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    write!(bytes, "{} {} HTTP/1.1\r\n", request.method(), request.uri())?;
    for (name, value) in request.headers() {
        bytes.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
    }
    write!(bytes, "content-length: {}\r\n\r\n", request.body().len())?;
    bytes.extend_from_slice(request.body());
    Ok(bytes)
}

async fn write(stream: &mut Stream, request: &[u8]) -> Result<()> {
    stream.write_all(request).await?;
    Ok(stream.flush().await?)
}

/// Reads one whole response, which must have a length or no body.
pub async fn read_response(stream: &mut impl Io) -> Result<StatusCode> {
    let mut bytes = Vec::with_capacity(512);
    loop {
        let read = stream.read_buf(&mut bytes).await;
        ensure!(
            read.context("a poll's connection broke")? > 0,
            "a poll's connection was closed without an answer"
        );
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut response = httparse::Response::new(&mut headers);
        let httparse::Status::Complete(head) = response.parse(&bytes)? else {
            continue;
        };
        let length = (response.headers.iter())
            .find(|header| header.name.eq_ignore_ascii_case("content-length"))
            .and_then(|header| str::from_utf8(header.value).ok()?.parse().ok());
        if bytes.len() >= head + length.unwrap_or(0) {
            return Ok(StatusCode::from_u16(response.code.unwrap_or_default())?);
        }
    }
}
