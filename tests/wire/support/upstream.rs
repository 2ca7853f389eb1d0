//! An upstream whose every answer the test gives by hand.

use std::{net::SocketAddr, path::Path};

use paddock_bench::net::Io;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, UnixListener},
    sync::{Mutex, mpsc},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;

use super::{Message, Socket, soon};

/// Stops listening when it is dropped.
pub struct Upstream {
    pub url: String,
    calls: Mutex<mpsc::UnboundedReceiver<Call>>,
    _accepting: JoinSet<()>,
}

/// A request that awaits its answer. Dropping it closes the connection.
pub struct Call {
    pub request: Message,
    pub socket: Socket,
    /// Tells the upstream's connections apart.
    pub connection: usize,
    calls: mpsc::UnboundedSender<Call>,
}

impl Upstream {
    pub async fn start() -> Self {
        Self::at(([127, 0, 0, 1], 0).into()).await
    }

    pub async fn at(addr: SocketAddr) -> Self {
        let listener = TcpListener::bind(addr).await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        Self::new(url, |accepted| async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                accepted.serve(stream);
            }
        })
    }

    pub fn unix(path: &Path) -> Self {
        let listener = UnixListener::bind(path).unwrap();
        Self::new(format!("unix:{}", path.display()), |accepted| async move {
            while let Ok((stream, _)) = listener.accept().await {
                accepted.serve(stream);
            }
        })
    }

    pub async fn tls(acceptor: TlsAcceptor) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("https://{}", listener.local_addr().unwrap());
        Self::new(url, |accepted| async move {
            while let Ok((stream, _)) = listener.accept().await {
                if let Ok(stream) = acceptor.accept(stream).await {
                    accepted.serve(stream);
                }
            }
        })
    }

    fn new<F>(url: String, accept: impl FnOnce(Accepted) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (calls, received) = mpsc::unbounded_channel();
        let mut accepting = JoinSet::new();
        accepting.spawn(accept(Accepted {
            calls,
            count: 0.into(),
        }));
        Self {
            url,
            calls: received.into(),
            _accepting: accepting,
        }
    }

    /// The next request, read whole.
    pub async fn next(&self) -> Call {
        let mut call = self.next_head().await;
        call.socket.read_body(&mut call.request).await;
        call
    }

    /// The next request, with its body still unread.
    pub async fn next_head(&self) -> Call {
        let next = async { self.calls.lock().await.recv().await.unwrap() };
        soon("a request upstream", next).await
    }

    /// Checks that no request has come that the test did not take.
    #[track_caller]
    pub fn assert_untouched(&self) {
        let call = self.calls.try_lock().unwrap().try_recv().ok();
        let request = call.map(|call| call.request);
        assert!(request.is_none(), "the upstream got {request:?}");
    }
}

struct Accepted {
    calls: mpsc::UnboundedSender<Call>,
    count: parking_lot::Mutex<usize>,
}

impl Accepted {
    fn serve(&self, stream: impl Io + 'static) {
        let mut count = self.count.lock();
        *count += 1;
        let call = Call {
            request: Message::default(),
            socket: Socket::new(stream),
            connection: *count,
            calls: self.calls.clone(),
        };
        call.await_next();
    }
}

impl Call {
    /// Answers, and keeps the connection open. Each of `headers` is a whole line.
    pub async fn answer(self, status: u16, headers: &[&str], body: &str) -> Message {
        let mut text = format!("HTTP/1.1 {status} Scripted\r\n");
        for header in headers {
            text.extend([header, "\r\n"]);
        }
        if status != 204 {
            text += &format!("Content-Length: {}\r\n", body.len());
        }
        self.answer_with(format!("{text}\r\n{body}")).await
    }

    pub async fn answer_with(mut self, bytes: impl AsRef<[u8]>) -> Message {
        self.socket.send(bytes).await;
        let request = std::mem::take(&mut self.request);
        self.await_next();
        request
    }

    pub async fn ok(self) -> Message {
        self.answer(200, &[], "ok").await
    }

    /// What GitLab says when it has nothing.
    pub async fn no_job(self) -> Message {
        self.answer(204, &["X-GitLab-Last-Update: from-gitlab"], "")
            .await
    }

    pub async fn job(self, id: u64) -> Message {
        let job = format!(r#"{{"id":{id},"token":"job-token"}}"#);
        self.answer(201, &["Content-Type: application/json"], &job)
            .await
    }

    /// A job whose description has `size` bytes.
    pub async fn large_job(self, id: u64, size: usize) -> Message {
        let job = format!(r#"{{"id":{id},"token":"job-token"}}"#);
        let job = job.clone() + &" ".repeat(size - job.len());
        self.answer(201, &["Content-Type: application/json"], &job)
            .await
    }

    /// Sends body bytes until Paddock closes the connection.
    pub async fn flood_until_closed(mut self) {
        let flood = async { while self.socket.io().write_all(&[b'x'; 65536]).await.is_ok() {} };
        soon("the connection to be closed", flood).await;
    }

    fn await_next(mut self) {
        tokio::spawn(async move {
            self.request = self.socket.next_head().await?;
            self.calls.clone().send(self).ok()
        });
    }
}
