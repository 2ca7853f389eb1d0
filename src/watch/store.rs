//! A store inside the process, for running without Redis.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{
    Fault, Revision, Token,
    link::{Connected, Link, Notification},
};

/// Stands in for GitLab's Redis when the proxy and a simulated GitLab share a process.
///
/// Keys are named as in Redis: `runner:build_queue:<token>`. Clones share their contents.
#[derive(Clone, Default)]
pub struct MemoryStore(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    values: HashMap<String, String>,
    subscribers: Vec<Weak<Subscriber>>,
}

struct Subscriber {
    tokens: Mutex<HashSet<Token>>,
    inbox: mpsc::UnboundedSender<Notification>,
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// The value of `key`, like `GET`.
    pub fn get(&self, key: &str) -> Option<String> {
        self.0.lock().values.get(key).cloned()
    }

    /// Stores a value and tells nobody, like `SET`.
    pub fn set(&self, key: &str, value: &str) {
        self.0.lock().values.insert(key.into(), value.into());
    }

    /// Tells the watchers of `key`, like `PUBLISH` on its channel.
    pub fn publish(&self, key: &str, value: &str) {
        let Some(token) = key.strip_prefix(Token::KEY_PREFIX).map(Token::new) else {
            return;
        };
        self.0.lock().subscribers.retain(|subscriber| {
            let Some(subscriber) = subscriber.upgrade() else {
                return false;
            };
            let notification = || Notification {
                token: token.clone(),
                payload: value.into(),
            };
            !subscriber.tokens.lock().contains(&token)
                || subscriber.inbox.send(notification()).is_ok()
        });
    }

    pub(crate) fn connect(&self) -> Connected<MemoryLink> {
        let (inbox, mut received) = mpsc::unbounded_channel();
        let subscriber = Arc::new(Subscriber {
            tokens: Mutex::default(),
            inbox,
        });
        self.0.lock().subscribers.push(Arc::downgrade(&subscriber));
        Connected {
            link: MemoryLink {
                store: self.clone(),
                subscriber,
            },
            notifications: stream::poll_fn(move |cx| received.poll_recv(cx))
                .map(Ok)
                .boxed(),
        }
    }
}

pub struct MemoryLink {
    store: MemoryStore,
    subscriber: Arc<Subscriber>,
}

impl Link for MemoryLink {
    async fn read(&self, tokens: &[Token]) -> Result<Vec<Option<Revision>>, Fault> {
        Ok(tokens
            .iter()
            .map(|token| self.store.get(&token.key()).map(Revision::from))
            .collect())
    }

    async fn change(&self, ended: &[Token], begun: &[Token]) -> Result<(), Fault> {
        let mut subscribed = self.subscriber.tokens.lock();
        for token in ended {
            subscribed.remove(token);
        }
        subscribed.extend(begun.iter().cloned());
        Ok(())
    }

    async fn check(&self) -> Result<(), Fault> {
        Ok(())
    }

    async fn ping_subscriber(&self) -> Result<(), Fault> {
        Ok(())
    }
}
