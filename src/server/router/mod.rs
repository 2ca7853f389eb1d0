//! What becomes of a request, whichever version of HTTP brought it.

mod hops;
mod intake;
mod origin;
mod proxy;
mod reply;
mod route;
mod target;

use std::sync::Arc;

use bytes::Bytes;
use hyper::{Request, Response, StatusCode, body::Incoming};

use self::{intake::Intake, origin::Trust, route::Route};
pub use self::{
    intake::{Arrival, Framing},
    origin::Peer,
    proxy::Tunnel,
    reply::{PollReply, Reply, refusal},
};
use super::{Parts, connection::Shared};
use crate::{
    Config,
    config::UrlRoot,
    lifecycle::Lifecycle,
    poll::{Outcome, Polls},
    telemetry::{Record, Refusal, RequestFields},
    upstream::{Pool, headers},
    watch::Watcher,
};

pub struct Router {
    pub polls: Polls,
    pub trust: Trust,
    default_pool: Option<Arc<Pool>>,
    root: UrlRoot,
    logs_access: bool,
}

pub enum Handled {
    Reply(Response<Reply>),
    /// A poll that is read whole, for the connection to see through.
    Poll(Box<Arrival>),
    /// A 101, and what to join the connection to once it is written.
    Upgrade(Response<Reply>, Box<Tunnel>),
}

impl Handled {
    fn local(response: Response<Bytes>, record: Record) -> Self {
        Self::Reply(Reply::local(response, record))
    }
}

impl Router {
    pub fn new(
        config: &Config,
        parts: &Parts,
        watcher: Option<Arc<Watcher>>,
        lifecycle: &Arc<Lifecycle>,
    ) -> Self {
        Self {
            polls: Polls::new(
                config,
                watcher,
                parts.jobs_pool.clone(),
                lifecycle.clone(),
                parts.metrics.clone(),
            ),
            trust: Trust::new(&config.trusted_proxies),
            default_pool: parts.default_pool.clone(),
            root: config.relative_url_root.clone(),
            logs_access: config.log.access,
        }
    }

    pub async fn handle(
        &self,
        request: Request<Incoming>,
        peer: &Peer,
        shared: &Shared,
    ) -> Handled {
        let (mut head, body) = request.into_parts();
        let checked = target::normalize(&mut head);
        let route = Route::of(&head.method, head.uri.path(), &self.root);
        // Read before hop-by-hop headers are removed and written after, or a client could have
        // its address struck out by listing the header under `Connection`.
        let origin = self.trust.identify(&head.headers, peer);
        let fields = self
            .logs_access
            .then(|| RequestFields::new(&head, origin.id(), origin.client, origin.port));
        let record = Record::begin(&shared.metrics, route.labels(), &head.method, fields);
        let intake = route
            .is_poll()
            .then(|| Intake::new(&head, origin.client, peer, shared));
        if let Err(flaw) = checked {
            shared.metrics.server.refuse(Refusal::Malformed);
            let response = refusal(flaw.status, flaw.problem);
            return match intake {
                Some(intake) => intake.turn_away(response, Outcome::Refused, record),
                None => Handled::local(response, record),
            };
        }

        headers::prepare_request(&mut head);
        origin.write_to(&mut head.headers, peer);
        let (status, problem) = match (intake, &self.default_pool) {
            (Some(intake), _) => return intake.read(head, body, record).await,
            (None, _) if peer.is_refused => {
                (StatusCode::SERVICE_UNAVAILABLE, "too many connections")
            }
            (None, Some(pool)) => return proxy::forward(head, body, record, pool, shared).await,
            (None, None) => (StatusCode::NOT_FOUND, "only job requests are served here"),
        };
        Handled::local(refusal(status, problem), record)
    }
}
