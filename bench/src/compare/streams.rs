//! Up to millions of polls over HTTP/2, written and read as bare frames.
//!
//! A client library spends more on an answer than the proxy does, and would be what is timed.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use hyper::{Request, header};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::select;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::Token;
use crate::measure;
use crate::wait::PATIENCE;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const FRAME_HEAD: usize = 9;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;
const ACK: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
/// `:status: 204`, from HPACK's static table.
const NO_CONTENT: u8 = 0x89;

/// So many polls are sent, and the next only when the proxy has read them.
const AT_ONCE: usize = 50;
const BETWEEN_PINGS: Duration = Duration::from_millis(2);

pub struct Streams {
    addr: SocketAddr,
    shared: Arc<Shared>,
    connections: JoinSet<Result<()>>,
}

#[derive(Default)]
struct Shared {
    /// Until then a poll that is answered did not park, and is sent again.
    are_answers_wanted: AtomicBool,
    repeats: AtomicUsize,
    answers: watch::Sender<Answers>,
}

#[derive(Default)]
struct Answers {
    count: usize,
    /// When the first and the last of them came.
    span: Option<(Instant, Instant)>,
}

impl Streams {
    pub fn new(addr: SocketAddr) -> Self {
        Self {
            addr,
            shared: Arc::default(),
            connections: JoinSet::new(),
        }
    }

    /// Sends a poll for each token and its `last_update` on one new connection.
    pub async fn send(&mut self, polls: Vec<(Token, String)>) -> Result<()> {
        self.shared.are_answers_wanted.store(false, Relaxed);
        let (sent, is_sent) = oneshot::channel();
        let connection = carry(self.addr, polls, self.shared.clone(), sent);
        self.connections.spawn(connection);
        let is_sent = timeout(PATIENCE, is_sent).await;
        match is_sent.context("the proxy does not read its polls")? {
            Ok(()) => Ok(()),
            Err(_) => Err(failure(&mut self.connections).await),
        }
    }

    /// Call it once every poll is parked. Returns how many had to be sent again.
    pub fn expect_answers(&self) -> usize {
        self.shared.are_answers_wanted.store(true, Relaxed);
        self.shared.repeats.swap(0, Relaxed)
    }

    /// Waits for `count` more polls to get 204, and returns when the first and the last did.
    pub async fn answered(&mut self, count: usize) -> Result<(Instant, Instant)> {
        let mut answers = self.shared.answers.subscribe();
        while answers.borrow_and_update().count < count {
            select! {
                changed = timeout(PATIENCE, answers.changed()) => {
                    let done = answers.borrow().count;
                    changed.with_context(|| format!("only {done} of {count} polls were answered"))??;
                }
                error = failure(&mut self.connections) => return Err(error),
            }
        }
        let answers = self.shared.answers.send_replace(Answers::default());
        let extra = answers.count - count;
        ensure!(
            extra == 0,
            "{extra} polls got 204 when they should have waited"
        );
        answers.span.context("there was no poll to wait for")
    }
}

async fn failure(connections: &mut JoinSet<Result<()>>) -> anyhow::Error {
    while let Some(ended) = connections.join_next().await {
        if let Err(error) = ended.unwrap_or_else(|panic| Err(panic.into())) {
            return error;
        }
    }
    std::future::pending().await
}

/// Ends when each of `polls` has had its answer.
async fn carry(
    addr: SocketAddr,
    polls: Vec<(Token, String)>,
    shared: Arc<Shared>,
    sent: oneshot::Sender<()>,
) -> Result<()> {
    let mut socket = TcpStream::connect(addr).await?;
    socket.set_nodelay(true)?;
    let (mut input, mut output) = (BytesMut::new(), opening());
    let mut unsent: VecDeque<_> = (0..polls.len()).collect();
    // The index of each stream's poll.
    let mut streams = Vec::new();
    let (mut may_send, mut sent, mut unanswered) = (false, Some(sent), polls.len());
    while unanswered > 0 {
        if may_send && !unsent.is_empty() {
            for index in unsent.drain(..AT_ONCE.min(unsent.len())) {
                let (token, value) = &polls[index];
                let poll = measure::poll(addr, token, Some(value))?;
                put_request(&mut output, 2 * streams.len() as u32 + 1, &poll);
                streams.push(index);
            }
            put_frame(&mut output, PING, 0, 0, &[0; 8]);
            may_send = false;
        } else if let Some(sent) = sent.take_if(|_| may_send) {
            let _ = sent.send(());
        }
        socket.write_all(&std::mem::take(&mut output)).await?;
        input.reserve(16 * 1024);
        let read = socket.read_buf(&mut input).await;
        ensure!(
            read.context("an HTTP/2 connection broke")? > 0,
            "an HTTP/2 connection was closed with {unanswered} polls unanswered"
        );

        let mut answered = 0;
        while let Some(frame) = Frame::take(&mut input) {
            match (frame.kind, frame.flags) {
                (SETTINGS | PING, 0) => {
                    let echo = if frame.kind == PING {
                        &frame.payload[..]
                    } else {
                        &[]
                    };
                    put_frame(&mut output, frame.kind, ACK, 0, echo);
                }
                (PING, _) => may_send = true,
                // The first is wide enough for every poll of the connection.
                (WINDOW_UPDATE, _) if streams.is_empty() => may_send = true,
                (HEADERS, _) if frame.payload.first() != Some(&NO_CONTENT) => {
                    bail!("a poll got another answer than 204")
                }
                (HEADERS, _) if shared.are_answers_wanted.load(Relaxed) => answered += 1,
                (HEADERS, _) => {
                    shared.repeats.fetch_add(1, Relaxed);
                    unsent.push_back(streams[frame.stream as usize / 2]);
                }
                _ => {}
            }
        }
        if answered > 0 {
            unanswered -= answered;
            let now = Instant::now();
            shared.answers.send_modify(|answers| {
                answers.count += answered;
                answers.span.get_or_insert((now, now)).1 = now;
            });
        }
    }
    Ok(())
}

/// Pings the proxy without pause. It has a thread, so that it never waits for the harness.
pub struct Pinger {
    is_done: Arc<AtomicBool>,
    thread: JoinHandle<Result<Duration>>,
}

impl Pinger {
    pub fn start(addr: SocketAddr) -> Self {
        let is_done = Arc::<AtomicBool>::default();
        let flag = is_done.clone();
        // The harness holds the other handle for as long as it wants the answer.
        let is_wanted = move || !flag.load(Relaxed) && Arc::strong_count(&flag) > 1;
        let thread = thread::spawn(move || {
            let mut longest = Duration::ZERO;
            // A connection that brings no request is not kept for long.
            while longest.is_zero() || is_wanted() {
                longest = longest.max(ping(addr)?);
            }
            Ok(longest)
        });
        Self { is_done, thread }
    }

    pub fn longest_wait(self) -> Result<Duration> {
        self.is_done.store(true, Relaxed);
        let ended = self.thread.join();
        ended.map_err(|_| anyhow!("the pinger panicked"))?
    }
}

/// The longest of fifty round trips on a new connection.
fn ping(addr: SocketAddr) -> Result<Duration> {
    let mut socket = std::net::TcpStream::connect(addr)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let (mut input, mut output, mut longest) = (BytesMut::new(), opening(), Duration::ZERO);
    for _ in 0..50 {
        put_frame(&mut output, PING, 0, 0, &[0; 8]);
        let sent = Instant::now();
        socket.write_all(&std::mem::take(&mut output))?;
        loop {
            match Frame::take(&mut input) {
                Some(frame) if frame.kind == PING => break,
                Some(_) => {}
                None => {
                    let mut bytes = [0; 256];
                    let read = socket.read(&mut bytes).context("a ping got no answer")?;
                    ensure!(read > 0, "the pinger's connection was closed");
                    input.put_slice(&bytes[..read]);
                }
            }
        }
        longest = longest.max(sent.elapsed());
        thread::sleep(BETWEEN_PINGS);
    }
    Ok(longest)
}

struct Frame {
    kind: u8,
    flags: u8,
    stream: u32,
    payload: BytesMut,
}

impl Frame {
    fn take(input: &mut BytesMut) -> Option<Self> {
        let mut head = input.get(..FRAME_HEAD)?;
        let length = head.get_uint(3) as usize;
        let (kind, flags, stream) = (head.get_u8(), head.get_u8(), head.get_u32());
        (input.len() >= FRAME_HEAD + length).then(|| {
            input.advance(FRAME_HEAD);
            Self {
                kind,
                flags,
                stream,
                payload: input.split_to(length),
            }
        })
    }
}

fn opening() -> Vec<u8> {
    let mut output = PREFACE.to_vec();
    put_frame(&mut output, SETTINGS, 0, 0, &[]);
    output
}

fn put_frame(output: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    output.put_uint(payload.len() as u64, 3);
    output.put_slice(&[kind, flags]);
    output.put_u32(stream);
    output.put_slice(payload);
}

/// Every field is a literal that is neither indexed nor coded (RFC 7541, section 6.2.2).
fn put_request(output: &mut Vec<u8>, stream: u32, request: &Request<Bytes>) {
    let (headers, length) = (request.headers(), request.body().len().to_string());
    let host = headers.get(header::HOST).map_or(&[][..], AsRef::as_ref);
    let start = [
        (":method", request.method().as_str().as_bytes()),
        (":scheme", b"http"),
        (":authority", host),
        (":path", request.uri().path().as_bytes()),
        ("content-length", length.as_bytes()),
    ];
    let others = headers.iter().filter(|(name, _)| *name != header::HOST);
    let others = others.map(|(name, value)| (name.as_str(), value.as_bytes()));
    let mut block = Vec::with_capacity(512);
    for (name, value) in start.into_iter().chain(others) {
        block.put_u8(0);
        put_text(&mut block, name.as_bytes());
        put_text(&mut block, value);
    }
    put_frame(output, HEADERS, END_HEADERS, stream, &block);
    put_frame(output, DATA, END_STREAM, stream, request.body());
}

/// RFC 7541, sections 5.1 and 5.2.
fn put_text(block: &mut Vec<u8>, text: &[u8]) {
    block.put_u8(text.len().min(127) as u8);
    if let Some(mut rest) = text.len().checked_sub(127) {
        while rest >= 128 {
            block.put_u8(rest as u8 | 128);
            rest /= 128;
        }
        block.put_u8(rest as u8);
    }
    block.put_slice(text);
}
