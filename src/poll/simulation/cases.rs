//! Turns of events that seeds seldom bring about, played step by step against one pod.

use std::{mem, ops::Range, time::Duration};

use fastrand::Rng;

use super::{
    events::Effect,
    fleet::Request,
    gitlab::{Reply, Value},
    paddock::{Errand, Paddock, runner_of},
    scenario::{Runner, Scenario, ms},
};
use crate::{
    config::Config,
    poll::scheduler::{PollId, Settings},
};

const RUNNERS: usize = 4;

/// With an odd seed, errands gather.
fn scenario() -> Scenario {
    let runner = Runner {
        tag: 0,
        managers: 1,
        concurrent: 1,
        is_relayed: false,
    };
    Scenario {
        runners: vec![runner; RUNNERS],
        rule: None,
        ..Scenario::new(1)
    }
}

/// A pod, its Redis, and managers that follow recalls.
struct Play<'a> {
    pod: Paddock<'a>,
    now: Duration,
    keys: [Value; RUNNERS],
    is_redis_slow: bool,
    /// The managers that no longer hear their answers.
    vanished: Range<usize>,
    put_off: Vec<Effect>,
    forwarded: Vec<PollId>,
    replies: Vec<Reply>,
}

impl<'a> Play<'a> {
    fn new(scenario: &'a Scenario) -> Self {
        let mut play = Self {
            pod: Paddock::new(scenario, None, Rng::with_seed(1)),
            now: ms(10_000),
            keys: [0; RUNNERS],
            is_redis_slow: false,
            vanished: 0..0,
            put_off: Vec::new(),
            forwarded: Vec::new(),
            replies: Vec::new(),
        };
        play.act(|pod, now| pod.step(now, |scheduler, now| scheduler.on_link_up(now)));
        play
    }

    fn act(&mut self, event: impl FnOnce(&mut Paddock<'a>, Duration) -> Vec<Effect>) {
        let effects = event(&mut self.pod, self.now);
        self.carry_out(effects);
    }

    fn carry_out(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            let next = match effect {
                _ if self.is_redis_slow && matches!(effect, Effect::Redis(_)) => {
                    self.put_off.push(effect);
                    continue;
                }
                Effect::Redis(Errand::Read(reads)) => {
                    let key = |token| Some(self.keys[runner_of(token)]);
                    let found: Vec<_> = reads.tokens.iter().map(key).collect();
                    self.pod.on_found(&reads, &found, self.now)
                }
                Effect::Redis(Errand::Change(change)) => self.pod.on_changed(change, self.now),
                Effect::Forward(_, poll) => {
                    self.forwarded.extend(poll);
                    continue;
                }
                Effect::Reply(
                    Request {
                        manager: Some(manager),
                        ..
                    },
                    _,
                ) if self.vanished.contains(&manager) => continue,
                Effect::Reply(mut request, Reply::Recall) => {
                    request.recalls += 1;
                    self.pod.on_request(request, None, self.now)
                }
                Effect::Reply(_, reply) => {
                    self.replies.push(reply);
                    continue;
                }
                Effect::Redis(_) | Effect::Told(..) => continue,
            };
            self.carry_out(next);
        }
    }

    fn resume_redis(&mut self) {
        self.is_redis_slow = false;
        let effects = mem::take(&mut self.put_off);
        self.carry_out(effects);
    }

    fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(next) = self.pod.next_deadline(self.now).filter(|at| *at <= end) {
            self.now = next;
            self.act(|pod, now| pod.step(now, |scheduler, now| scheduler.on_time(now)));
        }
        self.now = end;
    }

    fn poll(&mut self, runner: usize, manager: usize, seen: Value) {
        let request = Request {
            manager: Some(manager),
            runner,
            seen: Some(seen),
            mark: None,
            recalls: 0,
        };
        self.act(|pod, now| pod.on_request(request, None, now));
    }

    fn tick(&mut self, runner: usize) {
        self.keys[runner] += 1;
        let value = self.keys[runner];
        if self.pod.subscribed.contains(&runner) {
            self.act(|pod, now| pod.on_notification(runner, value, now));
        }
    }

    /// Returns how many polls GitLab had.
    fn answer(&mut self, reply: Reply) -> usize {
        let mut polls = 0;
        while let Some(poll) = self.forwarded.pop() {
            self.act(|pod, now| pod.on_reply(poll, reply, None, now));
            polls += 1;
        }
        polls
    }

    /// Has each runner watched and ticked once, with no poll left open and no recall at stake.
    fn watch_all(&mut self) {
        (0..RUNNERS).for_each(|runner| self.poll(runner, runner, 0));
        self.wait(ms(4000));
        (0..RUNNERS).for_each(|runner| self.tick(runner));
        self.answer(Reply::NoJob(Some(1)));
        self.wait(ms(3000));
        self.replies.clear();
    }
}

#[test]
fn a_poll_whose_tick_was_heard_waits_for_no_read() {
    let scenario = scenario();
    let mut play = Play::new(&scenario);
    play.watch_all();
    play.tick(0);
    play.poll(0, 0, 1);
    assert_eq!(play.forwarded.len(), 1);
}

#[test]
fn a_poll_that_is_ticked_while_its_read_gathers_searches_early_only_within_the_allowance() {
    let scenario = scenario();
    let mut play = Play::new(&scenario);
    play.watch_all();
    (0..RUNNERS).for_each(|runner| play.poll(runner, runner, 1));
    play.is_redis_slow = true;
    (0..RUNNERS).for_each(|runner| play.tick(runner));
    play.resume_redis();
    assert_eq!(play.replies, [Reply::NoJob(None); 2]);
    assert_eq!(play.answer(Reply::Conflict), 2);
}

#[test]
fn a_reload_during_a_check_does_not_hold_a_spared_poll_longer() {
    let scenario = scenario();
    let mut play = Play::new(&scenario);
    play.watch_all();
    play.is_redis_slow = true;
    (0..2).for_each(|manager| play.poll(0, manager, 1));
    play.tick(0);
    (2..12).for_each(|manager| play.poll(0, manager, 2));
    let shorter = Settings::of(&Config::from_toml("poll.duration = '20s'").unwrap());
    play.act(|pod, now| pod.step(now, |scheduler, now| scheduler.on_settings(shorter, now)));
    play.tick(0);
    play.resume_redis();
    let mut searches = 0;
    for _ in 0..30 {
        searches += play.answer(Reply::NoJob(Some(3)));
        play.wait(ms(100));
    }
    assert!(searches < 6, "{searches}");
    assert_eq!(play.replies.len(), 12);
}

#[test]
fn a_search_that_was_only_put_off_is_not_repeated_at_once_when_it_fails() {
    let scenario = scenario();
    let mut play = Play::new(&scenario);
    play.watch_all();
    let unknown = 99;
    (0..2).for_each(|manager| play.poll(0, manager, unknown));
    for _ in 0..3 {
        play.wait(ms(4000));
        play.poll(0, 0, unknown);
        play.wait(ms(1000));
        play.answer(Reply::NoJob(Some(1)));
    }

    play.poll(0, 1, unknown);
    assert_eq!(play.answer(Reply::Error), 1);
    play.poll(0, 1, unknown);
    play.wait(ms(10_000));
    assert_eq!(play.forwarded.len(), 0);
    play.poll(0, 1, unknown);
    assert_eq!(play.forwarded.len(), 1);
}

#[test]
fn a_lapsed_recheck_sends_no_manager_away_before_the_next_job_of_a_pipeline() {
    let scenario = scenario();
    let mut play = Play::new(&scenario);
    (0..2).for_each(|manager| play.poll(0, manager, 0));
    play.wait(ms(10_000));
    play.tick(0);
    let only_job = Reply::Job {
        job: 0,
        queue_size: 1,
        waited: Duration::ZERO,
    };
    assert_eq!(play.answer(only_job), 1);
    play.wait(ms(200));
    play.tick(0);
    assert_eq!(play.answer(only_job), 1);
}

#[test]
fn a_poll_that_waits_for_a_probe_frees_its_runner() {
    let scenario = scenario();
    let mut play = Play::new(&scenario);
    play.watch_all();
    play.tick(0);
    for _ in 0..2 {
        play.poll(0, 0, 1);
        play.answer(Reply::Error);
    }
    play.replies.clear();
    (0..8).for_each(|manager| play.poll(0, manager, 1));
    play.wait(ms(2900));
    assert_eq!((play.forwarded.len(), play.replies.len()), (1, 7));
}

#[test]
fn the_last_live_manager_is_not_sent_away_while_vanished_ones_are_recalled() {
    let scenario = scenario();
    let mut play = Play::new(&scenario);
    (0..=40).for_each(|manager| play.poll(0, manager, 0));
    play.wait(ms(10_000));
    play.tick(0);
    play.answer(Reply::NoJob(Some(1)));
    play.wait(ms(1300));
    play.tick(0);
    play.vanished = 0..40;
    play.tick(0);
    play.wait(ms(250));
    assert_eq!(play.answer(Reply::NoJob(Some(2))), 1);
    play.wait(ms(1000));
    assert_eq!(play.forwarded.len(), 1);
}
