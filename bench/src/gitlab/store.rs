//! The runners' queue keys, and GitLab's two operations on them.

use anyhow::Result;
use paddock::MemoryStore;
use parking_lot::Mutex;

use super::redis_keys::RedisKeys;
use crate::Token;
use crate::token::random_hex;

/// Where the queue keys live.
pub struct Store(Backend);

enum Backend {
    Redis(Box<RedisKeys>),
    /// Locked so that a tick cannot come between a read and a write.
    Memory(Mutex<MemoryStore>),
}

impl Store {
    /// Connects on first use, and again after any failure.
    pub fn redis(url: &str) -> Result<Self> {
        Ok(Self(Backend::Redis(RedisKeys::new(url)?.into())))
    }

    /// For a Paddock in this process. Its keys never expire.
    pub fn memory(store: MemoryStore) -> Self {
        Self(Backend::Memory(Mutex::new(store)))
    }

    /// Also publishes `key=value` on the one Redis channel that Workhorse used before 15.4.
    pub fn with_single_channel(mut self) -> Self {
        if let Backend::Redis(redis) = &mut self.0 {
            redis.single_channel = true;
        }
        self
    }

    /// Moves to another Redis, as Sentinel has Rails do after a failover.
    pub(super) async fn follow(&self, url: &str) -> Result<()> {
        match &self.0 {
            Backend::Redis(redis) => redis.follow(url).await,
            Backend::Memory(_) => anyhow::bail!("a store in memory has no Redis to leave"),
        }
    }

    /// Returns the runner's value, creating it if there is none. Never extends its lifetime.
    pub(super) async fn ensure(&self, token: &Token) -> Result<String> {
        let key = token.queue_key();
        match &self.0 {
            Backend::Redis(redis) => redis.get_or_create(&key).await,
            Backend::Memory(memory) => {
                let memory = memory.lock();
                Ok(memory.get(&key).unwrap_or_else(|| {
                    let value = random_hex();
                    memory.set(&key, &value);
                    value
                }))
            }
        }
    }

    /// Replaces each runner's value, then publishes it: two commands, as in GitLab.
    pub(super) async fn tick(&self, tokens: &[Token]) -> Result<()> {
        let values: Vec<_> = tokens
            .iter()
            .map(|token| (token.clone(), random_hex()))
            .collect();
        match &self.0 {
            Backend::Redis(redis) => redis.replace(&values).await?,
            Backend::Memory(memory) => {
                let memory = memory.lock();
                for (token, value) in &values {
                    memory.set(&token.queue_key(), value);
                    memory.publish(&token.queue_key(), value);
                }
            }
        }
        Ok(())
    }
}
