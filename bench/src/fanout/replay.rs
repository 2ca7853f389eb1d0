//! Sends Redis what one Workhorse process would, without being one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use parking_lot::Mutex;
use redis::AsyncTypedCommands;
use redis::aio::{MultiplexedConnection, PubSubSink, PubSubStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::Token;
use crate::gitlab::GitLab;
use crate::rig::Backend;

const CHANNEL_PREFIX: &str = "workhorse:notifications:";

/// The parked poll of each key. Every runner here has its own token, so there is at most one.
type Waiters = Arc<Mutex<HashMap<String, oneshot::Sender<()>>>>;

/// Each poll subscribes to its key's channel, and unsubscribes when it ends.
pub struct Replay {
    subscriber: PubSubSink,
    commands: MultiplexedConnection,
    waiters: Waiters,
    gitlab: GitLab,
    poll_duration: Duration,
    _listener: JoinSet<()>,
}

impl Replay {
    pub async fn start(backend: &Backend, poll_duration: Duration) -> Result<Self> {
        let client = redis::Client::open(backend.redis.url())?;
        let (subscriber, messages) = client.get_async_pubsub().await?.split();
        let waiters = Waiters::default();
        let mut listener = JoinSet::new();
        listener.spawn(listen(messages, waiters.clone()));
        Ok(Self {
            subscriber,
            commands: backend.redis.connect().await?,
            waiters,
            gitlab: backend.gitlab.clone(),
            poll_duration,
            _listener: listener,
        })
    }

    /// Holds the poll, or passes it to GitLab and returns the new value.
    pub async fn poll(&self, token: &Token, last_update: &str) -> Result<Option<String>> {
        let key = token.queue_key();
        let (wake, woken) = oneshot::channel();
        self.waiters.lock().insert(key.clone(), wake);

        let (mut subscriber, mut commands) = (self.subscriber.clone(), self.commands.clone());
        let channel = format!("{CHANNEL_PREFIX}{key}");
        // Workhorse does not wait for the subscription before it reads, so Redis may wake once
        // for both.
        let ((), value) = tokio::try_join!(subscriber.subscribe(&channel), commands.get(&key))?;

        let is_current = value.as_deref() == Some(last_update);
        if is_current {
            let _woken_or_expired = timeout(self.poll_duration, woken).await;
        }
        self.waiters.lock().remove(&key);
        subscriber.unsubscribe(channel).await?;
        Ok(match is_current {
            true => None,
            false => Some(self.gitlab.last_update(token).await),
        })
    }
}

async fn listen(mut messages: PubSubStream, waiters: Waiters) {
    while let Some(message) = messages.next().await {
        let key = message.get_channel_name().strip_prefix(CHANNEL_PREFIX);
        if let Some(wake) = key.and_then(|key| waiters.lock().remove(key)) {
            let _ = wake.send(());
        }
    }
}
