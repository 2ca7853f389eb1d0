//! The proxy as a whole: its listeners, its connections, and its start and end.

mod accept;
mod admin;
mod background;
mod capacity;
mod chunk;
mod client;
mod connection;
mod delivery;
mod descriptors;
mod drain;
mod handshake;
mod http1;
mod http2;
mod listener;
mod malformed;
mod prepared;
mod proxy_protocol;
mod reload;
mod router;
mod signing;
mod tls;
mod traffic;
mod wire;

use std::{future::ready, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use futures_util::{Stream, StreamExt, stream};
use tokio::{
    join, select,
    sync::{self, oneshot},
    time::timeout,
};
use tracing::info;

pub use self::drain::{Exit, Stop};
use self::{
    background::Background,
    capacity::Capacity,
    client::Context,
    descriptors::Descriptors,
    listener::{Binder, Listener},
    reload::Reloader,
    router::Router,
};
pub(crate) use self::{prepared::Prepared, reload::Reloads};
#[cfg(any(test, fuzzing))]
pub(crate) use self::{
    proxy_protocol::fuzz as fuzz_proxy_header, router::fuzz_forwarded_addresses,
};
use crate::{
    config::{Config, ConfigError},
    lifecycle::Work,
    listing::Lister,
    memory::Budget,
    poll::{Driver, Link, Polls, Supervisor},
    process::Process,
    telemetry::{Throttle, log},
    watch::{MemoryStore, Redis},
};

/// How long start-up waits for Redis, so that the first polls can park.
const REDIS_HEAD_START: Duration = Duration::from_secs(1);

/// A proxy whose listeners are bound, but which serves nothing until it is [run](Self::run).
pub struct Server {
    config: Config,
    prepared: Prepared,
    capacity: Capacity,
    listeners: Vec<Listener>,
    admin_listeners: Vec<Listener>,
    store: Option<MemoryStore>,
}

/// Where the runners' keys are.
enum Store {
    Memory(MemoryStore),
    Redis(Box<Redis>),
}

impl Server {
    /// Reads the files that the settings name, raises the descriptor limit, and binds.
    pub async fn bind(config: Config) -> Result<Self, ConfigError> {
        let prepared = Prepared::new(&config)?;
        let descriptors = Descriptors::claim(&config)?;
        prepared
            .pools
            .limit_connections(descriptors.polls, descriptors.proxied);
        let mut binder = Binder::new();
        // Admin first, so that a plain `systemd` listener takes only the sockets that are left.
        let admin_listeners = binder.bind(
            "admin_listeners (--admin-listen)",
            &prepared.admin_listeners,
        )?;
        let listeners = binder.bind("listeners (--listen)", &prepared.listeners)?;
        Ok(Self {
            config,
            prepared,
            capacity: Capacity::new(descriptors),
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

    /// The TCP addresses on which clients are served.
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
    pub async fn run(self, stops: impl Stream<Item = Stop>) -> Exit {
        self.run_with_reloads(stops, None).await
    }

    pub(crate) async fn run_with_reloads(
        self,
        stops: impl Stream<Item = Stop>,
        reloads: Option<Reloads>,
    ) -> Exit {
        let Self {
            config, prepared, ..
        } = self;
        let process = Process {
            lifecycle: Arc::default(),
            budget: Budget::new(config.limits.memory),
            metrics: prepared.metrics,
        };
        log::count_in(&process.budget);
        let redis = prepared
            .redis
            .clone()
            .map(|redis| Store::Redis(redis.into()));
        let store = self.store.map(Store::Memory).or(redis);
        let link = store.as_ref().map_or(Link::Unused, |_| Link::Down);
        let driver = Driver::new(&config, link, &process);
        let pools = Arc::new(ArcSwap::from_pointee(prepared.pools));
        let polls = Polls::new(&config, driver.clone(), pools.clone(), &process);
        let capacity = Arc::new(self.capacity);
        let connection_limit = capacity.connections();
        process
            .metrics
            .server
            .connection_limit
            .set(connection_limit as i64);
        let router = Router::new(&config, polls, pools.clone(), capacity.clone(), &process);
        let context = Arc::new(Context {
            router,
            capacity,
            process: process.clone(),
            timeouts: config.timeouts,
            header_bytes: config.limits.header_bytes,
            complaints: Throttle::default(),
        });

        // Without their addresses the pools could only refuse. Whether Redis comes up in its
        // moment makes no difference.
        let mut background = Background::default();
        let watching = watch(store, &config, &driver, &mut background);
        let first_pools = pools.load_full();
        let mut stops = pin!(stops.chain(stream::pending()).peekable());
        select! {
            _ = async { join!(first_pools.resolve(), watching) } => {}
            _ = stops.as_mut().peek() => {}
        }
        drop(first_pools);
        background.spawn("the scheduler's clock", driver.clone().keep_time());
        background.spawn(
            "the release of parked polls",
            driver.clone().release_at_drain(),
        );
        if config.limits.memory.is_none() {
            let following = process.budget.clone().follow_cgroup();
            background.spawn("the reader of the memory limit", following);
        }
        let (api_token_file, changes) = sync::watch::channel(config.gitlab.api_token_file.clone());
        let lister = Lister::new(&config, changes, pools.clone(), driver.clone(), &process);
        let pages = admin::Pages::new(driver, lister.profiles.clone(), pools.clone(), &process);
        background.spawn("the listing of runners", lister.run());

        let routes = admin::routes(process.clone(), admin::Access::new(&config), pages);
        for listener in self.listeners.iter().chain(&self.admin_listeners) {
            if let Some(tls) = listener.setup.tls.clone() {
                let renewals = tls.keep_renewed(process.metrics.clone());
                background.spawn("the reader of certificates", renewals);
            }
        }
        for listener in self.listeners {
            info!(role = "proxy", addr = %listener, tls = listener.setup.tls.is_some(), "listening");
            let open = process.lifecycle.begin(Work::Listener);
            background.spawn("a listener", accept::serve(listener, context.clone(), open));
        }
        for listener in self.admin_listeners {
            info!(role = "admin", addr = %listener, tls = listener.setup.tls.is_some(), "listening");
            let serving = admin::serve(listener, routes.clone(), context.clone());
            background.spawn("an admin listener", serving);
        }
        info!(
            version = env!("CARGO_PKG_VERSION"),
            threads = tokio::runtime::Handle::current().metrics().num_workers(),
            connection_limit,
            memory_limit = process.budget.limit(),
            poll_duration = %humantime::format_duration(config.poll.duration),
            "ready",
        );
        let drain = config.drain.clone();
        let reloader = Reloader {
            first: config,
            context,
            pools,
            redis: prepared.redis,
            api_token_file,
        };
        background.spawn("the upkeep of pools and settings", reloader.run(reloads));
        let stops = stream::select(stops, background.failures());
        let exit = drain::serve_then_drain(stops, &process.lifecycle, &drain).await;
        background.conclude(exit)
    }
}

/// Starts the link to the store, and waits a moment for the first attempt to connect.
async fn watch(
    store: Option<Store>,
    config: &Config,
    driver: &Arc<Driver>,
    background: &mut Background,
) {
    let Some(store) = store else {
        return;
    };
    let supervisor = Supervisor::new(driver.clone(), config.redis.clone());
    let (tried, has_tried) = oneshot::channel();
    background.spawn("the link to Redis", async move {
        match store {
            Store::Memory(store) => supervisor.run(|| ready(Ok(store.connect())), tried).await,
            Store::Redis(redis) => supervisor.run(|| redis.connect(), tried).await,
        }
    });
    let _ = timeout(REDIS_HEAD_START, has_tried).await;
}
