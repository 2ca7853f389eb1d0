//! The link to a real Redis: one connection for reads and one for notifications.
//!
//! It sends only AUTH, SELECT, MGET, SUBSCRIBE, UNSUBSCRIBE and PING, and never writes.

mod dial;
mod sentinel;
mod survey;

use std::{future::ready, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use redis::{Value, aio::PubSubSink, cmd};
use tokio::try_join;

use self::{
    dial::{Commands, Dialer, fault},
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
        let (address, failover) = match &self.primary {
            Primary::Fixed(address) => (address.clone(), stream::pending().boxed()),
            Primary::Elected(sentinels) => {
                let election = sentinels.clone().elect().await?;
                (
                    election.primary.clone(),
                    stream::once(election.overturned()).boxed(),
                )
            }
        };
        let both = async {
            try_join!(
                self.dialer.commands(&address),
                self.dialer.subscriber(&address)
            )
        };
        let (commands, subscriber) = within(self.timeout, both).await?;
        let (subscriber, messages) = subscriber.split();
        let link = RedisLink {
            commands,
            subscriber,
        };
        within(self.timeout, link.rehearse()).await?;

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
}

pub struct RedisLink {
    commands: Commands,
    subscriber: PubSubSink,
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
        try_join!(subscriber, self.commands.run::<Value>("PING", &ping)).map(drop)
    }
}
