//! The proxy as a whole: its listeners, its connections, and its start and end.

mod admin;
mod admission;
mod connection;
mod drain;
mod handshake;
mod http1;
mod http2;
mod listener;
mod parts;
mod proxy_protocol;
mod router;
mod tls;
mod wire;

use std::{future::ready, net::SocketAddr, sync::Arc, time::Duration};

use futures_util::{Stream, future::join_all};
use tokio::{join, sync::oneshot, task::JoinSet, time::timeout};
use tracing::{info, warn};

pub use self::drain::{Exit, Stop};
pub(crate) use self::parts::Parts;
use self::{
    admission::Admission,
    connection::Shared,
    listener::{Binder, Listener},
};
use crate::{
    Config, ConfigError, MemoryStore,
    lifecycle::{Lifecycle, Work},
    telemetry,
    watch::{Supervisor, Watcher},
};

/// How long start-up waits for Redis, so that the first polls can park.
const REDIS_HEAD_START: Duration = Duration::from_secs(1);

/// A proxy whose listeners are bound, but which serves nothing until it is [run](Self::run).
pub struct Server {
    config: Config,
    parts: Parts,
    admission: Admission,
    listeners: Vec<Listener>,
    admin_listeners: Vec<Listener>,
    store: Option<MemoryStore>,
}

impl Server {
    /// Reads the files that the settings name, raises the descriptor limit, and binds.
    pub async fn bind(config: Config) -> Result<Self, ConfigError> {
        let parts = Parts::new(&config)?;
        let admission = Admission::new(config.limits.connections)?;
        let mut binder = Binder::new();
        // Admin first, so that a plain `systemd` listener takes only the sockets that are left.
        let admin_listeners =
            binder.bind("admin_listeners (--admin-listen)", &parts.admin_doors)?;
        let listeners = binder.bind("listeners (--listen)", &parts.doors)?;
        Ok(Self {
            config,
            parts,
            admission,
            listeners,
            admin_listeners,
            store: None,
        })
    }

    /// Watches `store` in place of Redis.
    pub fn with_store(self, store: MemoryStore) -> Self {
        Self {
            store: Some(store),
            ..self
        }
    }

    /// The TCP addresses on which runners are served.
    pub fn addrs(&self) -> Vec<SocketAddr> {
        self.listeners
            .iter()
            .filter_map(Listener::tcp_addr)
            .collect()
    }

    /// The first TCP address on which the admin routes are served.
    pub fn admin_addr(&self) -> Option<SocketAddr> {
        self.admin_listeners.iter().find_map(Listener::tcp_addr)
    }

    /// Serves until `stops` yields, then drains. A second item cuts the drain delay short.
    pub async fn run(mut self, stops: impl Stream<Item = Stop>) -> Exit {
        let mut tasks = JoinSet::new();
        let watcher = self.start_backends(&mut tasks).await;
        let Self {
            config,
            parts,
            admission,
            listeners,
            admin_listeners,
            ..
        } = self;
        let lifecycle = Arc::new(Lifecycle::default());
        let shared = Arc::new(Shared::new(&config, &parts, watcher, admission, &lifecycle));

        for listener in listeners {
            info!(role = "proxy", addr = %listener, tls = listener.door.tls.is_some(), "listening");
            tasks.spawn(listener::accept(
                listener,
                shared.clone(),
                lifecycle.begin(Work::Listener),
            ));
        }
        let routes = telemetry::admin::routes(lifecycle.clone(), parts.metrics.clone());
        for listener in admin_listeners {
            info!(role = "admin", addr = %listener, tls = listener.door.tls.is_some(), "listening");
            tasks.spawn(admin::serve(listener, routes.clone(), shared.clone()));
        }
        for tls in parts
            .doors
            .iter()
            .chain(&parts.admin_doors)
            .filter_map(|door| door.tls.clone())
        {
            tasks.spawn(tls.follow_renewals(parts.metrics.clone()));
        }
        info!(
            version = env!("CARGO_PKG_VERSION"),
            threads = tokio::runtime::Handle::current().metrics().num_workers(),
            connection_limit = shared.admission.limit(),
            poll_duration = %humantime::format_duration(config.poll.duration),
            "ready",
        );
        drain::serve_then_drain(stops, &lifecycle, &config.drain).await
    }

    /// Gives the pools and Redis a moment to come up. Whether they do makes no difference.
    async fn start_backends(&mut self, tasks: &mut JoinSet<()>) -> Option<Arc<Watcher>> {
        let watcher = Arc::new(Watcher::new(self.parts.metrics.clone()));
        let supervisor = Supervisor::new(watcher.clone(), self.config.redis.clone());
        let (tried, has_tried) = oneshot::channel();
        let supervised = match (self.store.take(), self.parts.redis.take()) {
            (Some(store), _) => Some(tasks.spawn(async move {
                supervisor.run(|| ready(Ok(store.connect())), tried).await;
            })),
            (None, Some(redis)) => Some(tasks.spawn(async move {
                supervisor.run(|| redis.connect(), tried).await;
            })),
            (None, None) => {
                warn!("no Redis is set (--redis), so polls are only forwarded, never held");
                drop(tried);
                None
            }
        };
        let resolved = join_all(self.parts.pools().map(|pool| pool.resolve()));
        let _ = join!(resolved, timeout(REDIS_HEAD_START, has_tried));
        for pool in self.parts.pools() {
            tasks.spawn(pool.clone().maintain());
        }
        supervised.map(|_| watcher)
    }
}
