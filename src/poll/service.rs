//! A poll's way from its arrival to its answer.
//!
//! Until a poll is written upstream, a drain or its caller's departure ends it at any point.
//! After that, neither does.

use std::{ops::ControlFlow, sync::Arc};

use arc_swap::ArcSwap;
use tokio::select;

use super::{
    answer::Answer,
    caller::Caller,
    driver::{Driver, Ticket},
    forward::{Forwarder, NoAnswer},
    request::Poll,
    scheduler::{Arrival, Verdict, Waking},
};
use crate::{
    config::Config,
    memory::{Ceiling, Charge},
    process::Process,
    telemetry::{Label, Outcome, Reason, Record, WorkhorseStatus},
    upstream::Pools,
};

/// A parked poll's records in the scheduler, and its task.
const PARKED_BYTES: usize = 768;
/// The state of a poll whose answer is held, and that answer's head.
const HELD_BYTES: usize = 4096;

pub struct Polls {
    driver: Arc<Driver>,
    forwarder: Forwarder,
    process: Process,
}

/// All that is kept of a parked poll, since its request would be most of what it weighs.
struct Parked {
    ticket: Arc<Ticket>,
    _memory: Charge,
}

type Step = ControlFlow<Answer, Parked>;

impl Polls {
    pub fn new(
        config: &Config,
        driver: Arc<Driver>,
        pools: Arc<ArcSwap<Pools>>,
        process: &Process,
    ) -> Self {
        Self {
            driver,
            forwarder: Forwarder::new(config, pools, process),
            process: process.clone(),
        }
    }

    pub fn reconfigure(&self, config: &Config) {
        self.driver.reconfigure(config);
        self.forwarder.reconfigure(config);
    }

    /// Resolves once a drain has woken every poll that waited. Whatever can wait for that should,
    /// so that the 204s go first.
    pub async fn all_released(&self) {
        self.driver.all_released.wait().await;
    }

    /// This future is what a parked poll costs, so whatever is large and brief in it is boxed.
    pub async fn serve(
        &self,
        poll: Box<Poll>,
        record: &mut Record,
        caller: &mut impl Caller,
    ) -> Answer {
        let parked = match Box::pin(self.arrive(poll, record, caller)).await {
            ControlFlow::Break(answer) => return answer,
            ControlFlow::Continue(parked) => parked,
        };
        let verdict = next_verdict(&parked.ticket, caller).await;
        self.answer(verdict, &parked.ticket, record)
    }

    /// Answers the poll, at once or from GitLab, or else parks it.
    async fn arrive(&self, poll: Box<Poll>, record: &mut Record, caller: &mut impl Caller) -> Step {
        let Process {
            budget, metrics, ..
        } = &self.process;
        let ticket = self.driver.on_arrival(Arrival {
            claim: &poll.claim,
            name: poll.name,
            client: poll.client,
            recalls: poll.recalls,
            may_park: budget.fits(Ceiling::Parking, 0),
        });
        record.poll.name = poll.name.unwrap_or_default();

        let verdict = next_verdict(&ticket, caller).await;
        let Verdict::Queue(reason) = verdict else {
            return self.park_or_answer(verdict, ticket, record);
        };
        metrics.poll.statuses.count(reason.into());
        record.poll.reason = Some(reason);
        let why = reason.label();
        record.explain(format_args!("taking the poll to the gate: {why}"));
        let verdict = next_verdict(&ticket, caller).await;
        let Verdict::Forward { waited } = verdict else {
            return self.park_or_answer(verdict, ticket, record);
        };
        let waits = &metrics.poll.gate.waiting_seconds;
        waits.observe(waited.as_secs_f64());
        Box::pin(self.forward(poll, reason, ticket, record, caller)).await
    }

    fn park_or_answer(&self, verdict: Verdict, ticket: Arc<Ticket>, record: &mut Record) -> Step {
        if verdict != Verdict::Park {
            return ControlFlow::Break(self.answer(verdict, &ticket, record));
        }
        record.explain(format_args!("parked the poll"));
        let mut memory = self.process.budget.nothing();
        memory.add(PARKED_BYTES + record.weight());
        ControlFlow::Continue(Parked {
            ticket,
            _memory: memory,
        })
    }

    /// Answers a poll that does not reach GitLab.
    fn answer(&self, verdict: Verdict, ticket: &Ticket, record: &mut Record) -> Answer {
        use {Answer::NoJob, WorkhorseStatus::*};
        let (outcome, status, answer) = match verdict {
            Verdict::Release(Outcome::RunnerLeft) => (Outcome::RunnerLeft, None, Answer::Nobody),
            Verdict::Release(outcome @ Outcome::Expired) => (outcome, Some(Timeout), NoJob),
            Verdict::Release(outcome @ Outcome::RedisLost) => (outcome, Some(WatchError), NoJob),
            Verdict::Release(outcome) => (outcome, Some(NoChange), NoJob),
            Verdict::Wake(waking) if !self.process.lifecycle.is_draining() => match waking {
                Waking::Recall(to) => (Outcome::Recalled, Some(SeenChange), Answer::Recall(to)),
                Waking::Changed => (Outcome::Woken, Some(SeenChange), NoJob),
                Waking::Repeated => (Outcome::Woken, Some(NoChange), NoJob),
            },
            _ => (Outcome::Drained, Some(NoChange), NoJob),
        };
        // A poll that was queued has its status from then.
        if let Some(status) = status.filter(|_| record.poll.reason.is_none()) {
            self.process.metrics.poll.statuses.count(status);
        }
        end(outcome, answer, ticket, record)
    }

    async fn forward(
        &self,
        poll: Box<Poll>,
        reason: Reason,
        ticket: Arc<Ticket>,
        record: &mut Record,
        caller: &mut impl Caller,
    ) -> Step {
        let forwarding = self.forwarder.forward(&poll, &ticket, record, caller);
        let answer = match forwarding.await {
            Ok(answer) => Answer::GitLab(answer),
            Err(NoAnswer::Failed(error)) => {
                record.explain(format_args!("{error}"));
                let answer = Answer::Failed(error.into());
                return ControlFlow::Break(end(Outcome::UpstreamError, answer, &ticket, record));
            }
            Err(NoAnswer::Stopped(outcome)) => {
                return self.park_or_answer(Verdict::Release(outcome), ticket, record);
            }
        };
        drop(poll);
        let outcome = match ticket.verdict().await {
            // GitLab has only confirmed what the poll says.
            Verdict::Park if reason == Reason::SelfCheck => {
                return self.park_or_answer(Verdict::Park, ticket, record);
            }
            Verdict::Park => {
                record.explain(format_args!("holding the answer while Redis is away"));
                let mut memory = self.process.budget.nothing();
                memory.add(HELD_BYTES + record.weight());
                match next_verdict(&ticket, caller).await {
                    left @ Verdict::Release(Outcome::RunnerLeft) => {
                        return self.park_or_answer(left, ticket, record);
                    }
                    _ => Outcome::Paced,
                }
            }
            _ => Outcome::Forwarded,
        };
        ControlFlow::Break(end(outcome, answer, &ticket, record))
    }
}

async fn next_verdict(ticket: &Ticket, caller: &mut impl Caller) -> Verdict {
    select! {
        biased;
        () = caller.departure() => Verdict::Release(Outcome::RunnerLeft),
        verdict = ticket.verdict() => verdict,
    }
}

fn end(outcome: Outcome, answer: Answer, ticket: &Ticket, record: &mut Record) -> Answer {
    record.poll_ended(outcome);
    record.rule = ticket.note_end(outcome, answer.status());
    answer
}
