//! The runners' queue keys, and GitLab's two operations on them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue, Pipeline};

use crate::Token;
use crate::token::random_hex;

const CHANNEL: &str = "workhorse:notifications";
const KEY_LIFETIME_SECONDS: u64 = 3600;
const TICKS_PER_ROUND_TRIP: usize = 500;
const REDIS_TIMEOUT: Duration = Duration::from_secs(2);
/// How long Redis is left alone after a failed connect, so that polls do not queue behind it.
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

/// Where the queue keys live.
pub struct Store {
    client: redis::Client,
    link: tokio::sync::Mutex<Link>,
    single_channel: bool,
    /// The value last seen for each runner, which stands in while Redis is away.
    remembered: Mutex<HashMap<Token, String>>,
}

enum Link {
    Up(MultiplexedConnection),
    Down { retry_at: Instant },
}

impl Store {
    /// Connects on first use, and again after any failure.
    pub fn redis(url: &str) -> Result<Self> {
        Ok(Self {
            client: redis::Client::open(url).context("not a Redis URL")?,
            link: Link::Down {
                retry_at: Instant::now(),
            }
            .into(),
            single_channel: false,
            remembered: Mutex::default(),
        })
    }

    /// Also publishes `key=value` on the one channel that Workhorse used before GitLab 15.4.
    pub fn with_single_channel(mut self) -> Self {
        self.single_channel = true;
        self
    }

    /// Returns the runner's value, creating it if there is none. Never extends its lifetime.
    pub(super) async fn ensure(&self, token: &Token) -> String {
        let stored = self.get_or_create(&token.queue_key()).await;
        let mut remembered = self.remembered.lock();
        let value = remembered.entry(token.clone()).or_insert_with(random_hex);
        if let Ok(stored) = stored {
            *value = stored;
        }
        value.clone()
    }

    /// Replaces each runner's value, then publishes it: two commands, as in GitLab.
    pub(super) async fn tick(&self, tokens: &[Token]) -> Result<()> {
        let mut outcome = Ok(());
        for tokens in tokens.chunks(TICKS_PER_ROUND_TRIP) {
            let mut commands = redis::pipe();
            for token in tokens {
                let (key, value) = (token.queue_key(), random_hex());
                commands.set_ex(&key, &value, KEY_LIFETIME_SECONDS).ignore();
                self.publish(&mut commands, &key, &value);
                self.remembered.lock().insert(token.clone(), value);
            }
            outcome = outcome.and(self.run(&commands).await);
        }
        outcome
    }

    async fn get_or_create(&self, key: &str) -> Result<String> {
        loop {
            if let (Some(value),) = self.run(redis::pipe().get(key)).await? {
                return Ok(value);
            }
            let value = random_hex();
            let mut create = redis::pipe();
            create
                .cmd("SET")
                .arg(key)
                .arg(&value)
                .arg("NX")
                .arg("EX")
                .arg(KEY_LIFETIME_SECONDS);
            if let (true,) = self.run(&create).await? {
                let mut announce = redis::pipe();
                self.publish(&mut announce, key, &value);
                self.run::<()>(&announce).await?;
                return Ok(value);
            }
        }
    }

    fn publish(&self, commands: &mut Pipeline, key: &str, value: &str) {
        commands.publish(format!("{CHANNEL}:{key}"), value).ignore();
        if self.single_channel {
            commands.publish(CHANNEL, format!("{key}={value}")).ignore();
        }
    }

    async fn run<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T> {
        let reply = commands.query_async(&mut self.connection().await?).await;
        if reply.is_err() {
            let mut link = self.link.lock().await;
            if matches!(*link, Link::Up(_)) {
                *link = Link::Down {
                    retry_at: Instant::now(),
                };
            }
        }
        Ok(reply?)
    }

    async fn connection(&self) -> Result<MultiplexedConnection> {
        let mut link = self.link.lock().await;
        match &*link {
            Link::Up(connection) => return Ok(connection.clone()),
            Link::Down { retry_at } => ensure!(Instant::now() >= *retry_at, "Redis is away"),
        }
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(REDIS_TIMEOUT))
            .set_response_timeout(Some(REDIS_TIMEOUT));
        let connected = self
            .client
            .get_multiplexed_async_connection_with_config(&config)
            .await;
        *link = match &connected {
            Ok(connection) => Link::Up(connection.clone()),
            Err(_) => Link::Down {
                retry_at: Instant::now() + RECONNECT_PAUSE,
            },
        };
        connected.context("cannot connect to Redis")
    }
}
