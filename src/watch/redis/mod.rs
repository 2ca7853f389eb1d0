//! The link to a real Redis: one connection for reads and one for notifications.
//!
//! It sends only AUTH, SELECT, MGET, SUBSCRIBE, UNSUBSCRIBE and PING, and HELLO or ROLE where it
//! has to tell a primary from a replica. It never writes.

mod dial;
mod search;
mod sentinel;
mod survey;

use std::{future::ready, sync::Arc, time::Duration};

use futures_util::{StreamExt, TryFutureExt, stream};
use redis::{
    Value,
    aio::{PubSubSink, PubSubStream},
    cmd,
};
use tokio::try_join;

use self::{
    dial::{Commands, Dialer, fault},
    search::Route,
    sentinel::Sentinels,
};
use super::{
    Fault, Revision, Token,
    link::{Connected, Link, Notification},
    supervisor::within,
};
use crate::{
    config::{Address, ConfigError, RedisSettings, RedisTarget},
    telemetry::Metrics,
};

pub struct Redis {
    primary: Primary,
    dialer: Dialer,
    timeout: Duration,
}

enum Primary {
    Fixed(Address),
    Elected(Arc<Sentinels>),
}

/// What a server has to be, and to remain.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Primary,
    Any,
}

type Opened = (RedisLink, PubSubStream);

impl Redis {
    /// `None` if the settings name no Redis. Reads the files that they name, and connects nowhere.
    pub fn new(settings: &RedisSettings, metrics: &Metrics) -> Result<Option<Self>, ConfigError> {
        let (primary, tls) = match settings.target() {
            None => return Ok(None),
            Some(RedisTarget::Direct(url)) => {
                let server = url.as_server();
                (Primary::Fixed(server.address), server.tls)
            }
            Some(RedisTarget::Sentinel(sentinel)) => (
                Primary::Elected(Arc::new(Sentinels::new(sentinel, settings, metrics)?)),
                false,
            ),
        };
        let dialer = Dialer::new(
            settings.login(),
            tls,
            settings.tls.as_ref(),
            &metrics.watch.redis,
        )
        .map_err(ConfigError::on("redis"))?
        .with_database(settings.database());
        Ok(Some(Self {
            primary,
            dialer,
            timeout: settings.timeout,
        }))
    }

    pub async fn connect(&self) -> Result<Connected<RedisLink>, Fault> {
        let ((link, messages), failover) = match &self.primary {
            Primary::Fixed(name) => (self.open_fixed(name).await?, stream::pending().boxed()),
            Primary::Elected(sentinels) => {
                let open = |name, sentinel_has_tls| self.open_elected(name, sentinel_has_tls);
                let (election, opened) = sentinels.elect(open).await?;
                (opened, stream::once(election.overturned()).boxed())
            }
        };
        let notifications = messages
            .filter_map(|m| {
                ready(Notification::parse(
                    m.get_channel_name(),
                    m.get_payload_bytes(),
                ))
            })
            .map(Ok)
            .chain(stream::once(ready(Err(Fault::Closed))));
        Ok(Connected {
            link,
            notifications: stream::select(notifications, failover.map(Err)).boxed(),
        })
    }

    /// A name may cover the primary and its replicas, as a headless Service does. A replica then
    /// serves only if no primary can be used.
    async fn open_fixed(&self, name: &Address) -> Result<Opened, Fault> {
        let routes = self.dialer.resolve(name, self.timeout).await?;
        if routes.len() > 1 {
            match self.open_any(&routes, Role::Primary).await {
                Err(fault) if fault.met_replica() => {}
                outcome => return outcome,
            }
        }
        self.open_any(&routes, Role::Any).await
    }

    async fn open_elected(&self, name: Address, sentinel_has_tls: bool) -> Result<Opened, Fault> {
        let routes = self.dialer.resolve(&name, self.timeout).await?;
        let opened = self.open_any(&routes, Role::Primary).await;
        opened.map_err(|fault| match fault.cause() {
            "closed" if sentinel_has_tls && !self.dialer.has_tls() => {
                Fault::MayExpectTls(fault.into())
            }
            _ => fault,
        })
    }

    async fn open_any(&self, routes: &[Route], role: Role) -> Result<Opened, Fault> {
        let mut attempts = Vec::new();
        for route in routes {
            attempts.push(self.open(route, role).map_err(move |fault| fault.at(route)));
        }
        search::first(attempts).await
    }

    async fn open(&self, route: &Route, role: Role) -> Result<Opened, Fault> {
        let commands = within(self.timeout, self.dialer.commands(route)).await?;
        let subscriber = within(self.timeout, self.dialer.subscriber(route, &commands)).await?;
        let (subscriber, messages) = subscriber.split();
        let link = RedisLink {
            commands,
            subscriber,
            role,
        };
        within(self.timeout, link.rehearse()).await?;
        Ok((link, messages))
    }
}

pub struct RedisLink {
    commands: Commands,
    subscriber: PubSubSink,
    role: Role,
}

impl RedisLink {
    /// Tries each command once, so that a refusal shows before any poll depends on the link.
    async fn rehearse(&self) -> Result<(), Fault> {
        // Two keys, because a Redis Cluster refuses to read them together.
        let tokens = ["paddock-check-1", "paddock-check-2"].map(Token::new);
        self.read(&tokens).await?;
        self.subscribe(&tokens).await?;
        self.ping().await?;
        self.unsubscribe(&tokens).await
    }
}

fn channels(tokens: &[Token]) -> Vec<String> {
    tokens.iter().map(Token::channel).collect()
}

impl Link for RedisLink {
    async fn read(&self, tokens: &[Token]) -> Result<Vec<Option<Revision>>, Fault> {
        let keys: Vec<_> = tokens.iter().map(Token::key).collect();
        let values: Vec<Option<Vec<u8>>> = self.commands.run("MGET", cmd("MGET").arg(keys)).await?;
        Ok(values
            .into_iter()
            .map(|value| value.map(Revision::from))
            .collect())
    }

    async fn subscribe(&self, tokens: &[Token]) -> Result<(), Fault> {
        self.subscriber
            .clone()
            .subscribe(channels(tokens))
            .await
            .map_err(fault("SUBSCRIBE"))
    }

    async fn unsubscribe(&self, tokens: &[Token]) -> Result<(), Fault> {
        self.subscriber
            .clone()
            .unsubscribe(channels(tokens))
            .await
            .map_err(fault("UNSUBSCRIBE"))
    }

    async fn ping(&self) -> Result<(), Fault> {
        let (mut subscriber, ping) = (self.subscriber.clone(), cmd("PING"));
        let subscriber = async { subscriber.ping::<Value>().await.map_err(fault("PING")) };
        try_join!(subscriber, self.commands.run::<Value>("PING", &ping))?;
        if self.role == Role::Primary && self.commands.is_replica().await? {
            return Err(Fault::Replica);
        }
        Ok(())
    }
}
