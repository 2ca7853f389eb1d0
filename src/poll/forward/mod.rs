//! Writing a poll to the jobs pool, and what GitLab's answer tells of the setup.

mod assignment;
mod description;
mod exchange;
mod hand_back;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use arc_swap::ArcSwap;
use hyper::{Request, header::HeaderValue};
use tokio::select;
use tracing::warn;

#[cfg(any(test, fuzzing))]
pub use self::description::fuzz as fuzz_job;
pub use self::{assignment::Assignment, exchange::FromGitLab};
use self::{
    assignment::Witness,
    exchange::{Exchange, Exchanged},
    hand_back::HandBack,
};
use super::{
    caller::Caller,
    driver::Ticket,
    job_mark::JobMark,
    request::{POLLING_HEADER, Poll},
    scheduler::Finding,
};
use crate::{
    config::{Config, OnWake, UrlRoot},
    lifecycle::{Phase, Work},
    memory::Ceiling,
    process::Process,
    telemetry::{Outcome, Record, Refusal, Throttle},
    upstream::{Attempts, Error, Outgoing, Pools},
};

const LAST_UPDATE: &str = "x-gitlab-last-update";
/// GitLab's revisions have 32 characters. A long header could have a balancer refuse the job.
const LONGEST_MARKED: usize = 128;

pub struct Forwarder {
    pools: Arc<ArcSwap<Pools>>,
    root: UrlRoot,
    hands_back: AtomicBool,
    marks_jobs: AtomicBool,
    process: Process,
    complaints: Throttle,
}

/// Why a poll has no answer from GitLab.
pub enum NoAnswer {
    Failed(Error),
    /// It was shed or drained, or its caller left.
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
            pools,
            root: config.relative_url_root.clone(),
            hands_back: config.poll.hand_back.into(),
            marks_jobs: (config.poll.on_wake == OnWake::Recall).into(),
            process: process.clone(),
            complaints: Throttle::default(),
        }
    }

    pub fn reconfigure(&self, config: &Config) {
        self.hands_back.store(config.poll.hand_back, Relaxed);
        (self.marks_jobs).store(config.poll.on_wake == OnWake::Recall, Relaxed);
    }

    /// For a poll that has its place in the gate.
    pub async fn forward(
        &self,
        poll: &Poll,
        ticket: &Arc<Ticket>,
        record: &mut Record,
        caller: &mut impl Caller,
    ) -> Result<Box<FromGitLab>, NoAnswer> {
        let Process {
            lifecycle,
            metrics,
            budget,
        } = &self.process;
        let pool = self.pools.load().jobs.clone();
        let mut attempts = Attempts::default();
        loop {
            let lease = select! {
                biased;
                () = caller.departure() => return Err(Outcome::RunnerLeft.into()),
                () = lifecycle.reached(Phase::Draining) => return Err(Outcome::Drained.into()),
                lease = pool.lease(&mut attempts) => lease,
            };
            let lease = lease.inspect_err(|_| ticket.on_answer(&Finding::Unsent, None));
            let lease = lease.map_err(NoAnswer::Failed)?;
            // GitLab must assign no job that there is no memory to receive.
            if !budget.fits(Ceiling::Serving, 0) {
                metrics.server.refuse(Refusal::Memory);
                return Err(Outcome::Shed.into());
            }
            if caller.has_left().await {
                return Err(Outcome::RunnerLeft.into());
            }

            record.explain(format_args!("writing the poll to {}", lease.endpoint()));
            let request = poll.to_request();
            let exchange = Exchange {
                pool: pool.clone(),
                ticket: ticket.clone(),
                assignment: self.assignment(poll, &request, ticket),
                process: self.process.clone(),
            };
            let exchange = tokio::spawn(exchange.run(lease, request));
            let exchanged = select! {
                biased;
                () = caller.departure() => return Err(Outcome::RunnerLeft.into()),
                exchanged = exchange => exchanged,
            };
            match exchanged.map_err(|_| NoAnswer::Failed(Error::Unusable("its reader panicked")))? {
                Exchanged::Answered(mut answer) => {
                    record.explain(format_args!("GitLab answered {}", answer.response.status()));
                    record.poll.job_id = answer.job.as_ref().and_then(Assignment::job_id);
                    self.diagnose(&answer);
                    self.mark(&mut answer, poll);
                    return Ok(answer);
                }
                Exchanged::Cut(failure, job_id) => {
                    record.poll.job_id = job_id;
                    return Err(failure);
                }
                Exchanged::Unsent => pool.retry(&mut attempts),
            }
        }
    }

    fn assignment(
        &self,
        poll: &Poll,
        request: &Request<Outgoing>,
        ticket: &Arc<Ticket>,
    ) -> Assignment {
        let witness = Witness {
            ticket: ticket.clone(),
            name: poll.name.unwrap_or_default(),
            request_id: request.headers().get("x-request-id").cloned(),
            metrics: self.process.metrics.clone(),
            _in_flight: self.process.lifecycle.begin(Work::ForwardedPoll),
        };
        let hand_back = || HandBack::new(&self.pools, &self.root, request);
        let hand_back = self.hands_back.load(Relaxed).then(hand_back);
        Assignment::new(witness, hand_back, self.process.budget.nothing())
    }

    fn mark(&self, answer: &mut FromGitLab, poll: &Poll) {
        let Finding::Job { backlog, .. } = answer.finding else {
            return;
        };
        let seen = poll.claim.seen().filter(|_| self.marks_jobs.load(Relaxed));
        let marked = seen.map(|seen| JobMark::for_backlog(backlog).put_on(seen));
        let marked = marked.filter(|it| it.as_bytes().len() <= LONGEST_MARKED);
        if let Some(Ok(value)) = marked.map(|it| HeaderValue::from_bytes(it.as_bytes())) {
            let headers = answer.response.headers_mut();
            headers.entry(LAST_UPDATE).or_insert(value);
        }
    }

    fn diagnose(&self, answer: &FromGitLab) {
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
    }
}
