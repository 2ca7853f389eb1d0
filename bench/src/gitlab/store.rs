//! The runners' queue keys, and GitLab's two operations on them.

use std::collections::HashMap;

use anyhow::Result;
use paddock::MemoryStore;
use parking_lot::Mutex;

use super::redis_keys::RedisKeys;
use crate::Token;
use crate::token::random_hex;

/// Where the queue keys live.
pub struct Store {
    backend: Backend,
    /// The value last seen for each runner, which stands in while Redis is away.
    remembered: Mutex<HashMap<Token, String>>,
}

enum Backend {
    Redis(Box<RedisKeys>),
    Memory(MemoryStore),
}

impl Store {
    /// Connects on first use, and again after any failure.
    pub fn redis(url: &str) -> Result<Self> {
        Ok(Self::new(Backend::Redis(RedisKeys::new(url)?.into())))
    }

    /// For a Paddock in this process. Its keys never expire.
    pub fn memory(store: MemoryStore) -> Self {
        Self::new(Backend::Memory(store))
    }

    fn new(backend: Backend) -> Self {
        Self {
            backend,
            remembered: Mutex::default(),
        }
    }

    /// Also publishes `key=value` on the one Redis channel that Workhorse used before 15.4.
    pub fn with_single_channel(mut self) -> Self {
        if let Backend::Redis(redis) = &mut self.backend {
            redis.single_channel = true;
        }
        self
    }

    /// Returns the runner's value, creating it if there is none. Never extends its lifetime.
    pub(super) async fn ensure(&self, token: &Token) -> String {
        let key = token.queue_key();
        let stored = match &self.backend {
            Backend::Redis(redis) => redis.get_or_create(&key).await.ok(),
            Backend::Memory(memory) => {
                // Held so that a tick cannot come between the read and the write.
                let _exclusive = self.remembered.lock();
                if memory.get(&key).is_none() {
                    memory.set(&key, &random_hex());
                }
                memory.get(&key)
            }
        };
        let mut remembered = self.remembered.lock();
        let value = remembered.entry(token.clone()).or_insert_with(random_hex);
        if let Some(stored) = stored {
            *value = stored;
        }
        value.clone()
    }

    /// Replaces each runner's value, then publishes it: two commands, as in GitLab.
    pub(super) async fn tick(&self, tokens: &[Token]) -> Result<()> {
        let values: Vec<_> = tokens
            .iter()
            .map(|token| (token.clone(), random_hex()))
            .collect();
        self.remembered.lock().extend(values.iter().cloned());
        match &self.backend {
            Backend::Redis(redis) => redis.replace(&values).await?,
            Backend::Memory(memory) => {
                let _exclusive = self.remembered.lock();
                for (token, value) in &values {
                    memory.set(&token.queue_key(), value);
                    memory.publish(&token.queue_key(), value);
                }
            }
        }
        Ok(())
    }
}
