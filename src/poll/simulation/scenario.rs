//! What a seed stands for: a fleet, its jobs, a deployment, and what goes wrong.

use std::{fmt, ops::Range, time::Duration};

use fastrand::Rng;

use crate::config::Restraint;

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn within(rng: &mut Rng, millis: Range<u64>) -> Duration {
    Duration::from_micros(rng.u64(millis.start * 1000..millis.end * 1000))
}

#[derive(Clone)]
pub struct Scenario {
    pub seed: u64,
    pub shape: Shape,
    pub length: Duration,
    pub runners: Vec<Runner>,
    pub jobs: Vec<Job>,
    pub pods: usize,
    pub balancing: Balancing,
    pub threads: usize,
    /// A search takes from half of this to one and a half times it.
    pub search: Duration,
    /// From a manager to a pod.
    pub distance: Duration,
    pub lag: Lag,
    pub fault: Option<(Fault, Range<Duration>)>,
    /// When each pod is replaced.
    pub restarts: Vec<(Duration, usize)>,
    /// The time between polls with made-up tokens.
    pub flood: Option<Duration>,
    /// How long the ticks of one job take in all, at most.
    pub ticking: Duration,
    pub listing: Listing,
    /// It is for the last runner.
    pub rule: Option<Restraint>,
    /// When the first two thirds of the runners are paused, one after another.
    pub pausing: Option<Duration>,
    /// [`Fault::Errors`] is for this many of the runners, from the first on.
    pub failing: usize,
    /// When five in six managers vanish. The polls that they have open still look connected.
    pub power_cut: Option<Duration>,
}

/// What the pods know of the runners' tags.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Listing {
    None,
    Right,
    /// The list fails then, and comes back half a minute later.
    Lapses(Duration),
    /// The first runner has been edited, and is listed with the tag of the second.
    Wrong,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// Runners with one manager or several, whose tags overlap.
    Mixed,
    /// Many managers, with one token or in one set, and ticks that never let up.
    Busy,
    /// More runners than Puma can serve.
    Crowded,
    /// A few runners and rare jobs, over hours in which keys expire.
    Quiet,
}

#[derive(Clone, Copy)]
pub struct Runner {
    pub tag: usize,
    pub managers: usize,
    /// How many jobs each manager runs at once. With one, it has no spare worker.
    pub concurrent: usize,
    /// Its polls come through the Job Router, which follows no recall.
    pub is_relayed: bool,
}

#[derive(Clone, Copy)]
pub struct Job {
    pub created: Duration,
    pub tag: usize,
    pub length: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Balancing {
    RoundRobin,
    Hashed,
}

/// For how long after its tick a job cannot be found, and what a search is told meanwhile.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lag {
    None,
    Conflict(Duration),
    Empty(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    RedisAway,
    /// 429, with `Retry-After: 60`.
    Throttling,
    Errors,
    /// Puma takes polls and never answers them, until it is replaced.
    Hang,
}

impl Scenario {
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let shape = match rng.u8(..20) {
            0..12 => Shape::Mixed,
            12..15 => Shape::Busy,
            15..18 => Shape::Crowded,
            _ => Shape::Quiet,
        };
        let length = match shape {
            Shape::Quiet => Duration::from_hours(2),
            _ => Duration::from_secs(90),
        };
        let pods = pick(rng, &[1, 1, 1, 2, 3, 4, 4, 8, 20]);
        let search = pick(rng, &[5, 20, 50, 50, 200, 600]);
        let (lag, fault_start) = (within(rng, 20..1500), within(rng, 10_000..50_000));
        let faults = [
            Fault::RedisAway,
            Fault::Throttling,
            Fault::Errors,
            Fault::Hang,
        ];
        let fault = (
            pick(rng, &faults),
            fault_start..fault_start + within(rng, 200..20_000),
        );
        let (first_restart, between) = (within(rng, 10_000..40_000), within(rng, 0..20_000));
        let restart = |pod| (first_restart + between * pod as u32 / pods as u32, pod);
        let lapse = Listing::Lapses(within(rng, 10_000..60_000));
        let listing = match shape {
            Shape::Busy => pick(rng, &[Listing::None, Listing::Right]),
            _ => pick(
                rng,
                &[
                    Listing::None,
                    Listing::None,
                    Listing::Right,
                    lapse,
                    Listing::Wrong,
                ],
            ),
        };
        let runners = runners(shape, listing, rng);
        let rules = [Restraint::Hold, Restraint::Delay(within(rng, 1000..15_000))];
        let rule = (shape == Shape::Mixed && rng.u8(..4) == 0).then(|| pick(rng, &rules));
        let (is_crowded, count) = (shape == Shape::Crowded, runners.len());
        Self {
            seed,
            shape,
            length,
            jobs: jobs(shape, length, &runners, rng),
            runners,
            ticking: ms(pick(rng, &[20, 20, 200, 2000])),
            listing,
            rule,
            pods,
            balancing: pick(rng, &[Balancing::RoundRobin, Balancing::Hashed]),
            threads: if is_crowded { rng.usize(1..4) } else { 512 },
            search: ms(if is_crowded {
                rng.u64(150..400)
            } else {
                search
            }),
            distance: ms(pick(rng, &[1, 1, 5, 40])),
            lag: pick(
                rng,
                &[
                    Lag::None,
                    Lag::None,
                    Lag::None,
                    Lag::Conflict(lag),
                    Lag::Empty(lag),
                ],
            ),
            fault: (!is_crowded && rng.u8(..5) < 2).then_some(fault),
            restarts: match !is_crowded && rng.bool() {
                true => (0..pods).map(restart).collect(),
                false => Vec::new(),
            },
            flood: (is_crowded && rng.bool()).then(|| within(rng, 50..200)),
            pausing: (shape == Shape::Mixed && rng.u8(..6) == 0)
                .then(|| within(rng, 10_000..50_000)),
            failing: rng.usize(1..=2 * count).min(count),
            power_cut: (matches!(shape, Shape::Mixed | Shape::Busy) && rng.u8(..6) == 0)
                .then(|| within(rng, 10_000..80_000)),
        }
    }

    /// The same fleet and troubles, with other jobs that go on coming for `times` as long.
    pub fn prolonged(&self, times: u32) -> Self {
        let (length, rng) = (self.length * times, &mut Rng::with_seed(self.seed));
        Self {
            length,
            jobs: jobs(self.shape, length, &self.runners, rng),
            ..self.clone()
        }
    }

    pub fn pods_started(&self) -> usize {
        self.pods + self.restarts.len()
    }

    pub fn managers(&self) -> usize {
        self.runners.iter().map(|runner| runner.managers).sum()
    }

    pub fn rule_for(&self, runner: usize) -> Option<Restraint> {
        self.rule.filter(|_| runner + 1 == self.runners.len())
    }

    /// The tag that the pods are told of.
    pub fn listed_tag(&self, runner: usize) -> usize {
        let is_edited = self.listing == Listing::Wrong && runner == 0 && self.runners.len() > 1;
        self.runners[runner + usize::from(is_edited)].tag
    }

    /// No list of runners shows it.
    pub fn paused_at(&self, runner: usize) -> Option<Duration> {
        let first = self.pausing.filter(|_| runner < self.runners.len() * 2 / 3);
        Some(first? + ms(100) * runner as u32)
    }

    /// Prompt's exception for edits is granted only to the runner that is wrongly listed.
    pub fn is_edited(&self, runner: usize) -> bool {
        self.listed_tag(runner) != self.runners[runner].tag
    }

    pub fn is_paused(&self, runner: usize, now: Duration) -> bool {
        self.paused_at(runner).is_some_and(|at| at <= now)
    }

    pub fn has_vanished(&self, manager: usize, now: Duration) -> bool {
        !manager.is_multiple_of(6) && self.power_cut.is_some_and(|at| at <= now)
    }

    /// The scenario's fault, unless it is only for other runners.
    pub fn fault_for(&self, runner: usize) -> Option<&(Fault, Range<Duration>)> {
        let is_spared = (self.failing..self.runners.len()).contains(&runner);
        (self.fault.as_ref()).filter(|(fault, _)| !(*fault == Fault::Errors && is_spared))
    }

    pub fn fault_at(&self, now: Duration) -> Option<Fault> {
        let (fault, span) = self.fault.as_ref()?;
        span.contains(&now).then_some(*fault)
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn runners(shape: Shape, listing: Listing, rng: &mut Rng) -> Vec<Runner> {
    let (count, tags) = match shape {
        Shape::Mixed => (pick(rng, &[1, 2, 3, 6, 20]), rng.usize(1..4)),
        Shape::Busy if listing == Listing::Right => (rng.usize(50..80), 1),
        Shape::Busy => (1, 1),
        Shape::Crowded => (rng.usize(20..40), 1),
        Shape::Quiet => (rng.usize(1..3), 1),
    };
    let runner = |number| Runner {
        tag: number % tags,
        managers: match shape {
            Shape::Busy if count == 1 => rng.usize(50..80),
            Shape::Busy => 1,
            Shape::Quiet => rng.usize(1..3),
            _ if count < 20 || number == 0 => pick(rng, &[1, 1, 2, 3, 5, 12]),
            _ => 1,
        },
        concurrent: pick(rng, &[1, 2, 10, 10]),
        is_relayed: shape == Shape::Mixed && rng.u8(..12) == 0,
    };
    (0..count).map(runner).collect()
}

/// They come in pipelines: a few at a time, each a moment after the last.
fn jobs(shape: Shape, length: Duration, runners: &[Runner], rng: &mut Rng) -> Vec<Job> {
    let (gaps, largest) = match shape {
        Shape::Mixed => pick(
            rng,
            &[
                ((100, 1000), 1),
                ((0, 6000), 1),
                ((0, 20_000), 5),
                ((5000, 40_000), 40),
            ],
        ),
        Shape::Busy => ((300, 700), 1),
        Shape::Crowded => ((500, 2000), 1),
        Shape::Quiet => ((0, 5_000_000), 3),
    };
    let (mut jobs, mut created) = (Vec::new(), ms(4000));
    while created < length {
        let tag = runners[rng.usize(..runners.len())].tag;
        for _ in 0..rng.usize(1..=largest) {
            let length = within(rng, 100..8000);
            jobs.push(Job {
                created,
                tag,
                length,
            });
            created += within(rng, 0..60);
        }
        created += within(rng, gaps.0..gaps.1);
    }
    jobs
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            shape,
            pods,
            balancing,
            threads,
            search,
            distance,
            lag,
            fault,
            flood,
            ..
        } = self;
        let (runners, managers, jobs) = (self.runners.len(), self.managers(), self.jobs.len());
        let restart = self.restarts.first().map(|(at, _)| at);
        write!(
            f,
            "{shape:?}: {runners} runners, {managers} managers {distance:?} away, {jobs} jobs, \
             {pods} pods {balancing:?}, {threads} threads of {search:?}, lag {lag:?}, \
             fault {fault:?}, restart {restart:?}, flood {flood:?}, ticking {:?}, listing {:?}, rule {:?}, pausing {:?}, \
             power cut {:?}, failing {}",
            self.ticking, self.listing, self.rule, self.pausing, self.power_cut, self.failing
        )
    }
}
