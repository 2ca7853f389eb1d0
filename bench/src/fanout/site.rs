//! One installation: a Redis, some pods of one design, and runners that poll them.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use futures_util::future::try_join_all;
use hyper::{Response, StatusCode};
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::replay::{Replay, Subscription};
use crate::fleet::{self, Entry, Fleet, Poller, Runner};
use crate::gitlab::Tag;
use crate::measure::{self, Http2};
use crate::process::Pod;
use crate::rig::{Backend, Proxy, Speed};
use crate::{Token, wait};

const SUBSCRIPTIONS: &str = "gitlab_workhorse_keywatcher_redis_subscriptions";

/// A replay keeps nothing between polls, so it makes no difference how they are routed to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Design {
    PaddockHashed,
    PaddockRoundRobin,
    PerPoll,
    Broadcast,
}

impl Design {
    pub const ALL: [Self; 4] = [
        Self::PaddockHashed,
        Self::PaddockRoundRobin,
        Self::PerPoll,
        Self::Broadcast,
    ];
}

impl fmt::Display for Design {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PaddockHashed => "Paddock, hashed",
            Self::PaddockRoundRobin => "Paddock, round robin",
            Self::PerPoll => "Per-poll subscription (replay)",
            Self::Broadcast => "Broadcast (replay)",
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
        paddock: &Path,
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

    /// Stands for the first lap of round robin, which takes nearly an hour at 64 pods. A pod's
    /// cost depends on which runners it has seen, and a replay's does not.
    pub async fn visit_every_pod(&self, tokens: &[Token]) -> Result<()> {
        if self.design != Design::PaddockRoundRobin {
            return Ok(());
        }
        let values = self.backend.last_updates(tokens).await;
        let runners: Vec<_> = tokens.iter().zip(values).collect();
        for watcher in &self.shared.watchers {
            if let Watcher::Paddock { pod, .. } = watcher {
                visit(pod, &runners).await?;
            }
        }
        Ok(())
    }

    /// Fails if a runner met an error or a pod was ever without Redis, which would look very cheap.
    pub async fn check(&self) -> Result<()> {
        if let Some(error) = self.shared.error.lock().take() {
            return Err(error.context(format!("a runner failed under {}", self.design)));
        }
        for watcher in &self.shared.watchers {
            if let Watcher::Paddock { pod, .. } = watcher {
                let metrics = pod.metrics().await?;
                ensure!(
                    metrics.sum("paddock_redis_faults_total", &[]) == 0.0,
                    "a pod lost Redis; try a lower --speed or fewer --runners"
                );
            }
        }
        Ok(())
    }
}

/// Has each runner park a poll at `pod` and hang up.
async fn visit(pod: &Pod, runners: &[(&Token, String)]) -> Result<()> {
    // On a busy machine, some polls of such a burst give up on Redis and are forwarded.
    for _attempt in 0..5 {
        let mut polls = JoinSet::new();
        for runners in runners.chunks(Http2::STREAMS) {
            let connection = Http2::connect(pod.addr()).await?;
            for (token, value) in runners {
                let poll = measure::poll(pod.addr(), token, Some(value))?;
                polls.spawn(connection.clone().send(poll));
            }
            sleep(Duration::from_millis(30)).await;
        }
        let watches_all = async || {
            let metrics = pod.metrics().await;
            metrics.is_ok_and(|metrics| metrics.sum(SUBSCRIPTIONS, &[]) >= runners.len() as f64)
        };
        let patience = Duration::from_secs(3);
        if wait::within(patience, "subscriptions", watches_all)
            .await
            .is_ok()
        {
            return Ok(());
        }
    }
    bail!("a pod does not come to watch every runner; try fewer --runners")
}

impl Watcher {
    async fn start(
        design: Design,
        backend: &Backend,
        runners: usize,
        paddock: &Path,
        speed: Speed,
    ) -> Result<Self> {
        let replay = |subscription| Replay::start(subscription, backend, speed.poll_duration());
        Ok(match design {
            Design::PerPoll => Self::Replay(replay(Subscription::PerPoll).await?),
            Design::Broadcast => Self::Replay(replay(Subscription::Broadcast).await?),
            Design::PaddockHashed | Design::PaddockRoundRobin => {
                let config = format!("threads = 1\nlimits.parked_polls = {}\n", 2 * runners);
                let paddock = Pod::launch(paddock).args(["--on-wake=release", "--access-log=off"]);
                let paddock = Proxy::Paddock(paddock.config(config + &speed.paddock_config()));
                let pod = backend.start_pod(&paddock).await?;
                let connect = |_| Http2::connect(pod.addr());
                let connections = try_join_all((0..runners).step_by(Http2::STREAMS).map(connect));
                let connections = connections.await?;
                Self::Paddock { pod, connections }
            }
        })
    }

    /// Returns the new value if the poll reached GitLab.
    async fn poll(&self, runner: &Route, last_update: &str) -> Result<Option<String>> {
        let token = &runner.token;
        match self {
            Self::Replay(replay) => replay.poll(token, last_update).await,
            Self::Paddock { connections, .. } => {
                let connection = connections[runner.index / Http2::STREAMS].clone();
                let poll = measure::poll(connection.addr(), token, Some(last_update))?;
                let response = connection.send(poll).await?;
                let status = response.status();
                ensure!(status == StatusCode::NO_CONTENT, "a poll got {status}");
                Ok(measure::last_update(&response))
            }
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

impl Poller for Route {
    async fn poll(&self, last_update: Option<String>) -> Option<Response<Bytes>> {
        let site = &self.site;
        let pod = self.pod.fetch_add(site.moves_on.into(), Ordering::Relaxed);
        let (watcher, last_update) = (&site.watchers[pod % site.watchers.len()], last_update?);
        let value = watcher.poll(self, &last_update).await;
        let value = value
            .map_err(|error| *site.error.lock() = Some(error))
            .ok()?;
        site.polls.fetch_add(1, Ordering::Relaxed);
        let answer = Response::builder().status(StatusCode::NO_CONTENT);
        let answer = answer.header("x-gitlab-last-update", value.unwrap_or(last_update));
        answer.body(Bytes::new()).ok()
    }
}
