//! Runs the scheduler: gives it a lock and a clock, and carries its actions out.
//!
//! A poll follows it through a [`Ticket`], and the [`Supervisor`] runs its errands in Redis.

mod inquiry;
mod supervisor;
mod ticket;

use std::{sync::Arc, task::Waker};

use parking_lot::Mutex;
use tokio::{
    select,
    sync::{Notify, SetOnce},
    task::yield_now,
    time::{Instant, sleep_until},
};
use tracing::warn;

use self::ticket::Mailbox;
pub use self::{supervisor::Supervisor, ticket::Ticket};
use super::{
    roster::Roster,
    scheduler::{Action, Arrival, Gauges, Link, Scheduler, Settings, Tally},
};
use crate::{
    config::Config,
    lifecycle::Phase,
    memory::Charge,
    process::Process,
    table::Pages,
    telemetry::{Refusal, runners::Directory},
};

/// How many polls a drain wakes before it lets their answers be written. The first get theirs
/// early, and later batches are large enough for an HTTP/2 connection to write many at once.
const FIRST_BATCH: u32 = 256;
const LARGEST_BATCH: u32 = 16_384;

pub struct Driver {
    state: Mutex<State>,
    alarm_moved: Notify,
    reads_queued: Notify,
    subscriptions_queued: Notify,
    stranger_came: Notify,
    pub(super) all_released: SetOnce<()>,
    process: Process,
}

struct State {
    scheduler: Scheduler,
    /// By the index of each poll's id.
    mailboxes: Pages<Mailbox>,
    /// When the clock will next call the scheduler. It may be early, and is never late.
    alarm: Option<Instant>,
    gauges: Gauges,
    memory: Charge,
}

impl Driver {
    pub fn new(config: &Config, link: Link, process: &Process) -> Arc<Self> {
        let directory = Directory::new(Instant::now());
        let scheduler = Scheduler::new(Settings::of(config), link, directory, fastrand::Rng::new());
        let driver = Arc::new(Self {
            state: Mutex::new(State {
                scheduler,
                mailboxes: Pages::default(),
                alarm: None,
                gauges: Gauges::default(),
                memory: process.budget.nothing(),
            }),
            alarm_moved: Notify::new(),
            reads_queued: Notify::new(),
            subscriptions_queued: Notify::new(),
            stranger_came: Notify::new(),
            all_released: SetOnce::new(),
            process: process.clone(),
        });
        driver.reconfigure(config);
        driver
    }

    pub fn reconfigure(&self, config: &Config) {
        let metrics = &self.process.metrics.poll.gate;
        metrics.limit.set(config.gate.concurrency as f64);
        metrics.queue_limit.set(config.gate.queue as f64);
        metrics.queue_timeout.set(config.gate.wait.as_secs_f64());
        for doubt in config.doubts_about_rules() {
            warn!("{doubt}");
        }
        self.step(|scheduler, now| scheduler.on_settings(Settings::of(config), now));
    }

    /// Replaces the last roster.
    pub fn on_roster(&self, roster: Roster) {
        self.step(|scheduler, now| scheduler.on_roster(roster, now));
    }

    /// No poll waits for this listing any longer.
    pub fn on_slow_listing(&self) {
        self.step(Scheduler::on_slow_listing);
    }

    /// Returns once a poll waits for its runner to be listed.
    pub async fn stranger(&self) {
        self.stranger_came.notified().await;
    }

    pub(super) fn on_arrival(self: &Arc<Self>, arrival: Arrival<'_>) -> Arc<Ticket> {
        let poll = self.step_with_state(|state, now| {
            if self.process.lifecycle.is_draining() {
                state.scheduler.on_drain(0, now);
            }
            let poll = state.scheduler.on_arrival(arrival, now);
            while state.mailboxes.len() <= poll.index() {
                state.mailboxes.push(Mailbox::default());
            }
            poll
        });
        Ticket::new(self.clone(), poll).into()
    }

    /// Runs until dropped.
    pub async fn keep_time(self: Arc<Self>) {
        loop {
            let Some(alarm) = self.state.lock().alarm else {
                self.alarm_moved.notified().await;
                continue;
            };
            select! {
                () = self.alarm_moved.notified() => {}
                () = sleep_until(alarm) => self.step_with_state(|state, now| {
                    state.alarm = None;
                    state.scheduler.on_time(now);
                }),
            }
        }
    }

    /// Apart from the clock, so that the drain works even if that has failed.
    pub async fn release_at_drain(self: Arc<Self>) {
        self.process.lifecycle.reached(Phase::Draining).await;
        let mut batch = FIRST_BATCH;
        loop {
            let has_more = self.step(|scheduler, now| scheduler.on_drain(batch, now));
            yield_now().await;
            if !has_more {
                break;
            }
            batch = LARGEST_BATCH.min(2 * batch);
        }
        // The last batch has only now woken its connections.
        yield_now().await;
        let _ = self.all_released.set(());
    }

    fn step<T>(&self, event: impl FnOnce(&mut Scheduler, Instant) -> T) -> T {
        self.step_with_state(|state, now| event(&mut state.scheduler, now))
    }

    /// Tells the scheduler of one event, and then does whatever that calls for.
    fn step_with_state<T>(&self, event: impl FnOnce(&mut State, Instant) -> T) -> T {
        let mut state = self.state.lock();
        // Read under the lock, so that the scheduler's time never runs backwards.
        let now = Instant::now();
        let result = event(&mut state, now);

        let mut wakers = Vec::new();
        while let Some(action) = state.scheduler.next_action() {
            match action {
                Action::Tell(poll, verdict) => {
                    wakers.extend(state.mailboxes[poll.index()].deliver(verdict, now));
                }
                Action::Count(tally) => self.count(tally),
                Action::Restrain(poll, rule) => {
                    if state.mailboxes[poll.index()].rule.replace(rule) != Some(rule) {
                        let ruled = &self.process.metrics.poll.ruled;
                        ruled.with_label_values(&[rule.to_string()]).inc();
                    }
                }
                Action::List => self.stranger_came.notify_one(),
                Action::Exile(runner) => {
                    self.process.metrics.poll.exiles.inc();
                    warn!(
                        runner = runner.text(),
                        "this runner found a job that its set's searches had missed, so it searches \
                         alone for an hour; was it just edited?"
                    );
                }
            }
        }
        let deadline = state.scheduler.next_deadline(now);
        if deadline.is_some_and(|at| state.alarm.is_none_or(|alarm| at < alarm)) {
            state.alarm = deadline;
            self.alarm_moved.notify_one();
        }
        if state.scheduler.has_reads() {
            self.reads_queued.notify_one();
        }
        if state.scheduler.has_subscription_changes() {
            self.subscriptions_queued.notify_one();
        }
        self.publish_gauges(&mut state);
        drop(state);
        wakers.into_iter().for_each(Waker::wake);
        result
    }

    fn count(&self, tally: Tally) {
        let metrics = &self.process.metrics;
        match tally {
            Tally::QueueFull => metrics.poll.gate.overflows.inc(),
            Tally::QueueTimeout => metrics.poll.gate.timeouts.inc(),
            Tally::TooManyParked => metrics.server.refuse(Refusal::ParkedPolls),
            Tally::NoMemoryToPark => metrics.server.refuse(Refusal::Memory),
            Tally::RedisMismatch => metrics.poll.redis_mismatches.inc(),
            Tally::Saved => metrics.poll.searches_spared.inc(),
            Tally::Unshared(cause) => metrics.poll.searches_unshared.count(cause),
        }
    }

    fn publish_gauges(&self, state: &mut State) {
        let gauges = state.scheduler.gauges();
        if std::mem::replace(&mut state.gauges, gauges) == gauges {
            return;
        }
        let (poll, watch) = (&self.process.metrics.poll, &self.process.metrics.watch);
        poll.watching.set(gauges.parked as i64);
        poll.proxying.set((gauges.queued + gauges.in_flight) as i64);
        poll.gate.waiting.set(gauges.queued as f64);
        poll.gate.busy.set(gauges.in_flight as f64);
        poll.gate.bound.set(gauges.bound.unwrap_or(0) as i64);
        watch.waiters.set(gauges.watching as i64);
        watch.subscriptions.set(gauges.subscriptions as i64);
        state.memory.resize(gauges.bytes);
    }
}
