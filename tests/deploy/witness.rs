//! Stands in for Puma or Workhorse, where a test asks only what reached it.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use http_body_util::BodyExt;
use hyper::{
    HeaderMap, Request, Response, body::Incoming, server::conn::http1, service::service_fn,
};
use hyper_util::rt::TokioIo;
use paddock_bench::net::{Body, full};
use parking_lot::Mutex;
use tokio::net::TcpListener;

/// A request with this header is never answered.
pub const HANG: &str = "x-hang";

/// An upstream that keeps the headers of each request and answers 204.
#[derive(Clone)]
pub struct Witness {
    pub addr: SocketAddr,
    pub seen: Arc<Mutex<Vec<HeaderMap>>>,
}

impl Witness {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let witness = Self {
            addr: listener.local_addr().unwrap(),
            seen: Arc::default(),
        };
        let server = witness.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let server = server.clone();
                let service = service_fn(move |request| server.clone().answer(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        witness
    }

    async fn answer(self, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        let (head, body) = request.into_parts();
        body.collect().await.unwrap();
        self.seen.lock().push(head.headers.clone());
        if head.headers.contains_key(HANG) {
            std::future::pending::<()>().await;
        }
        Ok(Response::builder().status(204).body(full("")).unwrap())
    }

    pub fn count(&self) -> usize {
        self.seen.lock().len()
    }
}
