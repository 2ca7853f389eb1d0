//! A server that holds polls, fresh for each reading, with a crowd in front and GitLab behind.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use hyper::{Method, Request, StatusCode};
use tokio::time::sleep;

use super::certificate::Certificate;
use super::crowd::Crowd;
use super::peers::{Nchan, Server};
use super::{BareLoop, Bench};
use crate::gitlab::Tag;
use crate::measure::{self, UNTIL_WOKEN, Usage};
use crate::process::{Pod, Process, Signal, require_descriptors};
use crate::rig::{Backend, Proxy};
use crate::wait::PATIENCE;
use crate::{Token, runner_tokens};

/// Lets the proxy go back to sleep, as it would between two jobs.
pub const BETWEEN_WAKE_UPS: Duration = Duration::from_millis(1);

/// All but the bare loop write an access log, unless their name says otherwise. Paddock
/// releases its polls, so that it does the same work as its peers.
#[derive(Clone, Debug)]
pub enum Kind {
    Paddock,
    PaddockUnlogged,
    /// It may use every CPU. The others have one.
    PaddockUnpinned {
        threads: usize,
    },
    Workhorse(PathBuf),
    Nchan,
    BareLoop,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Paddock => "Paddock",
            Self::PaddockUnpinned { threads: 1 } => "1 thread",
            Self::PaddockUnpinned { threads } => return write!(f, "{threads} threads"),
            Self::PaddockUnlogged => "Paddock, access log off",
            Self::Workhorse(_) => "Workhorse",
            Self::Nchan => "nginx with Nchan",
            Self::BareLoop => "Bare loop",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    Tls,
    Http2,
}

enum Running {
    Pod(Pod),
    Nchan(Nchan),
    BareLoop(Server),
}

pub struct Holder {
    // Dropped first, so that the crowd resets its connections and no port is left in TIME_WAIT.
    pub crowd: Crowd,
    pub usage: Usage,
    pub backend: Backend,
    running: Running,
    /// What a woken poll may get.
    woken: &'static [StatusCode],
    pub tokens: Vec<Token>,
    _certificate: Option<Certificate>,
}

impl Holder {
    pub async fn start(
        bench: &Bench,
        kind: &Kind,
        protocol: Protocol,
        polls: usize,
    ) -> Result<Self> {
        if protocol != Protocol::Http2 {
            require_descriptors(polls, 1)?;
        }
        let backend = Backend::start(Default::default()).await?;
        let tokens: Vec<_> = runner_tokens(polls).collect();
        backend.gitlab.register(tokens.clone(), Tag::default());
        backend.gitlab.tick(&tokens).await?;
        let tls = (protocol == Protocol::Tls).then(Certificate::generate);
        let tls = tls.transpose()?;

        let running = Running::start(bench, kind, &backend, polls, tls.as_ref());
        let running = match kind {
            Kind::PaddockUnpinned { .. } => bench.cpus.on_all(running).await?,
            _ => bench.cpus.on_one(running).await?,
        };
        let usage = Usage::of(running.process());
        usage.settle().await?;
        Ok(Self {
            crowd: Crowd::new(
                running.addr(),
                tls.as_ref().map(|tls| tls.connector.clone()),
            ),
            usage,
            backend,
            running,
            woken: match kind {
                Kind::Nchan => &[StatusCode::OK],
                _ => &[StatusCode::NO_CONTENT],
            },
            tokens,
            _certificate: tls,
        })
    }

    pub fn addr(&self) -> SocketAddr {
        self.running.addr()
    }

    pub fn pod(&self) -> Option<&Pod> {
        match &self.running {
            Running::Pod(pod) => Some(pod),
            _ => None,
        }
    }

    /// Parks a poll for every runner, and returns the CPU time that this took the server.
    pub async fn park(&mut self) -> Result<Duration> {
        let polls = self.polls().await?;
        let before = self.usage.cpu()?;
        self.crowd.send(&polls).await?;

        let deadline = Instant::now() + PATIENCE;
        loop {
            self.usage.settle().await?;
            // Read before the count is asked for, since a scrape lists every descriptor.
            let spent = self.usage.cpu_since(before)?;
            let open = self.crowd.still_open()?;
            if self.running.holds(open).await? {
                return Ok(spent);
            }
            ensure!(
                Instant::now() < deadline,
                "not all of {open} polls were parked"
            );
        }
    }

    /// Wakes every runner at once, and returns the CPU time that this took the server.
    pub async fn release(&mut self) -> Result<Duration> {
        let before = self.usage.cpu()?;
        self.wake(&self.tokens.clone()).await?;
        self.usage.settle().await?;
        self.usage.cpu_since(before)
    }

    /// Wakes `count` runners one after another, and returns each one's delay in microseconds.
    pub async fn wake_singly(&mut self, count: usize) -> Result<Vec<f64>> {
        let mut delays = Vec::new();
        for token in fastrand::choose_multiple(self.tokens.clone(), count) {
            sleep(BETWEEN_WAKE_UPS).await;
            delays.push(measure::micros(self.wake(&[token]).await?));
        }
        Ok(delays)
    }

    /// The time from SIGTERM to the last 204. Fails if any poll ends in another way.
    pub async fn drain(&mut self) -> Result<Duration> {
        let open = self.crowd.still_open()?;
        let signalled = Instant::now();
        self.running.process().signal(Signal::TERM);
        Ok(self.crowd.answered(open, &[StatusCode::NO_CONTENT]).await? - signalled)
    }

    async fn wake(&mut self, tokens: &[Token]) -> Result<Duration> {
        let started = Instant::now();
        if let Running::Nchan(nchan) = &mut self.running {
            for token in tokens {
                nchan.publish(token).await?;
            }
        } else {
            self.backend.gitlab.tick(tokens).await?;
        }
        Ok(self.crowd.answered(tokens.len(), self.woken).await? - started)
    }

    async fn polls(&self) -> Result<Vec<Request<Bytes>>> {
        let values = self.backend.last_updates(&self.tokens).await;
        let poll = |(token, value): (&Token, String)| {
            let mut poll = measure::poll(self.running.addr(), token, Some(&value))?;
            if let Running::Nchan(_) = self.running {
                *poll.method_mut() = Method::GET;
                poll.body_mut().clear();
            }
            Ok(poll)
        };
        self.tokens.iter().zip(values).map(poll).collect()
    }
}

impl Running {
    async fn start(
        bench: &Bench,
        kind: &Kind,
        backend: &Backend,
        polls: usize,
        tls: Option<&Certificate>,
    ) -> Result<Self> {
        let flags: &[_] = match kind {
            Kind::Workhorse(binary) => {
                let workhorse = Proxy::Workhorse {
                    binary: binary.clone(),
                    poll_duration: UNTIL_WOKEN,
                };
                return backend.start_pod(&workhorse).await.map(Self::Pod);
            }
            Kind::Nchan => return Nchan::start(polls, tls).await.map(Self::Nchan),
            Kind::BareLoop => return BareLoop::spawn(polls).await.map(Self::BareLoop),
            Kind::Paddock | Kind::PaddockUnpinned { .. } => &["--on-wake=release"],
            Kind::PaddockUnlogged => &["--on-wake=release", "--access-log=off"],
        };
        let threads = match kind {
            Kind::PaddockUnpinned { threads } => *threads,
            _ => 1,
        };
        let mut paddock = Pod::launch(&bench.paddock).args(flags).config(format!(
            "threads = {threads}\npoll.duration = '{}s'\nlimits.parked_polls = {polls}",
            UNTIL_WOKEN.as_secs()
        ));
        if let Some(tls) = tls {
            paddock = paddock.args(["--tls-cert"]).args([&tls.cert_file]);
            paddock = paddock.args(["--tls-key"]).args([&tls.key_file]);
        }
        backend
            .start_pod(&Proxy::Paddock(paddock))
            .await
            .map(Self::Pod)
    }

    fn addr(&self) -> SocketAddr {
        match self {
            Self::Pod(pod) => pod.addr(),
            Self::Nchan(Nchan { server, .. }) | Self::BareLoop(server) => server.addr(),
        }
    }

    fn process(&self) -> &Process {
        match self {
            Self::Pod(pod) => pod.process(),
            Self::Nchan(Nchan { server, .. }) | Self::BareLoop(server) => &server.process,
        }
    }

    async fn holds(&mut self, polls: usize) -> Result<bool> {
        Ok(match self {
            Self::Pod(pod) => pod.metrics().await?.parked() == polls as u64,
            Self::Nchan(nchan) => nchan.parked().await? == polls,
            Self::BareLoop(server) => BareLoop::is_full(server),
        })
    }
}
