//! What becomes of a request, whichever version of HTTP brought it.

mod hops;
mod intake;
mod origin;
mod proxy;
mod request_body;
mod response;
mod route;
mod routed;
mod strangers;
mod target;

use std::sync::Arc;

use arc_swap::ArcSwap;
use hyper::{Request, Response, StatusCode, Version};

#[cfg(any(test, fuzzing))]
pub use self::origin::fuzz as fuzz_forwarded_addresses;
use self::{
    intake::{Envelope, Intake},
    origin::{Listing, Trust},
    proxy::Proxy,
    route::Route,
    strangers::Strangers,
};
pub use self::{
    origin::Peer,
    proxy::STREAM_WINDOW,
    request_body::RequestBody,
    response::{ResponseBody, refusal},
    routed::{Arrival, Framing, Routed, Tunnel},
};
use super::{capacity::Capacity, traffic::Traffic};
use crate::{
    config::{Config, UrlRoot},
    poll::{PollSource, Polls},
    process::Process,
    telemetry::{Outcome, Record, RequestFields},
    upstream::{Pools, headers},
};

pub struct Router {
    pub polls: Polls,
    root: UrlRoot,
    intake: Intake,
    pools: Arc<ArcSwap<Pools>>,
    policy: ArcSwap<Policy>,
    proxy: Proxy,
    strangers: Strangers,
    process: Process,
}

/// What a reload can change.
struct Policy {
    trust: Arc<Trust>,
    logs_access: bool,
}

impl Policy {
    fn new(config: &Config) -> Arc<Self> {
        Arc::new(Self {
            trust: Trust::new(&config.trusted_proxies).into(),
            logs_access: config.log.access,
        })
    }
}

impl Router {
    pub fn new(
        config: &Config,
        polls: Polls,
        pools: Arc<ArcSwap<Pools>>,
        capacity: Arc<Capacity>,
        process: &Process,
    ) -> Self {
        // A refused runner sends its three polls between two scrapes, so these must start at zero.
        for status in [403, 429] {
            let route = Route::JobRequest.labels();
            process
                .metrics
                .http
                .with_series(route, "post", status, |_| {});
        }
        Self {
            polls,
            root: config.relative_url_root.clone(),
            intake: Intake {
                process: process.clone(),
                timeout: config.timeouts.poll_body,
            },
            pools,
            policy: ArcSwap::new(Policy::new(config)),
            proxy: Proxy::new(capacity, config.timeouts.stall, process),
            strangers: Strangers::default(),
            process: process.clone(),
        }
    }

    pub fn reconfigure(&self, config: &Config) {
        self.policy.store(Policy::new(config));
        self.polls.reconfigure(config);
    }

    pub fn trust(&self) -> Arc<Trust> {
        self.policy.load().trust.clone()
    }

    pub async fn route(&self, request: Request<RequestBody>, peer: &Peer) -> Routed {
        let (mut head, body) = request.into_parts();
        let checked = target::normalize(&mut head);
        let route = Route::of(&head.method, head.uri.path(), &self.root);
        let policy = self.policy.load();
        let peer = &policy.trust.review(peer);
        // Read before hop-by-hop headers are removed and written after, or a client could have
        // its address struck out by listing the header under `Connection`.
        let origin = policy.trust.identify(&head.headers, peer);
        let fields = || RequestFields::new(&head, origin.id(), origin.client, origin.port);
        let fields = policy.logs_access.then(fields);
        drop(policy);
        let metrics = &self.process.metrics;
        let mut record = Record::begin(metrics, route.labels(), &head.method, fields);
        let is_stream = head.version == Version::HTTP_2;
        let envelope = route.is_poll().then(|| {
            record.mark_as_poll();
            Envelope {
                framing: Framing::of(&head),
                source: PollSource {
                    client: origin.client,
                    is_relayed: route == Route::JobRouterRequest,
                },
                is_refused: peer.is_refused,
                is_stream,
            }
        });
        if let Err(flaw) = checked {
            metrics.server.refuse(flaw.reason);
            let response = refusal(flaw.status, flaw.problem);
            return match envelope {
                Some(_) => intake::turn_away(response, Outcome::Refused, record),
                None => Routed::local(response, record),
            };
        }

        headers::prepare_request(&mut head);
        if let Some(envelope) = envelope {
            if let Some(stranger) = origin.disbelieved {
                self.strangers.report(stranger);
            }
            origin.write_to(&mut head.headers, peer, Listing::Client);
            return self.intake.read(head, body, envelope, record).await;
        }
        origin.write_to(&mut head.headers, peer, Listing::Hops);
        let pool = self.pools.load().default.clone();
        let (status, problem) = match pool {
            _ if peer.is_refused => (StatusCode::SERVICE_UNAVAILABLE, "too many connections"),
            Some(pool) => {
                return self
                    .proxy
                    .forward(head, body, is_stream, record, &pool)
                    .await;
            }
            None => (StatusCode::NOT_FOUND, "only job requests are served here"),
        };
        Routed::local(refusal(status, problem), record)
    }

    /// The whole answer to a request for which there is not even the memory to route it.
    pub fn too_full_for<B>(&self, request: &Request<B>) -> Response<()> {
        let route = Route::of(request.method(), request.uri().path(), &self.root);
        let response = match route.is_poll() {
            true => response::for_poll(response::empty(StatusCode::NO_CONTENT)),
            false => refusal(StatusCode::SERVICE_UNAVAILABLE, ""),
        };
        response.map(drop)
    }

    /// Serves a poll inside hyper, which drops this future if the runner leaves.
    pub async fn serve_in_place(
        &self,
        mut arrival: Arrival,
        traffic: &Arc<Traffic>,
    ) -> Response<ResponseBody> {
        let (record, caller) = (&mut arrival.record, &mut &**traffic);
        let answer = self.polls.serve(arrival.poll, record, caller).await;
        if answer.has_job() {
            // A write to a closed socket or stream succeeds. Unwritten, the job can be handed back.
            Box::pin(traffic.catch_up()).await;
        }
        ResponseBody::of_answer(answer, arrival.record, traffic)
    }
}
