//! The life of a poll: it may park, it may be forwarded, and it gets exactly one answer.
//!
//! Until a poll is written upstream, a drain or its runner's departure ends it at any point.
//! After that, neither does; see [`exchange`].

mod exchange;
mod fair_queue;
mod forward;
mod gate;
mod job;
mod outcome;
mod request;
mod runner;

use std::{sync::Arc, time::Duration};

use prometheus::IntCounter;
use tokio::{
    select,
    sync::{Semaphore, SemaphorePermit},
    time::{Instant, sleep, sleep_until},
};

use self::{
    forward::Reason,
    gate::Gate,
    outcome::Status,
    request::{Claim, Flaw},
};
pub use self::{
    job::Job,
    outcome::{Answer, Outcome, POLLING_HEADER, Relayed},
    request::{BodyError, Poll, read_body},
    runner::{Runner, WatchedByHyper},
};
use crate::{
    config::{Config, OnWake, PollSettings},
    lifecycle::{Lifecycle, Phase},
    telemetry::{Held, Metrics, Refusal, Throttle},
    upstream::Pool,
    watch::{Miss, Wake, Watcher},
};

/// When Redis is given up, the parked polls are released over this long, not all at once.
const OUTAGE_SPREAD: Duration = Duration::from_secs(3);

pub struct Polls {
    settings: PollSettings,
    watcher: Option<Arc<Watcher>>,
    parking: Semaphore,
    gate: Arc<Gate>,
    pool: Arc<Pool>,
    lifecycle: Arc<Lifecycle>,
    metrics: Arc<Metrics>,
    statuses: [IntCounter; Status::LABELS.len()],
    outcomes: [IntCounter; Outcome::LABELS.len()],
    complaints: Throttle,
}

enum Decision {
    Forward(Box<Poll>, Reason),
    Release(Outcome),
}

/// Counts a poll's outcome when it is dropped, which is all that hyper does if the runner leaves.
struct Tally<'a>(&'a Polls, Outcome);

impl Drop for Tally<'_> {
    fn drop(&mut self) {
        self.0.count(self.1);
    }
}

impl Polls {
    pub fn new(
        config: &Config,
        watcher: Option<Arc<Watcher>>,
        pool: Arc<Pool>,
        lifecycle: Arc<Lifecycle>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            settings: config.poll,
            watcher: watcher.filter(|_| !config.poll.duration.is_zero()),
            parking: Semaphore::new(config.limits.parked_polls.min(Semaphore::MAX_PERMITS)),
            gate: Gate::new(config.gate, metrics.clone()),
            pool,
            lifecycle,
            statuses: Status::LABELS.map(|label| metrics.poll.statuses.with_label_values(&[label])),
            outcomes: Outcome::LABELS
                .map(|label| metrics.poll.outcomes.with_label_values(&[label])),
            metrics,
            complaints: Throttle::default(),
        }
    }

    /// This future is what a parked poll costs, so whatever is large and brief in it is boxed.
    pub async fn serve(&self, poll: Box<Poll>, runner: &mut impl Runner) -> Answer {
        let mut tally = Tally(self, Outcome::RunnerLeft);
        let decision = select! {
            biased;
            outcome = self.interruption(runner) => Decision::Release(outcome),
            decision = self.decide(poll) => decision,
        };
        let answer = match decision {
            Decision::Forward(poll, reason) => Box::pin(self.forward(poll, reason, runner)).await,
            Decision::Release(outcome) => {
                if outcome == Outcome::Drained {
                    self.note(Status::NoChange);
                }
                Answer::Empty(outcome)
            }
        };
        tally.1 = answer.outcome();
        answer
    }

    /// Counts a poll that ended before it could be served.
    pub fn count(&self, outcome: Outcome) {
        self.outcomes[outcome as usize].inc();
    }

    pub fn count_unreadable(&self) {
        self.note(Status::BodyReadError);
    }

    fn note(&self, status: Status) {
        self.statuses[status as usize].inc();
    }

    /// Resolves when a poll that is not yet written upstream must stop whatever it is doing.
    async fn interruption(&self, runner: &mut impl Runner) -> Outcome {
        select! {
            biased;
            () = runner.departure() => Outcome::RunnerLeft,
            () = self.lifecycle.reached(Phase::Draining) => Outcome::Drained,
        }
    }

    async fn decide(&self, poll: Box<Poll>) -> Decision {
        let deadline = Instant::now() + self.settings.duration;
        let (watcher, token, seen) = match (&self.watcher, &poll.claim) {
            (_, &Claim::Flawed { flaw, .. }) => return self.forwarding(poll, Reason::Flawed(flaw)),
            (None, _) => return self.forwarding(poll, Reason::NotWatching),
            (Some(watcher), Claim::Complete { token, seen }) => (watcher, token, seen),
        };
        let mut watch = match watcher.watch(token, seen).await {
            Ok(watch) => watch,
            Err(miss) => return self.forwarding(poll, Reason::Missed(miss)),
        };
        let Some(_place) = self.take_place() else {
            return self.releasing(Status::NoChange, Outcome::ParkingFull);
        };
        let _watching = Held::new(&self.metrics.poll.watching);
        // The request is most of what a parked poll would weigh, and only a dispatch needs it.
        let kept = (self.settings.on_wake == OnWake::Dispatch).then_some(poll);

        let wake = select! {
            biased;
            wake = watch.woken() => wake,
            () = sleep_until(deadline) => return self.releasing(Status::Timeout, Outcome::Expired),
        };
        match wake {
            Wake::Changed(learned) => {
                self.metrics
                    .poll
                    .wake_seconds
                    .observe(learned.elapsed().as_secs_f64());
                match kept {
                    None => self.releasing(Status::SeenChange, Outcome::Woken),
                    Some(poll) => self.forwarding(poll, Reason::Woken),
                }
            }
            Wake::Repeated => self.releasing(Status::NoChange, Outcome::Woken),
            Wake::Lost => {
                let turn = Instant::now() + OUTAGE_SPREAD.mul_f32(fastrand::f32());
                sleep_until(turn.min(deadline)).await;
                self.releasing(Status::WatchError, Outcome::RedisLost)
            }
        }
    }

    fn take_place(&self) -> Option<SemaphorePermit<'_>> {
        let place = self.parking.try_acquire();
        place
            .inspect_err(|_| self.metrics.server.refuse(Refusal::ParkedPolls))
            .ok()
    }

    fn releasing(&self, status: Status, outcome: Outcome) -> Decision {
        self.note(status);
        Decision::Release(outcome)
    }

    fn forwarding(&self, poll: Box<Poll>, reason: Reason) -> Decision {
        self.note(match reason {
            Reason::Flawed(Flaw::NotJson) => Status::BodyParseError,
            Reason::Flawed(Flaw::MissingValues) => Status::MissingValues,
            Reason::NotWatching | Reason::Missed(Miss::Unavailable) => Status::WatchError,
            Reason::Missed(Miss::Absent | Miss::Different) => Status::AlreadyChanged,
            Reason::Woken => Status::SeenChange,
        });
        Decision::Forward(poll, reason)
    }

    /// Sits on GitLab's 204 while Redis is away, or every runner would be back within 3 s.
    async fn pace(&self, mut relayed: Box<Relayed>, runner: &mut impl Runner) -> Answer {
        let Some(_place) = self.take_place() else {
            return Answer::Relayed(relayed);
        };
        relayed.outcome = Outcome::Paced;
        let headers = relayed.response.headers_mut();
        *headers = request::detach(headers).collect();
        let hold = self
            .settings
            .outage_hold
            .mul_f32(0.75 + fastrand::f32() / 2.0);
        select! {
            outcome = self.interruption(runner) => if outcome == Outcome::RunnerLeft {
                return Answer::Empty(outcome);
            },
            () = sleep(hold.min(self.settings.duration)) => {}
        }
        Answer::Relayed(relayed)
    }
}
