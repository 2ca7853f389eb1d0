//! How many polls may be in flight, so that they build no queue in front of Puma.
//!
//! Rails states its own time in `X-Runtime`. The rest of an answer's latency is its *wait*: the
//! network, and Puma's queue. The bound grows with each answer that waited no longer than usual,
//! and shrinks while a whole run of them waited longer, as they do in a queue and do not when only
//! some pods are far away. A wait that stays when the bound is down to one is not ours, and becomes
//! the usual one.
//!
//! Small bounds grow faster for their size, so pods come to equal shares without knowing of each other.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::events::Timing;

/// The bound after a calm spell, for an upstream that is near. Ten pods then just fill a small Puma.
const START: f64 = 3.0;
const CALM: Duration = Duration::from_secs(5);
const RUN: usize = 8;
/// For one answer, or many pods with small bounds would overshoot together.
const MOST_GROWTH: f64 = 0.15;
/// A wait that counts as no queue: an eighth of a search, within these.
const LEAST_TOLERANCE: f64 = 0.005;
const MOST_TOLERANCE: f64 = 0.025;
/// After this many answers in a row with no `X-Runtime`, the bound is fixed again.
const MOST_UNSTATED: u32 = 32;

#[derive(Default)]
pub struct Bound {
    /// `None` while the upstream does not state its time.
    adapting: Option<Adapting>,
    unstated: u32,
}

/// Times are in seconds.
struct Adapting {
    places: f64,
    /// No answer has queued since the last calm spell, so the bound doubles in each round trip.
    is_starting: bool,
    last_full: Instant,
    /// A moving average.
    runtime: f64,
    usual_wait: f64,
    /// The last [`RUN`] of them.
    waits: VecDeque<f64>,
    /// Answers in a row that queued although the bound was at its least.
    queued_at_least: usize,
}

impl Adapting {
    /// Polls that wait for others, or for the network, occupy no thread, so more of them may go.
    fn start_again(&mut self) {
        let waiting = self.usual_wait / self.runtime.max(LEAST_TOLERANCE);
        self.places = START * (1.0 + waiting);
        self.is_starting = true;
    }

    fn on_wait(&mut self, wait: f64, is_full: bool) {
        if self.waits.len() == RUN {
            self.waits.pop_front();
        }
        self.waits.push_back(wait);
        let least = self.waits.iter().copied().fold(wait, f64::min);
        let most = self.waits.iter().copied().fold(wait, f64::max);
        self.usual_wait = self.usual_wait.min(most);
        let tolerance = (self.runtime / 8.0).clamp(LEAST_TOLERANCE, MOST_TOLERANCE);
        let tolerance = tolerance + (most - least) / 3.0;
        let queued = least - self.usual_wait;

        // Another pod's polls keep a queue near the tolerance, which must not become the usual one.
        let is_foreign = self.places < 2.0 && queued > 3.0 * tolerance;
        self.queued_at_least = if is_foreign {
            self.queued_at_least + 1
        } else {
            0
        };
        if self.queued_at_least >= RUN {
            self.usual_wait = least;
        } else if queued > tolerance {
            self.is_starting = false;
            self.places -= (wait - self.usual_wait) / (wait + self.runtime) / 2.0;
        } else if is_full && wait <= self.usual_wait + tolerance {
            self.places += match self.is_starting {
                true => 1.0,
                false => (0.5 / self.places.sqrt()).min(MOST_GROWTH),
            };
        }
    }
}

impl Bound {
    pub fn places(&self, ceiling: usize) -> usize {
        let places = self.adapting.as_ref().map(|bound| bound.places as usize);
        places.map_or(ceiling, |places| places.min(ceiling))
    }

    /// How long Rails usually takes, or zero if it does not say.
    pub fn runtime(&self) -> Duration {
        let runtime = self.adapting.as_ref().map(|bound| bound.runtime);
        Duration::from_secs_f64(runtime.unwrap_or(0.0))
    }

    /// A search has taken `waited` so far. If that is usual, a start cannot wait for its answer.
    pub fn on_slow(&mut self, waited: Duration) {
        let is_usual = 2 * self.runtime() >= waited;
        if let Some(bound) = self
            .adapting
            .as_mut()
            .filter(|bound| bound.is_starting && is_usual)
        {
            bound.places += 1.0;
        }
    }

    /// A bound that has not been reached for a while says nothing about today's Puma.
    pub fn on_forward(&mut self, in_flight: usize, now: Instant) {
        let Some(bound) = &mut self.adapting else {
            return;
        };
        if now >= bound.last_full + CALM {
            bound.start_again();
        }
        if in_flight + 1 >= bound.places as usize {
            bound.last_full = now;
        }
    }

    /// `is_full` says whether the bound is what holds polls back.
    pub fn on_answer(&mut self, timing: Timing, is_full: bool, ceiling: usize, now: Instant) {
        let Some(runtime) = timing.runtime.filter(|stated| *stated <= timing.latency) else {
            self.unstated = self.unstated.saturating_add(1);
            self.adapting.take_if(|_| self.unstated >= MOST_UNSTATED);
            return;
        };
        self.unstated = 0;
        let (wait, runtime) = (
            (timing.latency - runtime).as_secs_f64(),
            runtime.as_secs_f64(),
        );
        let bound = self.adapting.get_or_insert_with(|| {
            let mut bound = Adapting {
                places: START,
                is_starting: true,
                last_full: now,
                runtime,
                usual_wait: wait,
                waits: VecDeque::new(),
                queued_at_least: 0,
            };
            bound.start_again();
            bound
        });
        bound.runtime += (runtime - bound.runtime) / 16.0;
        if is_full {
            bound.last_full = now;
        }
        bound.on_wait(wait, is_full);
        bound.places = bound.places.min(ceiling as f64).max(1.0);
    }
}

#[cfg(test)]
mod tests {
    use std::{cmp::Reverse, collections::BinaryHeap};

    use fastrand::Rng;

    use super::*;

    const SEARCH: Duration = Duration::from_millis(50);

    struct Stampede {
        /// How long nine in ten polls waited for a thread at most.
        p90: Duration,
        length: Duration,
        polls_by_pod: Vec<usize>,
    }

    struct Setup {
        pods: usize,
        threads: usize,
        polls: usize,
        /// In milliseconds: what is added to an answer's latency, whatever the pods do.
        delay: fn(&mut Rng) -> u64,
        is_stated: bool,
    }

    const NEAR: Setup = Setup {
        pods: 1,
        threads: 1000,
        polls: 2000,
        delay: |_| 1,
        is_stated: true,
    };

    /// Pods that have had one quick answer send their polls to one Puma.
    fn stampede(setup: &Setup) -> Stampede {
        let start = Instant::now();
        let timing = |latency, runtime| Timing {
            latency,
            runtime: setup.is_stated.then_some(runtime),
        };
        let mut bounds: Vec<_> = (0..setup.pods).map(|_| Bound::default()).collect();
        for bound in &mut bounds {
            bound.on_answer(timing(SEARCH, SEARCH), false, 64, start);
        }
        let rng = &mut Rng::with_seed(1);
        let mut free_at = BinaryHeap::from(vec![Reverse(start); setup.threads]);
        let (mut in_flight, mut polls_by_pod) = (vec![0; setup.pods], vec![0; setup.pods]);
        let (mut answers, mut waits, mut now) = (BinaryHeap::new(), Vec::new(), start);
        while waits.len() < setup.polls {
            for pod in 0..setup.pods {
                while in_flight[pod] < bounds[pod].places(64) {
                    let runtime = SEARCH.mul_f64(0.5 + rng.f64());
                    let begun = free_at.pop().unwrap().0.max(now);
                    free_at.push(Reverse(begun + runtime));
                    let delay = Duration::from_millis((setup.delay)(rng));
                    answers.push(Reverse((begun + runtime + delay, pod, now, runtime)));
                    waits.push(begun - now);
                    in_flight[pod] += 1;
                    polls_by_pod[pod] += 1;
                }
            }
            let Reverse((at, pod, sent, runtime)) = answers.pop().unwrap();
            now = at;
            bounds[pod].on_answer(timing(now - sent, runtime), true, 64, now);
            in_flight[pod] -= 1;
        }
        waits.sort();
        Stampede {
            p90: waits[setup.polls * 9 / 10],
            length: now - start,
            polls_by_pod,
        }
    }

    /// The time taken, over what it is with the bound fixed at its ceiling.
    fn slowdown(setup: Setup) -> f64 {
        let fixed = stampede(&Setup {
            is_stated: false,
            ..setup
        });
        stampede(&setup).length.div_duration_f64(fixed.length)
    }

    #[test]
    fn any_number_of_pods_keep_puma_busy_and_its_queue_short() {
        for (pods, threads) in [
            (1, 8),
            (2, 8),
            (10, 8),
            (1, 16),
            (2, 16),
            (10, 16),
            (2, 100),
        ] {
            let setup = Setup {
                pods,
                threads,
                polls: 5000,
                ..NEAR
            };
            let Stampede {
                p90, polls_by_pod, ..
            } = stampede(&setup);
            let slowdown = slowdown(setup);
            let run =
                format!("{pods} pods, {threads} threads: {p90:?}, {slowdown}, {polls_by_pod:?}");
            assert!(p90 < SEARCH * 3 / 2 && slowdown < 1.15, "{run}");
            assert!(
                polls_by_pod.iter().all(|polls| polls * pods > 3000),
                "{run}"
            );
        }
    }

    #[test]
    fn pods_that_outnumber_the_threads_do_not_take_each_other_for_strangers() {
        let run = stampede(&Setup {
            pods: 20,
            threads: 8,
            polls: 20_000,
            ..NEAR
        });
        assert!(run.p90 < 8 * SEARCH, "{:?}", run.p90);
    }

    #[test]
    fn distance_is_not_taken_for_a_queue_even_if_some_pods_are_near() {
        let delays: [fn(&mut Rng) -> u64; 5] = [
            |_| 300,
            |rng| rng.u64(250..350),
            |rng| rng.u64(0..100),
            |rng| if rng.u8(..3) == 0 { 0 } else { 15 },
            |rng| if rng.u8(..10) == 0 { 0 } else { 40 },
        ];
        for (number, delay) in delays.into_iter().enumerate() {
            let slowdown = slowdown(Setup {
                delay,
                polls: 5000,
                ..NEAR
            });
            assert!(slowdown < 2.0, "delay {number}: {slowdown}");
        }
    }

    #[test]
    fn a_queue_that_others_keep_does_not_stop_the_polls() {
        let delays: [fn(&mut Rng) -> u64; 3] = [|_| 300, |rng| rng.u64(200..400), |_| 40];
        for delay in delays {
            let run = stampede(&Setup {
                delay,
                polls: 500,
                ..NEAR
            });
            assert!(run.length < Duration::from_secs(30), "{:?}", run.length);
        }
    }

    #[test]
    fn with_no_runtime_stated_the_bound_is_the_ceiling() {
        let run = stampede(&Setup {
            threads: 16,
            is_stated: false,
            ..NEAR
        });
        assert!(run.p90 > 2 * SEARCH);
    }
}
