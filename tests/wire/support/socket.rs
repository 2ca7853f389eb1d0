//! One end of a connection, which sends exactly the bytes that it is given.

use std::{net::SocketAddr, time::Duration};

use paddock_bench::net::Io;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    time::timeout,
};

use super::{Message, message::Field, soon};

pub struct Socket(BufReader<Box<dyn Io>>);

impl Socket {
    pub fn new(io: impl Io + 'static) -> Self {
        Self(BufReader::new(Box::new(io)))
    }

    pub async fn connect(addr: SocketAddr) -> Self {
        let stream = TcpStream::connect(addr).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self::new(stream)
    }

    pub fn io(&mut self) -> &mut impl Io {
        &mut self.0
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        let sent = soon("a write", self.0.write_all(bytes.as_ref())).await;
        sent.unwrap();
        self.0.flush().await.unwrap();
    }

    /// The peer's kernel knows of it on return. A drop alone does not close a socket while another
    /// test is starting a process, which holds a copy of every descriptor until its `exec`.
    pub async fn hang_up(mut self) {
        self.0.shutdown().await.unwrap();
    }

    pub async fn ask(&mut self, request: impl AsRef<[u8]>) -> Message {
        self.send(request).await;
        self.read().await
    }

    pub async fn read(&mut self) -> Message {
        let mut message = self.read_head().await;
        self.read_body(&mut message).await;
        message
    }

    pub async fn read_head(&mut self) -> Message {
        let head = soon("a message", self.next_head()).await;
        head.expect("the connection ended before a message")
    }

    /// Waits for as long as it takes. `None` if the connection ends first.
    pub async fn next_head(&mut self) -> Option<Message> {
        Some(Message {
            line: self.line().await?,
            headers: self.fields().await?,
            ..Message::default()
        })
    }

    pub async fn read_body(&mut self, message: &mut Message) {
        let body = soon("a body", self.body(message)).await;
        body.expect("the connection ended inside a body");
    }

    pub async fn read_exactly(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        soon("bytes", self.0.read_exact(&mut bytes)).await.unwrap();
        bytes
    }

    /// Waits for the other end to close or reset, and returns what it sent until then.
    pub async fn rest(&mut self) -> String {
        let mut rest = Vec::new();
        let _ = soon("the connection to end", self.0.read_to_end(&mut rest)).await;
        String::from_utf8_lossy(&rest).into_owned()
    }

    pub async fn assert_closed(&mut self) {
        assert_eq!(self.rest().await, "");
    }

    /// Checks that the other end neither speaks nor closes for this long.
    pub async fn assert_quiet(&mut self, duration: Duration) {
        let heard = timeout(duration, self.0.fill_buf()).await;
        let heard = heard.map(|read| read.map(String::from_utf8_lossy));
        assert!(heard.is_err(), "expected silence, got {heard:?}");
    }

    async fn body(&mut self, message: &mut Message) -> Option<()> {
        if message.header("transfer-encoding") != Some("chunked") {
            let length = message.header("content-length").unwrap_or("0");
            message.body = self.read_exactly(length.parse().unwrap()).await;
            return Some(());
        }
        while let size @ 1.. = usize::from_str_radix(&self.line().await?, 16).unwrap() {
            message.body.extend(self.read_exactly(size).await);
            self.line().await?;
        }
        message.trailers = self.fields().await?;
        Some(())
    }

    async fn fields(&mut self) -> Option<Vec<Field>> {
        let mut fields = Vec::new();
        while let Some((name, value)) = self.line().await?.split_once(':') {
            fields.push(Field {
                name: name.to_owned(),
                value: value.trim().to_owned(),
            });
        }
        Some(fields)
    }

    async fn line(&mut self) -> Option<String> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line).await.ok()?;
        Some(String::from_utf8_lossy(line.strip_suffix(b"\r\n")?).into_owned())
    }
}
