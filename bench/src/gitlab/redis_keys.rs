//! The queue keys in a real Redis.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue, Pipeline};
use tokio::sync::Mutex;

use crate::Token;
use crate::token::random_hex;

const CHANNEL: &str = "workhorse:notifications";
const KEY_LIFETIME_SECONDS: u64 = 3600;
const TICKS_PER_ROUND_TRIP: usize = 500;
const REDIS_TIMEOUT: Duration = Duration::from_secs(2);
/// How long Redis is left alone after a failed connect, so that polls do not queue behind it.
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

pub(super) struct RedisKeys {
    client: parking_lot::Mutex<redis::Client>,
    link: Mutex<Link>,
    pub single_channel: bool,
}

enum Link {
    Up(MultiplexedConnection),
    Down { retry_at: Instant },
}

impl RedisKeys {
    pub fn new(url: &str) -> Result<Self> {
        Ok(Self {
            client: client(url)?.into(),
            link: Mutex::new(Link::Down {
                retry_at: Instant::now(),
            }),
            single_channel: false,
        })
    }

    pub async fn follow(&self, url: &str) -> Result<()> {
        *self.client.lock() = client(url)?;
        *self.link.lock().await = Link::Down {
            retry_at: Instant::now(),
        };
        Ok(())
    }

    pub async fn replace(&self, values: &[(Token, String)]) -> Result<()> {
        for values in values.chunks(TICKS_PER_ROUND_TRIP) {
            let mut commands = redis::pipe();
            for (token, value) in values {
                let key = token.queue_key();
                commands.set_ex(&key, value, KEY_LIFETIME_SECONDS).ignore();
                self.publish(&mut commands, &key, value);
            }
            self.run::<()>(&commands).await?;
        }
        Ok(())
    }

    pub async fn get_or_create(&self, key: &str) -> Result<String> {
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

    /// Rails' client reconnects once, so a connection that died while idle costs no request.
    async fn run<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T> {
        if let Ok(reply) = self.attempt(commands).await {
            return Ok(reply);
        }
        self.attempt(commands).await
    }

    async fn attempt<T: FromRedisValue>(&self, commands: &Pipeline) -> Result<T> {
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
        let client = self.client.lock().clone();
        let connected = client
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

fn client(url: &str) -> Result<redis::Client> {
    redis::Client::open(url).context("not a Redis URL")
}
