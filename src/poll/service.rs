//! A poll's way from its arrival to its answer.
//!
//! Until a poll is written upstream, a drain or its runner's departure ends it at any point.
//! After that, neither does.

use std::{
    ops::ControlFlow,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use tokio::{select, time::sleep};

use super::{
    answer::Answer,
    forward::{Forwarder, NoAnswer},
    pace::Pacer,
    recall::Recall,
    request::{Claim, Poll},
    room::{Applicant, Parking, Placement, Search, WaitingRoom, Wake},
    runner::{Runner, unless_interrupted},
    table,
};
use crate::{
    config::{Config, OnWake, PollSettings},
    lifecycle::Phase,
    memory::{Ceiling, Charge},
    process::Process,
    telemetry::{Outcome, Reason, Record, Refusal, WorkhorseStatus},
    upstream::Pools,
    watch::{Change, Watcher},
};

/// When Redis is given up, the parked polls are released over this long, not all at once.
const OUTAGE_SPREAD: Duration = Duration::from_secs(3);
/// A parked poll's records in its room and in the registry.
const PARKED_BYTES: usize = 1280;
/// The state of a poll whose answer is held, and that answer's head.
const PACED_BYTES: usize = 4096;

pub struct Polls {
    settings: ArcSwap<PollSettings>,
    /// `None` without a Redis.
    room: Option<WaitingRoom>,
    forwarder: Forwarder,
    pacer: Pacer,
    places_taken: AtomicUsize,
    most_places: usize,
    process: Process,
}

/// All that a parked poll keeps outside its room.
struct Parked<'a> {
    parking: Parking<'a>,
    recall: Option<Recall>,
    /// The request is most of what a parked poll would weigh, and only a dispatch needs it.
    kept: Option<Box<Poll>>,
    _place: Option<Place<'a>>,
    _memory: Charge,
}

impl Polls {
    pub fn new(
        config: &Config,
        watcher: Option<Arc<Watcher>>,
        pools: Arc<ArcSwap<Pools>>,
        process: &Process,
    ) -> Self {
        let metrics = &process.metrics;
        Self {
            settings: ArcSwap::from_pointee(config.poll),
            room: watcher.map(|watcher| WaitingRoom::new(&config.poll, watcher, metrics.clone())),
            forwarder: Forwarder::new(config, pools, process),
            pacer: Pacer::default(),
            places_taken: AtomicUsize::new(0),
            most_places: config.limits.parked_polls,
            process: process.clone(),
        }
    }

    /// Polls that are parked keep their deadlines, and follow the new settings when they wake.
    pub fn reconfigure(&self, config: &Config) {
        self.settings.store(config.poll.into());
        self.forwarder.reconfigure(config);
        if let Some(room) = &self.room {
            room.reconfigure(&config.poll);
        }
    }

    /// Returns the number of polls that the change woke.
    pub fn on_change(&self, change: &Change) -> usize {
        self.room.as_ref().map_or(0, |room| room.on_change(change))
    }

    /// Wakes parked polls at their deadlines. Runs until dropped.
    pub async fn keep_time(self: Arc<Self>) {
        if let Some(room) = &self.room {
            room.keep_time().await;
        }
    }

    /// Apart from the clock, so that the drain works even if that has failed.
    pub async fn release_at_drain(self: Arc<Self>) {
        self.process.lifecycle.reached(Phase::Draining).await;
        self.room.as_ref().inspect(|room| room.drain());
    }

    /// This future is what a parked poll costs, so whatever is large and brief in it is boxed.
    pub async fn serve(
        &self,
        poll: Box<Poll>,
        record: &mut Record,
        runner: &mut impl Runner,
    ) -> Answer {
        let mut parked = match Box::pin(self.arrive(poll, record, runner)).await {
            ControlFlow::Break(answer) => return answer,
            ControlFlow::Continue(parked) => parked,
        };
        let wake = select! {
            biased;
            () = runner.departure() => None,
            wake = parked.parking.woken() => Some(wake),
        };
        Box::pin(self.wake(parked, wake, record, runner)).await
    }

    /// Answers the poll, at once or from GitLab, or else parks it.
    async fn arrive(
        &self,
        poll: Box<Poll>,
        record: &mut Record,
        runner: &mut impl Runner,
    ) -> ControlFlow<Answer, Box<Parked<'_>>> {
        let (parking, place) = match self.admit(&poll, runner).await {
            (Placement::Parked(parking), place) => (parking, place),
            (Placement::Answer(outcome), _) => {
                return ControlFlow::Break(self.release(outcome, record));
            }
            (Placement::Forward(reason, search), _) => {
                let forwarding = self.forward(poll, reason, search, record, runner);
                return ControlFlow::Break(Box::pin(forwarding).await);
            }
        };
        record.parked();
        let mut memory = self.process.budget.nothing();
        memory.add(PARKED_BYTES + record.weight());
        ControlFlow::Continue(Box::new(Parked {
            parking,
            recall: poll.recalls.next(),
            kept: (self.on_wake() == OnWake::Dispatch).then_some(poll),
            _place: place,
            _memory: memory,
        }))
    }

    /// Answers a poll that has left its room. `wake` is `None` if its runner hung up.
    async fn wake(
        &self,
        mut parked: Box<Parked<'_>>,
        wake: Option<Wake>,
        record: &mut Record,
        runner: &mut impl Runner,
    ) -> Answer {
        if wake == Some(Wake::Lost) {
            let left = self
                .settings
                .load()
                .duration
                .saturating_sub(record.elapsed());
            let spread = sleep(OUTAGE_SPREAD.mul_f32(fastrand::f32()).min(left));
            let waited = unless_interrupted(&self.process.lifecycle, runner, spread).await;
            return self.release(waited.err().unwrap_or(Outcome::RedisLost), record);
        }
        let (recall, kept) = (parked.recall, parked.kept.take());
        drop(parked);
        record.explain(format_args!(
            "left the waiting room: {}",
            wake.map_or("its runner hung up", Wake::explanation)
        ));

        let status = match wake {
            Some(Wake::Changed(learned)) => {
                let latency = learned.elapsed().as_secs_f64();
                self.process.metrics.poll.wake_seconds.observe(latency);
                WorkhorseStatus::SeenChange
            }
            Some(Wake::Repeated) => WorkhorseStatus::NoChange,
            Some(Wake::Expired) => return self.release(Outcome::Expired, record),
            Some(Wake::Draining | Wake::Lost) => return self.release(Outcome::Drained, record),
            None => return self.release(Outcome::RunnerLeft, record),
        };
        let (outcome, answer) = match (self.on_wake(), recall, kept) {
            _ if self.process.lifecycle.is_draining() => {
                return self.release(Outcome::Drained, record);
            }
            (OnWake::Dispatch, _, Some(poll)) if status == WorkhorseStatus::SeenChange => {
                let dispatch = self.forward(poll, Reason::Dispatched, None, record, runner);
                return Box::pin(dispatch).await;
            }
            (OnWake::Recall, Some(recall), _) => (Outcome::Recalled, Answer::Recall(recall)),
            _ => (Outcome::Woken, Answer::NoJob),
        };
        self.process.metrics.poll.statuses.count(status);
        record.ended(outcome);
        answer
    }

    fn on_wake(&self) -> OnWake {
        self.settings.load().on_wake
    }

    /// Learns what the table of answers needs to know, and has the room apply it.
    async fn admit(
        &self,
        poll: &Poll,
        runner: &mut impl Runner,
    ) -> (Placement<'_>, Option<Place<'_>>) {
        let forward = |reason| (Placement::Forward(reason, None), None);
        let may_park = !self.settings.load().duration.is_zero();
        let (room, token, seen) = match (self.room.as_ref().filter(|_| may_park), &poll.claim) {
            _ if self.process.lifecycle.is_draining() => {
                return (Placement::Answer(Outcome::Drained), None);
            }
            (_, Claim::Incomplete { reason, .. }) => return forward(*reason),
            (None, _) => return forward(Reason::NotParking),
            (Some(room), Claim::Complete { token, seen }) => (room, token, seen),
        };
        let mut watch = match room.watcher().watch(token) {
            Ok(watch) => watch,
            Err(miss) => return forward(table::reason(miss)),
        };
        let mut miss = None;
        loop {
            let place = self.take_place();
            let applicant = Applicant {
                token,
                seen,
                recalls: poll.recalls,
                miss,
                has_space: place.is_some(),
            };
            watch = match room.admit(applicant, watch) {
                Ok(placement @ Placement::Parked(_)) => return (placement, place),
                Ok(placement) => return (placement, None),
                Err(watch) => watch,
            };
            drop(place);
            miss = match unless_interrupted(&self.process.lifecycle, runner, watch.check(seen))
                .await
            {
                Ok(checked) => checked.err(),
                Err(outcome) => return (Placement::Answer(outcome), None),
            };
        }
    }

    async fn forward(
        &self,
        poll: Box<Poll>,
        reason: Reason,
        mut search: Option<Search<'_>>,
        record: &mut Record,
        runner: &mut impl Runner,
    ) -> Answer {
        self.process.metrics.poll.statuses.count(reason.into());
        record.forwarded(reason);
        let forwarding = self
            .forwarder
            .forward(&poll, reason, search.as_ref(), record, runner);
        let (mut outcome, answer) = match forwarding.await {
            Ok(answer) => {
                if let Some(search) = &mut search {
                    search.result = answer.search_result();
                }
                let outcome = match reason {
                    Reason::Dispatched => Outcome::Dispatched,
                    _ => Outcome::Forwarded,
                };
                (outcome, Answer::GitLab(answer))
            }
            Err(NoAnswer::Failed(error)) => {
                record.explain(format_args!("{error}"));
                (Outcome::UpstreamError, Answer::Failed(error.into()))
            }
            Err(NoAnswer::Stopped(outcome)) => return ended(outcome, record),
        };
        let token = poll.claim.token().cloned();
        drop((search, poll));

        if let Some(pause) = self
            .pacer
            .pause_after(&answer, reason, &self.settings.load())
        {
            let Some(_place) = self.take_place() else {
                self.count_full();
                record.ended(outcome);
                return answer;
            };
            let mut memory = self.process.budget.nothing();
            memory.add(PACED_BYTES + record.weight() + answer.body_length());
            record.explain(format_args!(
                "holding the answer for up to {:?}",
                pause.length
            ));
            let watcher = self.room.as_ref().map(WaitingRoom::watcher);
            let paused = self.pacer.sit_out(pause, watcher.zip(token.as_ref()));
            outcome = match unless_interrupted(&self.process.lifecycle, runner, paused).await {
                Err(Outcome::RunnerLeft) => return ended(Outcome::RunnerLeft, record),
                _ if outcome == Outcome::UpstreamError => outcome,
                _ => Outcome::Paced,
            };
        }
        record.ended(outcome);
        answer
    }

    /// Ends a poll that was not forwarded.
    fn release(&self, outcome: Outcome, record: &mut Record) -> Answer {
        if outcome == Outcome::ParkingFull {
            self.count_full();
        }
        if let Some(status) = WorkhorseStatus::of_release(outcome) {
            self.process.metrics.poll.statuses.count(status);
        }
        ended(outcome, record)
    }

    /// Counts the limit that left no place.
    fn count_full(&self) {
        let is_full = self.places_taken.load(Relaxed) >= self.most_places;
        let limit = if is_full {
            Refusal::ParkedPolls
        } else {
            Refusal::Memory
        };
        self.process.metrics.server.refuse(limit);
    }

    /// A place among the polls that are parked or paced, if the limits leave one.
    fn take_place(&self) -> Option<Place<'_>> {
        let has_place = self.places_taken.fetch_add(1, Relaxed) < self.most_places;
        let place = Place(&self.places_taken);
        (has_place && self.process.budget.fits(Ceiling::Parking, 0)).then_some(place)
    }
}

fn ended(outcome: Outcome, record: &mut Record) -> Answer {
    record.ended(outcome);
    match outcome {
        Outcome::RunnerLeft => Answer::Nobody,
        _ => Answer::NoJob,
    }
}

struct Place<'a>(&'a AtomicUsize);

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
