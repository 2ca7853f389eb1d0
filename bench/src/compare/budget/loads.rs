//! Loads that would each take more memory than the pod has, and one that must fit.

use std::collections::HashSet;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::{Request, StatusCode};
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::compare::crowd::{encode, read_response};
use crate::compare::slow_transfers::{self, Begun, Kind};
use crate::gitlab::{JobId, JobState, Tag};
use crate::measure::{self, Http2};
use crate::process::Pod;
use crate::rig::Backend;
use crate::{Token, wait};

const PADDING: usize = 60 * 1024;
const LARGEST_BODY: usize = 32 * 1024;
const JOB_BYTES: usize = 4 << 20;
/// Slow enough for polls to pile up at the gate.
const SEARCH: Duration = Duration::from_secs(1);
const ORDINARY_AT_ONCE: usize = 2_000;
const ARRIVAL_LIMIT: Duration = Duration::from_mins(5);

#[derive(Clone, Copy)]
pub enum Load {
    Transfers(Kind),
    /// Outsized polls behind a slow GitLab.
    AtGate(Protocol),
    Parked(Protocol),
    UnreadJobs,
    EndlessHeads(Protocol),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Http1,
    Http2,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Http1 => "HTTP/1.1",
            Self::Http2 => "HTTP/2",
        })
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Transfers(Kind::Download) => write!(f, "slow downloads"),
            Self::Transfers(Kind::Http2Download) => write!(f, "slow downloads, HTTP/2"),
            Self::Transfers(Kind::Upload) => write!(f, "uploads to a slow upstream"),
            Self::AtGate(protocol) => write!(f, "polls of 92 KiB at the gate, {protocol}"),
            Self::Parked(protocol) => write!(f, "parked polls, {protocol}"),
            Self::UnreadJobs => write!(f, "unread jobs of 4 MiB"),
            Self::EndlessHeads(protocol) => write!(f, "heads of 60 KiB with no end, {protocol}"),
        }
    }
}

pub struct Target<'a> {
    pub pod: &'a Pod,
    pub backend: &'a Backend,
    /// Where the pod sends all but polls.
    pub origin: TcpListener,
}

/// A load that lasts until it is finished or dropped.
pub enum Applied {
    Transfers {
        _ends: JoinSet<Result<()>>,
    },
    Heads {
        _clients: Vec<TcpStream>,
    },
    Polls {
        tokens: Vec<Token>,
        open: Answers,
    },
    Jobs {
        ids: Vec<JobId>,
        runners: Vec<TcpStream>,
    },
}

type Answers = JoinSet<Result<StatusCode>>;

impl Load {
    pub const ALL: [Self; 10] = [
        Self::Transfers(Kind::Download),
        Self::Transfers(Kind::Http2Download),
        Self::Transfers(Kind::Upload),
        Self::AtGate(Protocol::Http1),
        Self::AtGate(Protocol::Http2),
        Self::UnreadJobs,
        Self::Parked(Protocol::Http1),
        Self::Parked(Protocol::Http2),
        Self::EndlessHeads(Protocol::Http1),
        Self::EndlessHeads(Protocol::Http2),
    ];

    pub fn count(self) -> usize {
        match self {
            Self::Transfers(_) => 1_000,
            Self::AtGate(_) | Self::EndlessHeads(_) => 10_000,
            Self::Parked(Protocol::Http1) => 15_000,
            Self::Parked(Protocol::Http2) => 150_000,
            Self::UnreadJobs => 200,
        }
    }

    pub fn descriptors(self, count: usize) -> usize {
        match self {
            Self::Transfers(_) => 2 * count,
            Self::AtGate(Protocol::Http2) | Self::Parked(Protocol::Http2) => count / Http2::STREAMS,
            _ => count,
        }
    }

    /// Has one client for each token.
    pub async fn apply(self, target: Target<'_>, tokens: Vec<Token>) -> Result<Applied> {
        let (addr, count) = (target.pod.addr(), tokens.len());
        match self {
            Self::Transfers(kind) => Ok(transfers(kind, addr, target.origin, count)),
            Self::AtGate(protocol) | Self::Parked(protocol) => {
                self.polls(protocol, target, tokens).await
            }
            Self::UnreadJobs => unread_jobs(target, &tokens).await,
            Self::EndlessHeads(protocol) => endless_heads(protocol, addr, count).await,
        }
    }

    /// Returns when each waits or has its answer. Outsized polls come all at once.
    async fn polls(
        self,
        protocol: Protocol,
        Target { pod, backend, .. }: Target<'_>,
        tokens: Vec<Token>,
    ) -> Result<Applied> {
        let taken_up = async || {
            let metrics = pod.metrics().await?;
            let proxying = [("state", "proxying")];
            let open = metrics.sum("gitlab_workhorse_builds_register_handler_open", &proxying);
            anyhow::Ok(metrics.parked() as usize + open as usize)
        };
        let bystanders = taken_up().await?;
        let values = match self {
            Self::AtGate(_) => {
                backend.gitlab.set_query_latency(SEARCH);
                Vec::new()
            }
            _ => backend.last_updates(&tokens).await,
        };
        let padding = HeaderValue::try_from("a".repeat(PADDING))?;
        let padding = (!matches!(self, Self::Parked(_))).then_some(padding);

        // Each task holds a reference until it ends.
        let (mut open, unanswered) = (Answers::new(), Arc::new(()));
        let have_arrived = async || {
            sleep(Duration::from_millis(100)).await;
            let held = taken_up().await.unwrap_or_default();
            held >= bystanders + Arc::strong_count(&unanswered) - 1
        };
        let arrival = || wait::within(ARRIVAL_LIMIT, "the polls to arrive", &have_arrived);
        let mut connection = None;
        for (index, token) in tokens.iter().enumerate() {
            let poll = measure::poll(pod.addr(), token, values.get(index).map(String::as_str))?;
            if padding.is_none() && index % ORDINARY_AT_ONCE == 0 {
                arrival().await?;
            }
            if protocol == Protocol::Http2 && index % Http2::STREAMS == 0 {
                connection = Some(Http2::connect(pod.addr()).await?);
            }
            let answer = ask(pod.addr(), connection.clone(), poll, padding.clone());
            let reference = unanswered.clone();
            open.spawn(async move { (answer.await, reference).0 });
        }
        arrival().await?;
        Ok(Applied::Polls { tokens, open })
    }
}

impl Applied {
    /// Lets the load end, and counts the polls that got no 204 and the jobs that went astray.
    pub async fn finish(self, backend: &Backend) -> Result<usize> {
        match self {
            Self::Transfers { .. } | Self::Heads { .. } => Ok(0),
            Self::Polls { tokens, mut open } => {
                backend.gitlab.set_query_latency(Duration::ZERO);
                for tokens in tokens.chunks(1_000) {
                    backend.gitlab.tick(tokens).await?;
                }
                let (mut lost, mut example) = (tokens.len(), None);
                while let Ok(Some(answer)) = timeout(wait::PATIENCE, open.join_next()).await {
                    match answer? {
                        Ok(StatusCode::NO_CONTENT) => lost -= 1,
                        Ok(status) => example = Some(status.to_string()),
                        Err(error) => example = Some(format!("{error:#}")),
                    }
                }
                example.inspect(|example| eprintln!("a poll of the load ended so: {example}"));
                Ok(lost)
            }
            Self::Jobs { mut ids, runners } => {
                // Every second runner hangs up, and the others read at last.
                let reading: JoinSet<_> = runners.into_iter().step_by(2).map(receive).collect();
                let received: HashSet<_> = reading.join_all().await.into_iter().flatten().collect();
                let is_running = |id| {
                    let job = backend.gitlab.job(id);
                    job.is_some_and(|job| job.state == JobState::Running)
                };
                let _ = wait::until("the other jobs to be handed back", async || {
                    ids.retain(|id| !received.contains(id) && is_running(*id));
                    ids.is_empty()
                })
                .await;
                Ok(ids.len())
            }
        }
    }
}

fn transfers(kind: Kind, proxy: SocketAddr, origin: TcpListener, count: usize) -> Applied {
    let client = |_| slow_transfers::client(kind, proxy, Begun::default());
    let mut ends: JoinSet<_> = (0..count).map(client).collect();
    ends.spawn(async move {
        let mut upstreams = JoinSet::new();
        loop {
            let (stream, _) = origin.accept().await?;
            upstreams.spawn(slow_transfers::upstream(kind, stream, Begun::default()));
        }
    });
    Applied::Transfers { _ends: ends }
}

/// With `padding`, the poll is as large as its limits allow.
async fn ask(
    addr: SocketAddr,
    connection: Option<Http2>,
    mut poll: Request<Bytes>,
    padding: Option<HeaderValue>,
) -> Result<StatusCode> {
    if let Some(padding) = padding {
        let mut body = vec![b' '; LARGEST_BODY];
        body[..poll.body().len()].copy_from_slice(poll.body());
        *poll.body_mut() = body.into();
        poll.headers_mut().insert("x-padding", padding);
    }
    match connection {
        Some(connection) => Ok(connection.send(poll).await?.status()),
        None => {
            let mut stream = dial(addr).await?;
            // A refusal may come, and the connection close, before all of it is written.
            let _ = stream.write_all(&encode(&{ poll })?).await;
            read_response(&mut stream).await
        }
    }
}

async fn unread_jobs(Target { pod, backend, .. }: Target<'_>, tokens: &[Token]) -> Result<Applied> {
    let (tag, script) = (Tag(1), "a".repeat(JOB_BYTES));
    let (mut ids, mut runners) = (Vec::new(), Vec::new());
    for _ in tokens {
        ids.push(backend.gitlab.queue_script(tag, &script).await);
    }
    backend.gitlab.register(tokens.to_vec(), tag);
    for token in tokens {
        let mut poll = measure::poll(pod.addr(), token, None)?;
        let close = HeaderValue::from_static("close");
        poll.headers_mut().insert(CONNECTION, close);
        let runner = runners.push_mut(dial(pod.addr()).await?);
        runner.write_all(&encode(&poll)?).await?;
    }
    Ok(Applied::Jobs { ids, runners })
}

async fn receive(mut runner: TcpStream) -> Option<JobId> {
    #[derive(Deserialize)]
    struct Assignment {
        id: JobId,
    }
    let mut answer = String::new();
    let read = timeout(ARRIVAL_LIMIT, runner.read_to_string(&mut answer)).await;
    read.ok()?.ok()?;
    let job: Assignment = serde_json::from_str(answer.split_once("\r\n\r\n")?.1).ok()?;
    Some(job.id)
}

async fn endless_heads(protocol: Protocol, addr: SocketAddr, count: usize) -> Result<Applied> {
    let head = Bytes::from(match protocol {
        Protocol::Http1 => format!("GET / HTTP/1.1\r\nX-Padding: {}", "a".repeat(PADDING)).into(),
        Protocol::Http2 => endless_http2_head(),
    });
    let client = |head: Bytes| async move {
        let mut stream = dial(addr).await?;
        // It may have been refused by now.
        let _ = stream.write_all(&head).await;
        anyhow::Ok(stream)
    };
    let clients: JoinSet<_> = std::iter::repeat_n(head, count).map(client).collect();
    let clients = timeout(ARRIVAL_LIMIT, clients.join_all()).await;
    let clients = clients.context("the heads were not taken")?.into_iter();
    Ok(Applied::Heads {
        _clients: clients.collect::<Result<_>>()?,
    })
}

/// The preface, and four frames of headers of which none is marked as the last (RFC 9113).
fn endless_http2_head() -> Vec<u8> {
    const HEADERS: u8 = 1;
    const CONTINUATION: u8 = 9;
    let mut bytes = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0".to_vec();
    // The literal field `x`, whose length is 127 + 1 + 119 × 128, a quarter of the padding.
    let field = [b"\0\x01x\x7f\x81\x77".as_slice(), &[b'a'; PADDING / 4]].concat();
    for kind in [HEADERS, CONTINUATION, CONTINUATION, CONTINUATION] {
        bytes.extend_from_slice(&(field.len() as u32).to_be_bytes()[1..]);
        bytes.extend_from_slice(&[kind, 0, 0, 0, 0, 1]);
        bytes.extend_from_slice(&field);
    }
    bytes
}

async fn dial(addr: SocketAddr) -> Result<TcpStream> {
    let stream = TcpStream::connect(addr).await?;
    // Or one load's connections would hold a third of the machine's ports for a minute.
    stream.set_zero_linger()?;
    Ok(stream)
}
