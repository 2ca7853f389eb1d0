//! One task for each client connection, and what all of them share.

use std::{sync::Arc, time::Duration};

use tokio::time::timeout;

use super::{
    Parts,
    admission::Admission,
    handshake, http1, http2,
    listener::Accepted,
    parts::Door,
    router::{Peer, Router},
    wire::Wire,
};
use crate::{
    Config,
    config::Timeouts,
    lifecycle::{InFlight, Lifecycle, Work},
    telemetry::{Metrics, Throttle},
    watch::Watcher,
};

/// The whole life of a connection that is past the limit.
const REFUSAL: Duration = Duration::from_secs(2);

pub struct Shared {
    pub router: Router,
    pub admission: Admission,
    pub lifecycle: Arc<Lifecycle>,
    pub metrics: Arc<Metrics>,
    pub timeouts: Timeouts,
    pub header_bytes: u32,
    pub complaints: Throttle,
}

impl Shared {
    pub fn new(
        config: &Config,
        parts: &Parts,
        watcher: Option<Arc<Watcher>>,
        admission: Admission,
        lifecycle: &Arc<Lifecycle>,
    ) -> Self {
        parts
            .metrics
            .server
            .connection_limit
            .set(admission.limit() as i64);
        Self {
            router: Router::new(config, parts, watcher, lifecycle),
            admission,
            lifecycle: lifecycle.clone(),
            metrics: parts.metrics.clone(),
            timeouts: config.timeouts,
            header_bytes: config.limits.header_bytes,
            complaints: Throttle::default(),
        }
    }
}

pub struct Connection {
    pub wire: Wire,
    pub peer: Peer,
    pub shared: Arc<Shared>,
    _open: InFlight,
}

pub fn spawn(accepted: Accepted, door: Arc<Door>, shared: Arc<Shared>, is_refused: bool) {
    let open = shared.lifecycle.begin(Work::Connection);
    // A task is as large as its largest state, for life. So the brief states are boxed.
    let opening = Box::pin(async move {
        let (stream, peer) = handshake::perform(accepted, &door, &shared, is_refused).await?;
        Some(Connection {
            wire: Wire {
                stream,
                unread: Vec::new(),
            },
            peer,
            shared,
            _open: open,
        })
    });
    let serving = async move {
        let Some(mut connection) = opening.await else {
            return;
        };
        if connection.wire.stream.alpn() == Some(b"h2")
            || http1::serve(&mut connection).await.is_http2()
        {
            Box::pin(http2::serve(&mut connection)).await;
        }
    };
    if is_refused {
        tokio::spawn(timeout(REFUSAL, serving));
    } else {
        tokio::spawn(serving);
    }
}
