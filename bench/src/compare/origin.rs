//! An upstream that does as little as it can, so that the proxy is what runs out of CPU.
//!
//! `GET /api/v4/zeros/N` sends N bytes. Any other request is read to its end and gets a short JSON
//! answer.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::net::{Body, full};

const DOWNLOADS: &str = "/api/v4/zeros/";
const SMALL_ANSWER: &str = r#"{"id":1,"status":"running","stage":"test","name":"simulated"}"#;
static ZEROS: [u8; 1 << 18] = [0; 1 << 18];

pub struct Origin {
    pub addr: SocketAddr,
    received: Arc<AtomicU64>,
    _server: JoinSet<()>,
}

impl Origin {
    pub const PATH: &str = "/api/v4/job";

    pub async fn start() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let addr = listener.local_addr()?;
        let received = Arc::<AtomicU64>::default();
        let mut server = JoinSet::new();
        server.spawn(accept(listener, received.clone()));
        Ok(Self {
            addr,
            received,
            _server: server,
        })
    }

    pub fn download_path(bytes: u64) -> String {
        format!("{DOWNLOADS}{bytes}")
    }

    /// Bytes of request bodies so far.
    pub fn received(&self) -> u64 {
        self.received.load(Ordering::Relaxed)
    }
}

async fn accept(listener: TcpListener, received: Arc<AtomicU64>) {
    while let Ok((stream, _)) = listener.accept().await {
        let _ = stream.set_nodelay(true);
        let received = received.clone();
        let service = service_fn(move |request| answer(request, received.clone()));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
    }
}

async fn answer(request: Request<Incoming>, received: Arc<AtomicU64>) -> Result<Response<Body>> {
    if let Some(bytes) = request.uri().path().strip_prefix(DOWNLOADS) {
        let head = Response::builder().header(header::CONTENT_LENGTH, bytes);
        return Ok(head.body(zeros(bytes.parse()?))?);
    }
    discard(request.into_body(), &received).await?;
    let head = Response::builder().header(header::CONTENT_TYPE, "application/json");
    Ok(head.body(full(SMALL_ANSWER))?)
}

/// A body of any size that takes no memory.
fn zeros(bytes: u64) -> Body {
    let frames = (0..bytes).step_by(ZEROS.len()).map(move |sent| {
        let size = (bytes - sent).min(ZEROS.len() as u64) as usize;
        Ok::<_, Infallible>(Frame::data(Bytes::from_static(&ZEROS[..size])))
    });
    StreamBody::new(stream::iter(frames)).boxed_unsync()
}

/// Counts as it goes, because wrk hangs up in the middle of its last uploads.
async fn discard(mut body: Incoming, count: &AtomicU64) -> Result<()> {
    while let Some(frame) = body.frame().await {
        let size = frame?.data_ref().map_or(0, Bytes::len);
        count.fetch_add(size as u64, Ordering::Relaxed);
    }
    Ok(())
}
