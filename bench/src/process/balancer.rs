//! A real load balancer whose set of pods changes without a reload, as in Kubernetes.
//!
//! It keeps its connections to the pods alive, checks no health and retries nothing, so whatever
//! a pod does to a request reaches the client.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;

use super::{Process, Program, haproxy, nginx, raise_descriptor_limit};
use crate::net::{Port, RequestId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BalancerKind {
    #[default]
    Haproxy,
    Nginx,
}

impl fmt::Display for BalancerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Haproxy => "HAProxy",
            Self::Nginx => "nginx",
        })
    }
}

impl BalancerKind {
    pub const ALL: [Self; 2] = [Self::Haproxy, Self::Nginx];

    pub fn program(self) -> Program {
        match self {
            Self::Haproxy => Program::HAPROXY,
            Self::Nginx => Program::NGINX,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Routing {
    /// Each request may go to any pod: in turn under HAProxy, at random under nginx.
    #[default]
    Spread,
    /// A runner's polls go to one pod, by a hash of the `Runner-Token` header.
    ByToken,
}

#[derive(Clone, Debug, Default)]
pub struct BalancerOptions {
    pub kind: BalancerKind,
    pub routing: Routing,
    /// Every address that a pod will ever have. None gets requests until [`Balancer::add`].
    pub pods: Vec<SocketAddr>,
}

/// A traced request, as the balancer saw it.
#[derive(Clone, Copy, Debug)]
pub struct Passage {
    pub pod: SocketAddr,
    /// If the client hung up, this is when the balancer hung up on the pod.
    pub ended_at: Instant,
}

pub struct Balancer {
    process: Process,
    port: Port,
    options: BalancerOptions,
    /// Indexes into `options.pods`.
    active: BTreeSet<usize>,
}

impl Balancer {
    pub async fn start(options: BalancerOptions) -> Result<Self> {
        // Both allocate for their limit up front, and some systems allow a billion descriptors.
        let descriptors = raise_descriptor_limit()?.min(1 << 17);
        let port = Port::reserve()?;
        let addr = port.addr();
        let dir = Process::scratch_dir()?;
        let command = match options.kind {
            BalancerKind::Haproxy => haproxy::prepare(dir.path(), addr, &options, descriptors)?,
            BalancerKind::Nginx => nginx::prepare(dir.path(), addr, &options, descriptors)?,
        };
        let process = Process::spawn_in(dir, command)?;
        process
            .wait_for("it to listen", || async move {
                TcpStream::connect(addr).await.ok()
            })
            .await?;
        Ok(Self {
            process,
            port,
            options,
            active: BTreeSet::new(),
        })
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    /// The traced requests that have ended. Only HAProxy records them.
    pub fn passages(&self) -> HashMap<RequestId, Passage> {
        haproxy::passages(&self.process.log(), &self.options.pods)
    }

    pub async fn add(&mut self, pod: SocketAddr) -> Result<()> {
        let index = self.index_of(pod)?;
        self.active.insert(index);
        self.apply(index).await
    }

    /// Sends the pod no new request. Those that it has are left to finish.
    pub async fn remove(&mut self, pod: SocketAddr) -> Result<()> {
        let index = self.index_of(pod)?;
        self.active.remove(&index);
        self.apply(index).await
    }

    async fn apply(&self, changed: usize) -> Result<()> {
        let dir = self.process.dir();
        match self.options.kind {
            BalancerKind::Haproxy => {
                haproxy::set_active(dir, changed, self.active.contains(&changed)).await
            }
            BalancerKind::Nginx => nginx::route_to(dir, &self.active),
        }
    }

    fn index_of(&self, pod: SocketAddr) -> Result<usize> {
        let index = self.options.pods.iter().position(|known| *known == pod);
        index.with_context(|| format!("the balancer was started without the pod {pod}"))
    }
}
