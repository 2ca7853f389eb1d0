//! Finding the node that GitLab writes to, and noticing when that is another one.

use std::sync::Arc;

use futures_util::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, join_all, select_all},
};
use redis::aio::PubSubStream;

use super::{
    dial::{Dialer, tls_client},
    node::Node,
    role::Wanted,
    route::{self, Route},
    sentinel::Sentinels,
};
use crate::{
    config::{Address, ConfigError, RedisSettings, RedisTarget},
    telemetry::Metrics,
    watch::Fault,
};

pub struct Locator {
    pub settings: RedisSettings,
    primary: Primary,
    dialer: Dialer,
}

enum Primary {
    Named(Address),
    Elected(Arc<Sentinels>),
}

pub struct Located {
    pub node: Node,
    pub messages: PubSubStream,
    /// Resolves when the node's name leads elsewhere, or Sentinel names another node.
    pub superseded: BoxFuture<'static, Fault>,
}

type Opened = (Node, PubSubStream);

impl Locator {
    /// `None` if the settings name no Redis.
    pub fn new(settings: &RedisSettings, metrics: &Metrics) -> Result<Option<Self>, ConfigError> {
        let (primary, url_has_tls) = match settings.target() {
            None => return Ok(None),
            Some(RedisTarget::Direct(url)) => {
                let server = url.as_server();
                (Primary::Named(server.address), server.tls)
            }
            Some(RedisTarget::Sentinel(sentinel)) => (
                Primary::Elected(Arc::new(Sentinels::new(sentinel, settings, metrics)?)),
                false,
            ),
        };
        let dialer = tls_client(url_has_tls, settings.tls.as_ref())
            .and_then(|tls| Dialer::new(settings.login(), tls, &metrics.watch.redis))
            .map_err(ConfigError::on("redis"))?
            .with_database(settings.database());
        Ok(Some(Self {
            settings: settings.clone(),
            primary,
            dialer,
        }))
    }

    pub async fn keep_renewed(&self, metrics: &Metrics) {
        let for_sentinels = match &self.primary {
            Primary::Named(_) => None,
            Primary::Elected(sentinels) => sentinels.tls.as_ref(),
        };
        let clients = self.dialer.tls.iter().chain(for_sentinels);
        join_all(clients.map(|tls| tls.keep_renewed(metrics))).await;
    }

    pub async fn locate(&self) -> Result<Located, Fault> {
        let ((node, messages), overturned) = match &self.primary {
            Primary::Named(name) => (self.open_named(name).await?, None),
            Primary::Elected(sentinels) => {
                let open = |name, sentinel_has_tls| self.open_elected(name, sentinel_has_tls);
                let (election, opened) = sentinels.elect(open).await?;
                (opened, Some(election.overturned().boxed()))
            }
        };
        let moved = node.route.clone().moved(self.settings.ping_interval);
        let signs = overturned.into_iter().chain([moved.boxed()]);
        Ok(Located {
            node,
            messages,
            superseded: select_all(signs).map(|(fault, ..)| fault).boxed(),
        })
    }

    /// A name may cover the primary and its replicas, as a headless Service does. A replica then
    /// serves only if no primary can be used.
    async fn open_named(&self, name: &Address) -> Result<Opened, Fault> {
        let routes = self.dialer.resolve(name).await?;
        if routes.len() > 1 {
            match self.open_any(&routes, Wanted::Primary).await {
                Err(fault) if fault.met_replica() => {}
                outcome => return outcome,
            }
        }
        self.open_any(&routes, Wanted::PrimaryOrReplica).await
    }

    async fn open_elected(&self, name: Address, sentinel_has_tls: bool) -> Result<Opened, Fault> {
        let routes = self.dialer.resolve(&name).await?;
        let opened = self.open_any(&routes, Wanted::Primary).await;
        opened.map_err(|fault| match fault.cause() {
            "closed" if sentinel_has_tls && self.dialer.tls.is_none() => {
                Fault::MayExpectTls(fault.into())
            }
            _ => fault,
        })
    }

    async fn open_any(&self, routes: &[Route], wanted: Wanted) -> Result<Opened, Fault> {
        let mut attempts = Vec::new();
        for route in routes {
            let opened = Node::open(&self.dialer, route, wanted, self.settings.timeout);
            attempts.push(opened.map_err(move |fault| fault.at(route)));
        }
        route::first(attempts).await
    }
}
