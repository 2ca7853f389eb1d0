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
    /// Apart from the dialer, whose lock would make every request wait its turn.
    open: parking_lot::Mutex<Option<MultiplexedConnection>>,
    dialer: Mutex<Dialer>,
    pub single_channel: bool,
}

struct Dialer {
    client: redis::Client,
    not_before: Instant,
}

impl Dialer {
    fn new(url: &str) -> Result<Self> {
        Ok(Self {
            client: redis::Client::open(url).context("not a Redis URL")?,
            not_before: Instant::now(),
        })
    }

    async fn dial(&mut self) -> Result<MultiplexedConnection> {
        ensure!(Instant::now() >= self.not_before, "Redis is away");
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(REDIS_TIMEOUT))
            .set_response_timeout(Some(REDIS_TIMEOUT));
        (self.client)
            .get_multiplexed_async_connection_with_config(&config)
            .await
            .inspect_err(|_| self.not_before = Instant::now() + RECONNECT_PAUSE)
            .context("cannot connect to Redis")
    }
}

impl RedisKeys {
    pub fn new(url: &str) -> Result<Self> {
        Ok(Self {
            open: Default::default(),
            dialer: Dialer::new(url)?.into(),
            single_channel: false,
        })
    }

    pub async fn follow(&self, url: &str) -> Result<()> {
        let mut dialer = self.dialer.lock().await;
        *dialer = Dialer::new(url)?;
        *self.open.lock() = None;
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
        Ok(reply.inspect_err(|_| *self.open.lock() = None)?)
    }

    async fn connection(&self) -> Result<MultiplexedConnection> {
        let open = || self.open.lock().clone();
        if let Some(connection) = open() {
            return Ok(connection);
        }
        let mut dialer = self.dialer.lock().await;
        // Whoever had the dialer may have connected.
        if let Some(connection) = open() {
            return Ok(connection);
        }
        let connection = dialer.dial().await?;
        Ok(self.open.lock().insert(connection).clone())
    }
}
