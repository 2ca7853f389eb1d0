//! One installation: a Redis, some pods of one design, and runners that poll them.

use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use hyper::{Response, StatusCode, header};
use parking_lot::Mutex;

use super::replay::Replay;
use crate::Token;
use crate::fleet::{self, Entry, Fleet, POLL_PATH, Poller, Runner};
use crate::gitlab::Tag;
use crate::measure::{self, Http2};
use crate::process::Pod;
use crate::rig::{Backend, Proxy, Speed};

/// A replay keeps nothing between polls, so it makes no difference how they are routed to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Design {
    PaddockHashed,
    PaddockRoundRobin,
    Workhorse,
}

impl Design {
    pub const ALL: [Self; 3] = [
        Self::PaddockHashed,
        Self::PaddockRoundRobin,
        Self::Workhorse,
    ];
}

impl fmt::Display for Design {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PaddockHashed => "Paddock, hashed",
            Self::PaddockRoundRobin => "Paddock, round robin",
            Self::Workhorse => "Workhorse (replay)",
        })
    }
}

pub struct Site {
    pub design: Design,
    _fleet: Fleet,
    shared: Arc<Shared>,
    pub backend: Backend,
}

struct Shared {
    watchers: Vec<Watcher>,
    /// Each poll goes to the pod after the last one, the worst that round robin can do.
    moves_on: bool,
    polls: AtomicU64,
    /// For each runner that has been ticked and has yet to search, since when.
    ticked: Mutex<HashMap<usize, Instant>>,
    /// How long the others took.
    waits: Mutex<Vec<Duration>>,
    error: Mutex<Option<anyhow::Error>>,
}

enum Watcher {
    Replay(Replay),
    /// Reached over HTTP/2, since all the sites' runners would not fit in one process's descriptors.
    Paddock {
        pod: Pod,
        connections: Vec<Http2>,
    },
}

impl Site {
    pub async fn start(
        design: Design,
        pods: usize,
        tokens: &[Token],
        paddock: &Proxy,
        speed: Speed,
    ) -> Result<Self> {
        let backend = Backend::start(Default::default()).await?;
        backend.gitlab.register(tokens.to_vec(), Tag::default());
        backend.gitlab.tick(tokens).await?;
        let watchers =
            (0..pods).map(|_| Watcher::start(design, &backend, tokens.len(), paddock, speed));
        let shared = Arc::new(Shared {
            watchers: try_join_all(watchers).await?,
            moves_on: design == Design::PaddockRoundRobin,
            polls: AtomicU64::new(0),
            ticked: Mutex::default(),
            waits: Mutex::default(),
            error: Mutex::default(),
        });

        let values = backend.last_updates(tokens).await;
        let cycle = speed.poll_duration() + speed.seconds(1);
        let runner = |(index, (token, last_update)): (usize, (&Token, _))| {
            let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(token);
            let poller = Route {
                site: shared.clone(),
                index,
                token: token.clone(),
                pod: AtomicUsize::new(hash as usize % pods),
            };
            Runner {
                entries: vec![Entry {
                    poller,
                    last_update: Some(last_update),
                }],
                first_poll_after: cycle.mul_f64(index as f64 / tokens.len() as f64),
            }
        };
        let runners = tokens.iter().zip(values).enumerate().map(runner);
        let options = fleet::Options {
            check_interval: speed.check_interval(),
            ..Default::default()
        };
        Ok(Self {
            design,
            _fleet: Fleet::of(runners, backend.control(), options),
            shared,
            backend,
        })
    }

    pub fn pod_count(&self) -> usize {
        self.shared.watchers.len()
    }

    /// Polls answered so far.
    pub fn polls(&self) -> u64 {
        self.shared.polls.load(Ordering::Relaxed)
    }

    /// The pods of a replay are not among them.
    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        let watchers = self.shared.watchers.iter();
        watchers.filter_map(|watcher| match watcher {
            Watcher::Paddock { pod, .. } => Some(pod),
            Watcher::Replay(_) => None,
        })
    }

    pub async fn tick(&self, runner: usize, token: &[Token]) -> Result<()> {
        let now = Instant::now();
        self.shared.ticked.lock().entry(runner).or_insert(now);
        self.backend.gitlab.tick(token).await
    }

    /// From each tick to its search since the last call, or until now if there has been none.
    pub fn take_waits(&self) -> Vec<Duration> {
        let mut waits = mem::take(&mut *self.shared.waits.lock());
        waits.extend(self.shared.ticked.lock().values().map(Instant::elapsed));
        waits
    }

    /// Fails if a runner met an error or a pod was ever without Redis, which would look very cheap.
    pub async fn check(&self) -> Result<()> {
        if let Some(error) = self.shared.error.lock().take() {
            return Err(error.context(format!("a runner failed under {}", self.design)));
        }
        for pod in self.pods() {
            let metrics = pod.metrics().await?;
            ensure!(
                metrics.sum("paddock_redis_faults_total", &[]) == 0.0,
                "a pod lost Redis; try a lower --speed or fewer --runners"
            );
        }
        Ok(())
    }
}

/// How a pod answers a poll.
enum Answer {
    /// With the new value, if the poll reached GitLab.
    NoJob(Option<String>),
    /// With the query to ask again with.
    Recall(String),
}

impl Watcher {
    async fn start(
        design: Design,
        backend: &Backend,
        runners: usize,
        paddock: &Proxy,
        speed: Speed,
    ) -> Result<Self> {
        Ok(match design {
            Design::Workhorse => Self::Replay(Replay::start(backend, speed.poll_duration()).await?),
            Design::PaddockHashed | Design::PaddockRoundRobin => {
                let pod = backend.start_pod(paddock).await?;
                let connect = |_| Http2::connect(pod.addr());
                let connections = try_join_all((0..runners).step_by(Http2::STREAMS).map(connect));
                let connections = connections.await?;
                Self::Paddock { pod, connections }
            }
        })
    }

    async fn poll(&self, runner: &Route, last_update: &str, query: &str) -> Result<Answer> {
        let token = &runner.token;
        let connection = match self {
            Self::Replay(replay) => {
                return replay.poll(token, last_update).await.map(Answer::NoJob);
            }
            Self::Paddock { connections, .. } => connections[runner.index / Http2::STREAMS].clone(),
        };
        let mut poll = measure::poll(connection.addr(), token, Some(last_update))?;
        *poll.uri_mut() = format!("{POLL_PATH}{query}").parse()?;
        let response = connection.send(poll).await?;
        match response.status() {
            StatusCode::NO_CONTENT => Ok(Answer::NoJob(measure::last_update(&response))),
            StatusCode::TEMPORARY_REDIRECT => {
                let location = response.headers().get(header::LOCATION);
                let location = location.context("a recall has no Location")?;
                Ok(Answer::Recall(location.to_str()?.to_owned()))
            }
            status => bail!("a poll got {status}"),
        }
    }
}

/// One runner's way to the pods.
struct Route {
    site: Arc<Shared>,
    index: usize,
    token: Token,
    pod: AtomicUsize,
}

impl Route {
    /// Follows recalls, each of which is routed anew. Returns the value in GitLab's answer.
    async fn ask(&self, last_update: &str) -> Result<Option<String>> {
        let (site, mut query) = (&self.site, String::new());
        loop {
            let pod = self.pod.fetch_add(site.moves_on.into(), Ordering::Relaxed);
            let watcher = &site.watchers[pod % site.watchers.len()];
            let answer = watcher.poll(self, last_update, &query).await?;
            site.polls.fetch_add(1, Ordering::Relaxed);
            match answer {
                Answer::NoJob(value) => return Ok(value),
                Answer::Recall(next) => query = next,
            }
        }
    }
}

impl Poller for Route {
    async fn poll(&self, last_update: Option<String>) -> Option<Response<Bytes>> {
        let (site, last_update) = (&self.site, last_update?);
        let value = self.ask(&last_update).await;
        let value = value
            .map_err(|error| *site.error.lock() = Some(error))
            .ok()?;
        if value.as_ref().is_some_and(|value| *value != last_update) {
            let ticked = site.ticked.lock().remove(&self.index);
            site.waits.lock().extend(ticked.map(|at| at.elapsed()));
        }
        let answer = Response::builder().status(StatusCode::NO_CONTENT);
        let answer = answer.header("x-gitlab-last-update", value.unwrap_or(last_update));
        answer.body(Bytes::new()).ok()
    }
}
