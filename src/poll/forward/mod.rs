//! Taking a poll through the gate to the jobs pool, and what GitLab's answer tells of the setup.

mod exchange;
mod hand_back;
mod job;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use arc_swap::ArcSwap;
use hyper::Request;
use tokio::select;
use tracing::warn;

#[cfg(any(test, fuzzing))]
pub use self::job::fuzz as fuzz_job;
pub use self::{exchange::FromGitLab, job::Job};
use self::{
    exchange::{Exchange, Exchanged, GatePlace},
    hand_back::HandBack,
    job::WrittenPoll,
};
use super::{
    gate::{Flow, Gate, Lane},
    request::{Claim, POLLING_HEADER, Poll},
    room::{Search, SearchResult},
    runner::{Runner, unless_interrupted},
};
use crate::{
    config::{Config, UrlRoot},
    lifecycle::Work,
    memory::Ceiling,
    process::Process,
    telemetry::{Held, Outcome, Reason, Record, Refusal, Throttle},
    upstream::{Attempts, Error, Outgoing, Pools},
};

pub struct Forwarder {
    gate: Arc<Gate>,
    pools: Arc<ArcSwap<Pools>>,
    root: UrlRoot,
    hands_back: AtomicBool,
    process: Process,
    complaints: Throttle,
}

/// Why a poll has no answer from GitLab.
pub enum NoAnswer {
    Failed(Error),
    /// It was shed or drained before it was written, or its runner left.
    Stopped(Outcome),
}

impl From<Outcome> for NoAnswer {
    fn from(outcome: Outcome) -> Self {
        Self::Stopped(outcome)
    }
}

impl Forwarder {
    pub fn new(config: &Config, pools: Arc<ArcSwap<Pools>>, process: &Process) -> Self {
        Self {
            gate: Gate::new(config.gate, process.metrics.clone()),
            pools,
            root: config.relative_url_root.clone(),
            hands_back: config.poll.hand_back.into(),
            process: process.clone(),
            complaints: Throttle::default(),
        }
    }

    pub fn reconfigure(&self, config: &Config) {
        self.gate.reconfigure(config.gate);
        self.hands_back.store(config.poll.hand_back, Relaxed);
    }

    pub async fn forward(
        &self,
        poll: &Poll,
        reason: Reason,
        search: Option<&Search<'_>>,
        record: &mut Record,
        runner: &mut impl Runner,
    ) -> Result<Box<FromGitLab>, NoAnswer> {
        let Process {
            lifecycle,
            metrics,
            budget,
        } = &self.process;
        let _proxying = Held::new(&metrics.poll.proxying);
        let lane = match reason {
            Reason::Dispatched | Reason::KeyChanged => Lane::Known,
            _ => Lane::Unknown,
        };
        let flow = Flow {
            lane,
            token: poll.claim.token().cloned(),
            client: poll.client,
        };
        let is_woken = reason == Reason::Dispatched || poll.recalls.is_returning();
        let entering = self.gate.enter(flow, is_woken && lane == Lane::Known);
        let permit = unless_interrupted(lifecycle, runner, entering).await?;
        let mut permit = Some(permit.ok_or(Outcome::Shed)?);
        search.inspect(|search| search.passed_gate());

        let pool = self.pools.load().jobs.clone();
        let mut attempts = Attempts::default();
        loop {
            let lease = unless_interrupted(lifecycle, runner, pool.lease(&mut attempts)).await?;
            let lease = lease.map_err(NoAnswer::Failed)?;
            // GitLab must assign no job that there is no memory to receive.
            if !budget.fits(Ceiling::Serving, 0) {
                metrics.server.refuse(Refusal::Memory);
                return Err(Outcome::Shed.into());
            }
            if runner.has_left().await {
                return Err(Outcome::RunnerLeft.into());
            }

            record.explain(format_args!("writing the poll to {}", lease.endpoint()));
            record.has_searched = true;
            let request = poll.to_request();
            let exchange = Exchange {
                pool: pool.clone(),
                place: GatePlace {
                    permit,
                    pools: self.pools.clone(),
                },
                written_poll: self.written_poll(&request, record),
            };
            let exchange = tokio::spawn(exchange.run(lease, request));
            let exchanged = select! {
                biased;
                () = runner.departure() => return Err(Outcome::RunnerLeft.into()),
                exchanged = exchange => exchanged,
            };
            match exchanged.unwrap_or(Exchanged::Failed(Error::Unusable("its reader panicked"))) {
                Exchanged::Answered(answer) => {
                    record.explain(format_args!("GitLab answered {}", answer.response.status()));
                    record.job_id = answer.job.as_ref().and_then(Job::id);
                    self.diagnose(&poll.claim, reason, &answer);
                    return Ok(answer);
                }
                Exchanged::Failed(error) => return Err(NoAnswer::Failed(error)),
                Exchanged::Unsent(unused) => permit = unused,
            }
            record.has_searched = false;
            pool.retry(&mut attempts);
        }
    }

    fn written_poll(&self, request: &Request<Outgoing>, record: &Record) -> WrittenPoll {
        let hand_back = || HandBack::new(&self.pools, &self.root, request);
        WrittenPoll {
            manager: record.manager.clone(),
            request_id: request.headers().get("x-request-id").cloned(),
            hand_back: self.hands_back.load(Relaxed).then(hand_back),
            memory: self.process.budget.nothing(),
            metrics: self.process.metrics.clone(),
            _in_flight: self.process.lifecycle.begin(Work::ForwardedPoll),
        }
    }

    fn diagnose(&self, claim: &Claim, reason: Reason, answer: &FromGitLab) {
        let metrics = &self.process.metrics.poll;
        if answer.response.headers().contains_key(POLLING_HEADER) {
            metrics.upstream_long_polls.inc();
            if let Some(suppressed) = self.complaints.admit("long polls") {
                warn!(
                    suppressed,
                    "the jobs pool does long polling itself, so it may park forwarded polls again \
                     and hold up the gate and the drain; point --jobs-upstream at Puma"
                );
            }
        }

        // Revisions are random and never return. If GitLab still holds one that this Redis had
        // already lost, then GitLab is not using this Redis.
        if let (Claim::Complete { seen, .. }, Reason::KeyAbsent | Reason::KeyChanged) =
            (claim, reason)
            && answer.search_result() == SearchResult::Empty(seen.clone())
        {
            metrics.redis_mismatches.inc();
            if let Some(suppressed) = self.complaints.admit("wrong Redis") {
                warn!(
                    suppressed,
                    "GitLab hands out values that this Redis lacks, so polls cannot park; this is \
                     likely the wrong Redis or database: use the one that GitLab gives to Workhorse"
                );
            }
        }
    }
}
