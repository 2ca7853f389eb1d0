//! The link to a real Redis: one connection for reads and one for notifications.
//!
//! It sends only AUTH, SELECT, MGET, SUBSCRIBE, UNSUBSCRIBE and PING, and HELLO or ROLE to tell a
//! primary from a replica. It never writes.
//!
//! A node that GitLab has left goes on answering, and its keys never change. So a link also ends
//! when its node is [no longer the one to use](locator), or [changes its role](node).

mod dial;
mod locator;
mod node;
mod role;
mod route;
mod sentinel;
mod survey;

use std::{future::ready, sync::Arc};

use futures_util::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use tokio::{select, sync::watch};
use tracing::info;

use self::{
    locator::{Located, Locator},
    node::Node,
};
use super::{
    Fault,
    link::{Connected, Notification},
};
use crate::{
    config::{ConfigError, RedisSettings},
    telemetry::{Metrics, status::RedisHistory},
};

/// Clones share their settings.
#[derive(Clone)]
pub struct Redis {
    locator: watch::Sender<Arc<Locator>>,
    /// The node that the log named last.
    logged: Arc<Mutex<String>>,
    history: Arc<RedisHistory>,
}

impl Redis {
    /// `None` if the settings name no Redis. Reads the files that they name, and connects nowhere.
    pub fn new(settings: &RedisSettings, metrics: &Metrics) -> Result<Option<Self>, ConfigError> {
        Ok(Locator::new(settings, metrics)?.map(|locator| Self {
            locator: watch::Sender::new(locator.into()),
            logged: Arc::default(),
            history: metrics.watch.history.clone(),
        }))
    }

    /// Ends the link if `settings` name another server, or another way to log in to it.
    pub fn reconfigure(
        &self,
        settings: &RedisSettings,
        metrics: &Metrics,
    ) -> Result<(), ConfigError> {
        let old = self.locator();
        let new = old.settings.with_server_of(settings);
        if new != old.settings
            && let Some(locator) = Locator::new(&new, metrics)?
        {
            self.locator.send_replace(locator.into());
        }
        Ok(())
    }

    /// Follows the certificate files of the present settings, if they have any, until dropped.
    pub async fn maintain(&self, metrics: &Metrics) {
        self.locator().keep_renewed(metrics).await;
    }

    pub async fn connect(&self) -> Result<Connected<Node>, Fault> {
        let mut locators = self.locator.subscribe();
        let locator = locators.borrow_and_update().clone();
        let Located {
            node,
            messages,
            superseded,
        } = select! {
            located = locator.locate() => located?,
            _ = locators.changed() => return Err(Fault::Reconfigured),
        };
        self.log(&node);
        (self.history).on_link(node.route.to_string(), node.role.to_string());
        let superseded = async move {
            select! {
                fault = superseded => Err(fault),
                _ = locators.changed() => Err(Fault::Reconfigured),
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
            link: node,
            notifications: stream::select(notifications, superseded.into_stream()).boxed(),
        })
    }

    fn locator(&self) -> Arc<Locator> {
        self.locator.borrow().clone()
    }

    fn log(&self, Node { route, role, .. }: &Node) {
        let (mut logged, found) = (self.logged.lock(), format!("{route} {role}"));
        if *logged != found {
            info!(node = %route, %role, "found Redis");
            *logged = found;
        }
    }
}
