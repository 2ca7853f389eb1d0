//! One connection to an endpoint: how it is opened, and how a dead peer is noticed.

use std::{
    io::{self, IoSlice},
    ops::{Deref, DerefMut},
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use prometheus::IntGauge;
use socket2::TcpKeepalive;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::Instant,
};

use super::{buffers::ReadLimit, upload::Outgoing};
use crate::net::Stream;

/// A peer whose kernel acknowledges nothing for this long is gone. Shorter would turn a brief
/// partition into lost jobs.
const DEAD_AFTER: Duration = Duration::from_secs(30);
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(PROBE_INTERVAL)
    .with_interval(PROBE_INTERVAL)
    .with_retries((DEAD_AFTER.as_secs() / PROBE_INTERVAL.as_secs()) as u32 - 1);
/// A request of up to this size fits a peer's receive buffer, even if the peer does not read.
const SMALL_REQUEST: usize = 32 * 1024;
/// hyper's own limit of 100 would fail an answer that GitLab has already acted on.
const MOST_HEADER_FIELDS: usize = 1000;
/// One address may hide many servers, as a ClusterIP Service does, and only a new connection is
/// balanced among them. A server that has left must get no request by the time that it stops.
const LONGEST_LIFE: Duration = Duration::from_secs(10);

pub struct Sender {
    requests: SendRequest<Outgoing>,
    /// Spread out, so that connections opened together are not replaced together.
    retires: Instant,
}

impl Sender {
    /// Whether it is too old for another request. The one that it carries is never cut.
    pub fn has_retired(&self, now: Instant) -> bool {
        now >= self.retires
    }
}

impl Deref for Sender {
    type Target = SendRequest<Outgoing>;

    fn deref(&self) -> &Self::Target {
        &self.requests
    }
}

impl DerefMut for Sender {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.requests
    }
}

/// Counts a connection as open until it is dropped.
pub struct Counted(IntGauge);

impl Counted {
    pub fn new(open: &IntGauge) -> Self {
        open.inc();
        Self(open.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec();
    }
}

/// Starts HTTP on `stream`. The connection closes once it is free and its sender is dropped.
pub async fn start(stream: Stream, counted: Counted) -> io::Result<Sender> {
    if let Some(socket) = stream.tcp() {
        socket.set_tcp_keepalive(&KEEPALIVE)?;
        #[cfg(target_os = "linux")]
        {
            // Keep-alive probes only a connection that has nothing unacknowledged.
            socket.set_tcp_user_timeout(Some(DEAD_AFTER))?;
            socket.set_tcp_notsent_lowat(super::buffers::UNSENT_BYTES)?;
        }
    }
    let io = TokioIo::new(Connection {
        stream,
        reads: ReadLimit::default(),
        request_bytes: Some(0),
        _counted: counted,
    });
    let mut builder = Builder::new();
    let handshake = builder.max_headers(MOST_HEADER_FIELDS).handshake(io);
    let (requests, connection) = handshake.await.map_err(io::Error::other)?;
    // Its errors reach whoever holds the request or the response's body.
    tokio::spawn(connection.with_upgrades());
    let life = LONGEST_LIFE.mul_f32(0.5 + fastrand::f32() / 2.0);
    Ok(Sender {
        requests,
        retires: Instant::now() + life,
    })
}

struct Connection {
    stream: Stream,
    reads: ReadLimit,
    /// Written since the last read. `None` once the connection has carried an upload.
    request_bytes: Option<usize>,
    _counted: Counted,
}

impl Connection {
    /// Linux's user timeout also ends a connection whose peer is alive but reads nothing. An
    /// upload may meet that, and has the pool's `header_timeout` to bound it.
    fn count_written(&mut self, written: usize) -> io::Result<usize> {
        if let Some(bytes) = self.request_bytes {
            self.request_bytes = Some(bytes + written).filter(|sum| *sum <= SMALL_REQUEST);
            #[cfg(target_os = "linux")]
            if let (None, Some(socket)) = (self.request_bytes, self.stream.tcp()) {
                socket.set_tcp_user_timeout(None)?;
            }
        }
        Ok(written)
    }
}

impl AsyncRead for Connection {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let read = ready!(this.reads.poll_read(&mut this.stream, cx, buffer));
        this.request_bytes = this.request_bytes.and(Some(0));
        Poll::Ready(read)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, slices))?;
        Poll::Ready(self.count_written(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use http_body_util::BodyExt;
    use hyper::Request;
    use socket2::SockRef;
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        join,
        net::{TcpListener, TcpStream},
    };

    use super::*;
    use crate::net::Socket;

    #[tokio::test]
    async fn the_kernel_watches_the_peer_but_does_not_hurry_one_that_takes_an_upload() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap());
        let stream = stream.await.unwrap();
        let (mut peer, _) = listener.accept().await.unwrap();
        let socket = SockRef::from(&stream).try_clone().unwrap();
        let counted = Counted::new(&IntGauge::new("open", "Open.").unwrap());
        let mut sender = start(Stream::Plain(Socket::Tcp(stream)), counted)
            .await
            .unwrap();

        let patient = Some(DEAD_AFTER);
        for (size, user_timeout) in [(20_000, patient), (20_000, patient), (99_000, None)] {
            let body = [vec![b'x'; size], vec![0]].concat();
            sender.ready().await.unwrap();
            let response = sender.send_request(Request::new(Outgoing::Whole(body.into())));
            let answer = async {
                let mut request = Vec::new();
                while request.last() != Some(&0) {
                    peer.read_buf(&mut request).await.unwrap();
                }
                peer.write_all(b"HTTP/1.1 204 \r\n\r\n").await.unwrap();
            };
            join!(response, answer).0.unwrap().collect().await.unwrap();
            assert_eq!(socket.tcp_user_timeout().unwrap(), user_timeout);
            assert!(socket.keepalive().unwrap());
            assert_eq!(socket.tcp_keepalive_time().unwrap(), PROBE_INTERVAL);
        }
    }
}
