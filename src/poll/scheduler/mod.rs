//! The one place that decides when a poll may reach GitLab. It does no I/O and reads no clock.
//!
//! Events come in through the `on_*` methods, each with its time. After any of them the driver
//! takes the [actions](Scheduler::next_action), looks for [errands](Scheduler::take_reads) in
//! Redis, and calls [`Scheduler::on_time`] at the [next deadline](Scheduler::next_deadline).
//!
//! A poll's way is told in order by [`arrival`], [`checking`], [`waiting`] and [`searching`], and
//! [`watching`] is what Redis has to say meanwhile. [`sets`] and [`ruling`] apply what GitLab lists and what the
//! operator asks, [`census`] counts for whoever is on call, and [`review`] ends every event.
//! Each guarantee of the manual has one home:
//!
//! | Guarantee | Kept by |
//! |---|---|
//! | Prompt | [`sharing`], which says how many searches a runner is owed, and [`confirming`] |
//! | Fair | [`line`], and [`gate`] between pods |
//! | Cheap | [`sharing`], and [`allowance`] for what recalls may add |
//! | No warm-up | [`watching`], which subscribes for a runner whose polls are all stale |
//! | Recovers | [`trouble`] and [`gate`] |
//! | Frees the runner | [`waiting`] |

mod allowance;
mod arrival;
mod bound;
mod census;
mod checking;
mod confirming;
mod delays;
mod doubts;
mod errands;
mod events;
mod gate;
mod history;
mod key;
mod line;
mod lingering;
mod polls;
mod review;
mod ruling;
mod runner;
mod savings;
mod searching;
mod sets;
mod sharing;
mod strangers;
mod trouble;
mod trust;
mod waiting;
mod watching;
mod waves;

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    time::Duration,
};

use fastrand::Rng;
use tokio::time::Instant;

#[cfg(test)]
pub use self::key::Reads;
use self::{
    allowance::Allowance,
    census::Census,
    delays::Delays,
    errands::{BATCH, Errands},
    gate::Gate,
    line::Line,
    polls::{Group, Polls, Stage},
    runner::{RunnerId, Runners},
    strangers::Strangers,
    trust::Trust,
    watching::Sweep,
};
pub use self::{
    errands::SubscriptionChange,
    events::{Action, Arrival, Finding, Gauges, Settings, Tally, Timing, Verdict, Waking},
    polls::PollId,
};
use super::roster::Roster;
use crate::{
    config::Rule,
    telemetry::{
        Outcome,
        runners::{Directory, ManagerId, ShortToken},
    },
};

/// How often gitlab-runner asks for work, unless it is told otherwise.
const CHECK_INTERVAL: Duration = Duration::from_secs(3);

pub struct Scheduler {
    settings: Settings,
    link: Link,
    trust: Trust,
    is_draining: bool,
    /// The drain has released the polls whose indices are below this.
    drained_to: u32,
    sweep: Option<Sweep>,
    runners: Runners,
    polls: Polls,
    /// The notes on each manager that `paddock runners` shows.
    pub directory: Directory,
    census: Census,
    roster: Roster,
    /// The runners that were taken out of their sets, and until when.
    exiles: HashMap<ShortToken, Instant>,
    strangers: Strangers,
    delays: Delays,
    line: Line,
    gate: Gate,
    allowance: Allowance,
    errands: Errands,
    /// Each runner's next reason to be looked at. Polls keep their own deadlines.
    reviews: BTreeSet<(Instant, RunnerId)>,
    /// The runners to review before the event in hand is done.
    touched: Vec<RunnerId>,
    actions: VecDeque<Action>,
    rng: Rng,
}

/// The state of the link to Redis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// No Redis is set, so nothing ever parks.
    Unused,
    Down,
    Up,
}

impl Scheduler {
    pub fn new(settings: Settings, link: Link, directory: Directory, rng: Rng) -> Self {
        Self {
            gate: Gate::new(settings.gate),
            errands: Errands::new(settings.poll.duration),
            settings,
            link,
            trust: Trust::default(),
            is_draining: false,
            drained_to: 0,
            sweep: None,
            runners: Runners::default(),
            polls: Polls::default(),
            directory,
            census: Census::default(),
            roster: Roster::default(),
            exiles: HashMap::new(),
            strangers: Strangers::default(),
            delays: Delays::default(),
            line: Line::default(),
            allowance: Allowance::default(),
            reviews: BTreeSet::new(),
            touched: Vec::new(),
            actions: VecDeque::new(),
            rng,
        }
    }

    pub fn next_action(&mut self) -> Option<Action> {
        let action = self.actions.pop_front();
        if action.is_none() {
            self.actions.shrink_to(BATCH);
        }
        action
    }

    /// `now` is the time of the last event.
    pub fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let poll = self.polls.next_deadline().map(|(at, _)| at);
        let review = self.reviews.first().map(|(at, _)| *at);
        let probe = self.gate.next_probe(now).filter(|_| !self.line.is_empty());
        let errand = self.errands.next_deadline();
        [poll, review, probe, errand].into_iter().flatten().min()
    }

    pub fn on_time(&mut self, now: Instant) {
        self.errands.on_time(now);
        while let Some((_, poll)) = self.polls.next_deadline().filter(|(at, _)| *at <= now) {
            self.reach_deadline(poll, now);
        }
        while let Some(&(_, runner)) = self.reviews.first().filter(|(at, _)| *at <= now) {
            self.reviews.pop_first();
            self.touch(runner);
        }
        self.settle(now);
    }

    /// A shorter poll duration counts from now for the polls that are parked. They follow the
    /// other settings from their next step.
    pub fn on_settings(&mut self, settings: Settings, now: Instant) {
        if settings.poll.duration < self.settings.poll.duration {
            self.hasten(Outcome::Expired, |_| now + settings.poll.duration, now);
        }
        self.gate.settings = settings.gate;
        self.errands.on_poll_duration(settings.poll.duration);
        self.settings = settings;
        self.regroup(now);
    }

    /// From now on, every poll that is not yet on its way to GitLab gets 204. Of those that wait
    /// already, a call releases up to `most`. It returns whether any may be left.
    pub fn on_drain(&mut self, most: u32, now: Instant) -> bool {
        self.is_draining = true;
        let from = self.drained_to;
        self.drained_to = from.saturating_add(most).min(self.polls.end());
        for poll in self.polls.waiting(from..self.drained_to) {
            self.release(poll, Outcome::Drained, now);
        }
        self.settle(now);
        self.drained_to < self.polls.end()
    }

    /// The driver is done with a poll, at whatever stage. Its id may then be used again.
    pub fn on_departure(&mut self, poll: PollId, now: Instant) {
        if self.polls[poll].stage != Stage::Ended {
            self.gate.leave(poll, &self.polls[poll].stage);
            self.advance(poll, Stage::Ended, None, now);
            self.settle(now);
        }
        if let Some(manager) = self.polls.remove(poll).manager {
            self.directory.let_go(manager);
        }
    }

    /// Whether GitLab and Redis have been found to disagree, so that nothing parks.
    pub fn is_redis_left(&self) -> bool {
        self.trust.is_lost()
    }

    pub fn link(&self) -> Link {
        self.link
    }

    pub fn rules(&self) -> &[Rule] {
        &self.settings.rules
    }

    pub fn manager_of(&self, poll: PollId) -> Option<ManagerId> {
        self.polls[poll].manager
    }

    pub fn gauges(&self) -> Gauges {
        let count = |group| self.polls.count(group);
        Gauges {
            parked: self.polls.parked(),
            watching: count(Group::Checking) + count(Group::Current) + count(Group::Spared),
            queued: self.polls.queued(),
            in_flight: count(Group::Searching) + count(Group::Slow),
            bound: self.gate.bound(),
            subscriptions: self.errands.subscriptions,
            bytes: self.runners.bytes() + self.directory.bytes() + self.delays.bytes(),
        }
    }

    /// Every change of a poll's stage passes through here.
    fn advance(&mut self, poll: PollId, stage: Stage, deadline: Option<Instant>, now: Instant) {
        let (runner, was_parked) = (self.polls[poll].runner, self.polls[poll].is_parked());
        self.delays.yielding.remove(&poll);
        self.touch(self.polls[poll].owner());
        let set = match stage {
            Stage::Searching { .. }
                if self.is_left_out(runner) || self.is_failing_member(runner) =>
            {
                runner
            }
            _ => self.runners[runner].set,
        };
        self.polls
            .advance(poll, stage, set, deadline, &mut self.runners);
        self.touch(self.polls[poll].owner());
        self.touch(runner);
        let (manager, is_parked) = (self.polls[poll].manager, self.polls[poll].is_parked());
        if let Some(manager) = manager.filter(|_| is_parked != was_parked) {
            self.directory.set_parked(manager, is_parked, now);
        }
        match (was_parked, is_parked) {
            (false, true) => self.count_parked(poll, now),
            (true, false) => self.census.count(&self.polls[poll], false),
            _ => {}
        }
    }

    fn tell(&mut self, poll: PollId, verdict: Verdict) {
        self.actions.push_back(Action::Tell(poll, verdict));
    }

    fn count(&mut self, tally: Tally) {
        self.actions.push_back(Action::Count(tally));
    }

    /// Gives a poll its last verdict.
    fn end(&mut self, poll: PollId, verdict: Verdict, now: Instant) {
        self.advance(poll, Stage::Ended, None, now);
        self.tell(poll, verdict);
    }

    fn release(&mut self, poll: PollId, outcome: Outcome, now: Instant) {
        self.end(poll, Verdict::Release(outcome), now);
    }
}
