//! The real scheduler with its default settings, driven as the proxy drives it.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
    time::Duration,
};

use fastrand::Rng;
use tokio::time::Instant;

use super::{
    events::Effect,
    fleet::Request,
    gitlab::{Reply, Value},
    scenario::{Listing, Scenario},
};
use crate::{
    config::{Config, Restraint},
    poll::{
        claim::Claim,
        recall::Recalls,
        roster::{Listed, Roster},
        scheduler::{
            Action, Arrival, Finding, Link, PollId, Reads, Scheduler, Settings, SubscriptionChange,
            Timing, Verdict, Waking,
        },
    },
    telemetry::{Reason, RunnerName, runners::Directory},
    watch::{Revision, Token},
};

/// Ways to break the scheduler, each of which the judge must notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    DropsOneWakeUp,
    StarvesSharedTokens,
    /// It hears of a key's changes only once a poll has been current.
    SharesOnlyAfterALull,
    IgnoresErrors,
    RecallsAtAnyCost,
}

/// What the link to Redis has in hand, for this pod.
pub enum Errand {
    Read(Reads),
    Found(Reads, Vec<Option<Value>>),
    Change(SubscriptionChange),
    Notify(usize, Value),
}

pub struct Paddock<'a> {
    scenario: &'a Scenario,
    scheduler: Scheduler,
    epoch: Instant,
    flaw: Option<Flaw>,
    /// With GitLab's reply, once there is one.
    open: HashMap<PollId, (Request, Option<Reply>)>,
    pub subscribed: HashSet<usize>,
    is_reading: bool,
    is_subscribing: bool,
    has_seen_current_poll: bool,
    withheld: Vec<Token>,
}

fn token(runner: usize) -> Token {
    Token::new(&runner.to_string())
}

fn name(runner: usize, manager: usize) -> RunnerName {
    RunnerName::new(&format!("{runner:08}--------"), &manager.to_string())
}

fn settings(scenario: &Scenario) -> Settings {
    let token = format!("token = '{:08}'", scenario.runners.len() - 1);
    let text = match scenario.rule {
        Some(Restraint::Hold) => format!("rules = [{{ {token}, hold = true }}]"),
        Some(Restraint::Delay(delay)) => {
            format!("rules = [{{ {token}, delay = '{}us' }}]", delay.as_micros())
        }
        None => String::new(),
    };
    Settings::of(&Config::from_toml(&text).unwrap())
}

/// Runners with the same tag are one set. With `has_sets` false, the list has failed.
pub fn roster(scenario: &Scenario, has_sets: bool) -> Roster {
    let listed = |runner| {
        let tag = scenario.listed_tag(runner).to_string();
        let set = Some(tag.as_str().into());
        (
            name(runner, 0).runner,
            Listed {
                set,
                shares: has_sets,
                tags: [tag].into(),
            },
        )
    };
    Roster {
        runners: (0..scenario.runners.len()).map(listed).collect(),
        complete_at: None,
    }
}

pub fn runner_of(token: &Token) -> usize {
    let key = token.key();
    key.rsplit(':').next().unwrap().parse().unwrap()
}

fn revision(value: Value) -> Revision {
    value.to_le_bytes().into()
}

impl<'a> Paddock<'a> {
    pub fn new(scenario: &'a Scenario, flaw: Option<Flaw>, rng: Rng) -> Self {
        let (epoch, settings) = (Instant::now(), settings(scenario));
        let mut scheduler = Scheduler::new(settings, Link::Down, Directory::new(epoch), rng);
        // A scenario's fleet is too small to make errands gather, unless it is part of a larger one.
        if scenario.seed % 2 == 1 {
            scheduler.allow_no_free_trips();
        }
        Self {
            scenario,
            scheduler,
            epoch,
            flaw,
            open: HashMap::new(),
            subscribed: HashSet::new(),
            is_reading: false,
            is_subscribing: false,
            has_seen_current_poll: false,
            withheld: Vec::new(),
        }
    }

    pub fn on_request(
        &mut self,
        request: Request,
        key: Option<Value>,
        now: Duration,
    ) -> Vec<Effect> {
        let token = token(request.runner);
        let claim = match request.seen.map(revision) {
            Some(seen) => Claim::Complete {
                token,
                seen: request.mark.map_or(seen.clone(), |mark| mark.put_on(&seen)),
            },
            None => Claim::Incomplete {
                token: Some(token),
                reason: Reason::MissingValues,
            },
        };
        let shape = self.scenario.runners.get(request.runner);
        let manager = request.manager.unwrap_or(255);
        let arrival = Arrival {
            claim: &claim,
            name: Some(name(request.runner, manager)),
            client: Some(IpAddr::from([10, 0, 0, manager as u8])),
            recalls: match shape.is_some_and(|shape| !shape.is_relayed) {
                true => Recalls::Had(request.recalls),
                false => Recalls::Unsupported,
            },
            may_park: true,
        };
        self.has_seen_current_poll |= key.is_some() && key == request.seen;
        if self.has_seen_current_poll && !self.withheld.is_empty() {
            self.scheduler
                .on_subscribed(&std::mem::take(&mut self.withheld), self.epoch + now);
        }
        let poll = self.scheduler.on_arrival(arrival, self.epoch + now);
        self.open.insert(poll, (request, None));
        self.effects(now)
    }

    pub fn on_reply(
        &mut self,
        poll: PollId,
        reply: Reply,
        timing: Option<Timing>,
        now: Duration,
    ) -> Vec<Effect> {
        let finding = match reply {
            Reply::Job {
                queue_size, waited, ..
            } => Finding::Job {
                backlog: Some(queue_size as u64 - 1),
                waited: Some(waited),
                pins_manager: false,
            },
            Reply::NoJob(Some(value)) => Finding::Empty(revision(value)),
            Reply::Conflict => Finding::Conflict,
            Reply::Throttled => Finding::Throttled,
            Reply::Error if self.flaw != Some(Flaw::IgnoresErrors) => Finding::Failed,
            _ => Finding::Refused,
        };
        self.open.get_mut(&poll).unwrap().1 = Some(reply);
        self.step(now, |scheduler, now| {
            scheduler.on_answer(poll, &finding, timing, now)
        })
    }

    pub fn on_found(
        &mut self,
        reads: &Reads,
        found: &[Option<Value>],
        now: Duration,
    ) -> Vec<Effect> {
        self.is_reading = false;
        let found = found.iter().map(|value| value.map(revision)).collect();
        self.step(now, |scheduler, now| scheduler.on_reads(reads, found, now))
    }

    pub fn on_changed(&mut self, change: SubscriptionChange, now: Duration) -> Vec<Effect> {
        self.is_subscribing = false;
        let SubscriptionChange { ended, begun } = change;
        for token in &ended {
            self.subscribed.remove(&runner_of(token));
        }
        self.subscribed.extend(begun.iter().map(runner_of));
        match self.flaw == Some(Flaw::SharesOnlyAfterALull) && !self.has_seen_current_poll {
            true => self.withheld.extend(begun),
            false => self.scheduler.on_subscribed(&begun, self.epoch + now),
        }
        self.effects(now)
    }

    pub fn on_notification(&mut self, runner: usize, value: Value, now: Duration) -> Vec<Effect> {
        if now > self.scenario.length / 3
            && self.flaw.take_if(|f| *f == Flaw::DropsOneWakeUp).is_some()
        {
            return Vec::new();
        }
        let (token, payload) = (token(runner), revision(value));
        self.step(now, |scheduler, now| {
            scheduler.on_notification(&token, &payload, now);
        })
    }

    pub fn on_link_down(&mut self, now: Duration) -> Vec<Effect> {
        (self.is_reading, self.is_subscribing) = (false, false);
        self.subscribed.clear();
        self.withheld.clear();
        self.step(now, Scheduler::on_link_down)
    }

    pub fn step(
        &mut self,
        now: Duration,
        event: impl FnOnce(&mut Scheduler, Instant),
    ) -> Vec<Effect> {
        event(&mut self.scheduler, self.epoch + now);
        self.effects(now)
    }

    pub fn backlog_of(&self, runner: usize, now: Duration) -> Option<u32> {
        let labels = [
            format!("{runner:08}"),
            self.scenario.listed_tag(runner).to_string(),
        ];
        let label = &labels[usize::from(self.scenario.listing != Listing::None)];
        let mut sets = self.scheduler.sets(self.epoch + now).into_iter();
        Some(sets.find(|set| set.name == *label)?.backlog?.jobs)
    }

    pub fn next_deadline(&self, now: Duration) -> Option<Duration> {
        Some(self.scheduler.next_deadline(self.epoch + now)? - self.epoch)
    }

    fn effects(&mut self, now: Duration) -> Vec<Effect> {
        let mut effects = Vec::new();
        while let Some(action) = self.scheduler.next_action() {
            let Action::Tell(poll, verdict) = action else {
                continue;
            };
            let (request, from_gitlab) = self.open[&poll];
            let is_shared = self
                .scenario
                .runners
                .get(request.runner)
                .is_some_and(|r| r.managers > 1 && request.seen.is_some());
            let reply = match verdict {
                Verdict::Forward { .. }
                    if is_shared && self.flaw == Some(Flaw::StarvesSharedTokens) =>
                {
                    Reply::NoJob(None)
                }
                Verdict::Forward { .. } => {
                    effects.push(Effect::Forward(request, Some(poll)));
                    continue;
                }
                Verdict::Park if from_gitlab.is_some() => continue,
                Verdict::Park | Verdict::Queue(_) => {
                    effects.push(Effect::Told(request, verdict));
                    continue;
                }
                Verdict::Wake(Waking::Recall(_)) => Reply::Recall,
                Verdict::Wake(_) if self.flaw == Some(Flaw::RecallsAtAnyCost) => Reply::Recall,
                Verdict::Wake(_) | Verdict::Release(_) => from_gitlab.unwrap_or(Reply::NoJob(None)),
            };
            effects.extend([
                Effect::Told(request, verdict),
                Effect::Reply(request, reply),
            ]);
            self.open.remove(&poll);
            self.scheduler.on_departure(poll, self.epoch + now);
        }
        if !self.is_reading
            && let Some(reads) = self.scheduler.take_reads()
        {
            self.is_reading = true;
            effects.push(Effect::Redis(Errand::Read(reads)));
        }
        if !self.is_subscribing
            && let Some(change) = self.scheduler.take_subscription_change()
        {
            self.is_subscribing = true;
            effects.push(Effect::Redis(Errand::Change(change)));
        }
        effects
    }

    /// Hangs up on every poll and lets a day pass. Returns what is then left of them and their runners.
    pub fn leftovers(&mut self, now: Duration) -> usize {
        let mut now = self.epoch + now;
        for (poll, _) in self.open.drain() {
            self.scheduler.on_departure(poll, now);
        }
        self.scheduler.on_link_down(now);
        for _ in 0..2 {
            now += Duration::from_hours(12);
            self.scheduler.on_time(now);
            self.scheduler.on_sweep(now);
        }
        let gauges = self.scheduler.gauges();
        let runners = gauges.bytes - self.scheduler.directory.bytes();
        runners + gauges.parked + gauges.watching + gauges.queued + gauges.in_flight
    }
}
