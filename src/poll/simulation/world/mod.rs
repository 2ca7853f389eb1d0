//! Managers, pods, Redis and Puma, stepped together through simulated time.

mod rails;

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;

use super::{
    backlog::Sample,
    cost::Searches,
    events::{Effect, Event, Forwarded},
    fleet::{Manager, Request},
    gitlab::{GitLab, Reply},
    judge::{Breach, Judge},
    paddock::{Errand, Flaw, Paddock, roster, runner_of},
    scenario::{Balancing, Fault, Listing, Scenario, Shape, ms, within},
    workhorse::Workhorse,
};
use crate::{
    config::Config,
    poll::scheduler::{Scheduler, Timing},
};

#[derive(Clone, Copy)]
pub enum Proxy {
    Paddock(Option<Flaw>),
    Workhorse,
}

enum Pod<'a> {
    Paddock(Box<Paddock<'a>>),
    Workhorse(Workhorse),
}

struct Slot<'a> {
    pod: Pod<'a>,
    alarm: Option<Duration>,
    /// Counts the links that it has lost.
    link: usize,
}

pub struct World<'a> {
    scenario: &'a Scenario,
    config: Config,
    proxy: Proxy,
    rng: Rng,
    /// For the times of ticks alone, so that they are the same behind either proxy.
    tick_rng: Rng,
    now: Duration,
    events: BTreeMap<(Duration, u64), Event>,
    count: u64,
    managers: Vec<Manager>,
    /// Every pod that there has been, and those of them that the balancer uses.
    slots: Vec<Slot<'a>>,
    serving: Vec<usize>,
    requests: usize,
    gitlab: GitLab<'a>,
    /// When each of Puma's threads is free.
    threads: Vec<Duration>,
    /// When each poll was sent that had Rails search.
    searches: Vec<Duration>,
    judge: Judge<'a>,
    next_inspection: Duration,
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario, proxy: Proxy) -> Self {
        let mut world = Self {
            scenario,
            config: Config::default(),
            proxy,
            rng: Rng::with_seed(scenario.seed),
            tick_rng: Rng::with_seed(!scenario.seed),
            now: Duration::ZERO,
            events: BTreeMap::new(),
            count: 0,
            managers: Vec::new(),
            slots: Vec::new(),
            serving: Vec::new(),
            requests: 0,
            gitlab: GitLab::new(scenario),
            threads: Vec::new(),
            searches: Vec::new(),
            judge: Judge::new(scenario),
            next_inspection: Duration::ZERO,
        };
        for (runner, shape) in scenario.runners.iter().enumerate() {
            if let Some(at) = scenario.paused_at(runner) {
                world.at(at, Event::Tick(runner));
            }
            for _ in 0..shape.managers {
                let phase = within(&mut world.rng, 10..3000);
                world.at(phase, Event::Send(world.managers.len()));
                world.managers.push(Manager::new(runner, *shape, phase));
            }
        }
        world.serving = (0..scenario.pods).map(|_| world.start_pod()).collect();
        for (number, job) in scenario.jobs.iter().enumerate() {
            world.at(job.created, Event::JobCreated(number));
        }
        for (at, pod) in &scenario.restarts {
            world.at(*at, Event::Restart(*pod));
        }
        if let Some((Fault::RedisAway, span)) = &scenario.fault {
            world.at(span.start, Event::RedisLost);
        }
        if let Some(interval) = scenario.flood {
            world.at(interval, Event::SendMadeUp(interval));
        }
        world
    }

    pub fn traced(mut self) -> Self {
        self.judge.notes = Some(Vec::new());
        self
    }

    /// Only Paddock is judged.
    pub fn run(mut self) -> Result<Searches, Breach> {
        self.run_until(self.scenario.length)?;
        for slot in &mut self.slots {
            if let Pod::Paddock(pod) = &mut slot.pod {
                self.judge.on_end(pod.leftovers(self.scenario.length))?;
            }
        }
        let end = self.scenario.length;
        let is_stale = |(number, it): &(usize, &Manager)| {
            it.seen != self.gitlab.key(it.runner, end) && !self.scenario.has_vanished(*number, end)
        };
        let stale = self.managers.iter().enumerate().filter(is_stale).count();
        Ok(Searches {
            put_off: self.gitlab.pending.len() + stale,
            made: self.searches,
        })
    }

    pub fn run_until(&mut self, end: Duration) -> Result<(), Breach> {
        while let Some(next) = self.events.first_entry().filter(|next| next.key().0 < end) {
            let ((now, _), event) = next.remove_entry();
            self.now = now;
            self.handle(event);
            self.publish();
            if let (Proxy::Paddock(_), Some(breach)) = (self.proxy, self.judge.breach.take()) {
                return Err(breach);
            }
        }
        Ok(())
    }

    /// What the pods say of a runner's queue, beside the truth.
    pub fn backlog_of(&self, runner: usize) -> Sample {
        let estimate = |pod: &usize| match &self.slots[*pod].pod {
            Pod::Paddock(pod) => pod.backlog_of(runner, self.now),
            Pod::Workhorse(_) => None,
        };
        let tag = self.scenario.runners[runner].tag;
        let suits = |job: &&usize| self.scenario.jobs[**job].tag == tag;
        Sample {
            estimate: self.serving.iter().filter_map(estimate).min(),
            truth: self.gitlab.pending.iter().filter(suits).count() as u32,
        }
    }

    fn at(&mut self, time: Duration, event: Event) {
        self.count += 1;
        self.events.insert((time, self.count), event);
    }

    fn after(&mut self, delay: Duration, event: Event) {
        self.at(self.now + delay, event);
    }

    fn start_pod(&mut self) -> usize {
        let pod = match self.proxy {
            Proxy::Paddock(flaw) => {
                Pod::Paddock(Paddock::new(self.scenario, flaw, self.rng.fork()).into())
            }
            Proxy::Workhorse => Pod::Workhorse(Workhorse::default()),
        };
        self.slots.push(Slot {
            pod,
            alarm: None,
            link: 0,
        });
        let number = self.slots.len() - 1;
        self.after(Duration::ZERO, Event::Connect(number));
        if self.scenario.listing != Listing::None {
            let listed = within(&mut self.rng, 0..1000);
            self.after(listed, Event::List(number, true));
        }
        if let Listing::Lapses(at) = self.scenario.listing
            && self.now < at
        {
            self.at(at, Event::List(number, false));
            self.at(at + ms(30_000), Event::List(number, true));
        }
        self.after(self.config.redis.reread_interval, Event::Sweep(number));
        number
    }

    fn is_redis_away(&self) -> bool {
        self.scenario.fault_at(self.now) == Some(Fault::RedisAway)
    }

    fn handle(&mut self, event: Event) {
        let (now, scenario) = (self.now, self.scenario);
        match event {
            Event::Send(manager) if scenario.has_vanished(manager, now) => {}
            Event::Send(manager) => {
                let request = self.managers[manager].request(manager, now);
                self.judge.on_send(manager, now);
                self.after(scenario.distance, Event::Arrive(request));
            }
            Event::SendMadeUp(interval) => {
                let runner = scenario.runners.len() + self.requests;
                let request = Request {
                    manager: None,
                    runner,
                    seen: Some(0),
                    mark: None,
                    recalls: 0,
                };
                self.after(Duration::ZERO, Event::Arrive(request));
                self.after(interval, event);
            }
            Event::Arrive(request) => self.arrive(request),
            Event::Serve(forwarded, runtime) => {
                let Request { runner, seen, .. } = forwarded.request;
                let (reply, has_searched) = self.gitlab.serve(runner, seen, now);
                let runtime = if has_searched { runtime } else { runtime / 10 };
                self.judge.on_served(forwarded.request, reply, now);
                self.after(runtime, Event::Answer(forwarded, reply, Some(runtime)));
            }
            Event::Answer(
                Forwarded {
                    pod,
                    request,
                    poll,
                    sent,
                },
                reply,
                runtime,
            ) => {
                let timing = runtime.map(|_| Timing {
                    latency: now - sent,
                    runtime,
                });
                match poll {
                    Some(poll) => self.paddock(pod, |pod| pod.on_reply(poll, reply, timing, now)),
                    None => self.carry_out(pod, vec![Effect::Reply(request, reply)]),
                }
            }
            Event::Receive(manager, reply) => {
                if let Some(next) = self.managers[manager].on_reply(reply, now) {
                    self.at(next, Event::Send(manager));
                }
                if let Reply::Job { job, .. } = reply {
                    self.after(scenario.jobs[job].length, Event::JobEnds(manager));
                }
            }
            Event::JobEnds(manager) => {
                if let Some(next) = self.managers[manager].on_job_end(now) {
                    self.at(next, Event::Send(manager));
                }
            }
            Event::JobCreated(job) => self.create_job(job),
            Event::Tick(runner) => drop(self.gitlab.tick(runner, now)),
            Event::Alarm(pod) if self.slots[pod].alarm == Some(now) => {
                self.slots[pod].alarm = None;
                self.either(
                    pod,
                    |pod| pod.step(now, Scheduler::on_time),
                    |pod| pod.on_time(now),
                );
            }
            Event::Redis(pod, link, errand) if link == self.slots[pod].link => {
                self.run_errand(pod, errand)
            }
            Event::Alarm(_) | Event::Redis(..) => {}
            Event::RedisLost => {
                for pod in self.serving.clone() {
                    self.slots[pod].link += 1;
                    self.either(pod, |pod| pod.on_link_down(now), Workhorse::on_redis_lost);
                    self.after(Duration::ZERO, Event::Connect(pod));
                    self.after(self.config.redis.max_gap, Event::LongGap(pod));
                }
            }
            Event::Connect(_) if self.is_redis_away() => {
                let retry = within(&mut self.rng, 500..1000);
                self.after(retry, event);
            }
            Event::Connect(pod) => self.paddock(pod, |pod| pod.step(now, Scheduler::on_link_up)),
            Event::LongGap(pod) if self.is_redis_away() => {
                self.paddock(pod, |pod| pod.step(now, Scheduler::on_long_gap));
            }
            Event::LongGap(_) => {}
            Event::Sweep(pod) if self.serving.contains(&pod) => {
                self.paddock(pod, |pod| pod.step(now, Scheduler::on_sweep));
                self.after(self.config.redis.reread_interval, event);
            }
            Event::Sweep(_) => {}
            Event::List(pod, has_sets) => self.paddock(pod, |pod| {
                pod.step(now, |scheduler, now| {
                    scheduler.on_roster(roster(scenario, has_sets), now)
                })
            }),
            Event::Restart(index) => {
                let new = self.start_pod();
                let old = std::mem::replace(&mut self.serving[index], new);
                self.either(
                    old,
                    |pod| pod.step(now, |scheduler, now| while scheduler.on_drain(16, now) {}),
                    Workhorse::on_drain,
                );
            }
            Event::Inspect => {
                self.judge.inspect(&self.gitlab, &self.managers, now);
                self.keep_inspecting();
            }
        }
    }

    fn arrive(&mut self, request: Request) {
        self.requests += 1;
        let index = match self.scenario.balancing {
            Balancing::RoundRobin => self.requests,
            Balancing::Hashed => request.runner,
        };
        let (pod, now) = (self.serving[index % self.serving.len()], self.now);
        let key = self
            .gitlab
            .key(request.runner, now)
            .filter(|_| !self.is_redis_away());
        self.either(
            pod,
            |pod| pod.on_request(request, key, now),
            |pod| pod.on_request(request, key, now),
        );
    }

    fn publish(&mut self) {
        while let Some((runner, value)) = self.gitlab.unpublished.pop() {
            self.judge
                .note(self.now, runner, || format!("ticked to {value}"));
            for index in 0..self.serving.len() {
                let pod = self.serving[index];
                if !matches!(&self.slots[pod].pod, Pod::Paddock(pod) if !pod.subscribed.contains(&runner))
                {
                    self.send_to_redis(pod, Errand::Notify(runner, value));
                }
            }
        }
    }

    fn send_to_redis(&mut self, pod: usize, errand: Errand) {
        let delay = within(&mut self.rng, 0..3);
        self.after(delay, Event::Redis(pod, self.slots[pod].link, errand));
    }

    fn run_errand(&mut self, pod: usize, errand: Errand) {
        let now = self.now;
        match errand {
            Errand::Read(reads) => {
                let found = reads
                    .tokens
                    .iter()
                    .map(|token| self.gitlab.key(runner_of(token), now));
                let found = found.collect();
                self.send_to_redis(pod, Errand::Found(reads, found));
            }
            Errand::Found(reads, found) => {
                self.paddock(pod, |pod| pod.on_found(&reads, &found, now))
            }
            Errand::Change(change) => self.paddock(pod, |pod| pod.on_changed(change, now)),
            Errand::Notify(runner, value) => {
                self.either(
                    pod,
                    |pod| pod.on_notification(runner, value, now),
                    |pod| pod.on_notification(runner),
                );
            }
        }
    }

    fn paddock(&mut self, pod: usize, event: impl FnOnce(&mut Paddock<'a>) -> Vec<Effect>) {
        self.either(pod, event, |_| Vec::new());
    }

    fn either(
        &mut self,
        number: usize,
        for_paddock: impl FnOnce(&mut Paddock<'a>) -> Vec<Effect>,
        for_workhorse: impl FnOnce(&mut Workhorse) -> Vec<Effect>,
    ) {
        let slot = &mut self.slots[number];
        let (effects, deadline) = match &mut slot.pod {
            Pod::Paddock(pod) => (for_paddock(pod), pod.next_deadline(self.now)),
            Pod::Workhorse(pod) => (for_workhorse(pod), pod.next_deadline()),
        };
        if let Some(at) = deadline.filter(|at| slot.alarm.is_none_or(|alarm| *at < alarm)) {
            slot.alarm = Some(at);
            self.at(at, Event::Alarm(number));
        }
        self.carry_out(number, effects);
    }

    fn carry_out(&mut self, pod: usize, effects: Vec<Effect>) {
        let now = self.now;
        for effect in effects {
            match effect {
                Effect::Told(request, verdict) => {
                    self.judge
                        .on_verdict(pod, request, verdict, &self.gitlab, now)
                }
                Effect::Forward(request, poll) => {
                    self.judge
                        .on_forward(pod, request, self.serving.contains(&pod), now);
                    self.enter_puma(Forwarded {
                        pod,
                        request,
                        poll,
                        sent: now,
                    });
                }
                Effect::Reply(request, reply) => {
                    if let Some(manager) = request.manager {
                        self.after(self.scenario.distance, Event::Receive(manager, reply));
                    }
                }
                Effect::Redis(errand) => self.send_to_redis(pod, errand),
            }
        }
    }
}
