//! How many polls may be in flight, so that Puma's queue stays near empty.
//!
//! Rails states its own time in `X-Runtime`. The rest of an answer's latency is the network and
//! Puma's queue, and the least of it lately is taken for the network. The bound grows while
//! answers did not queue, and shrinks by the share of their time that they did. Small bounds grow
//! faster for their size, so pods come to equal shares without knowing of each other.

use std::time::Duration;

use tokio::time::Instant;

use crate::config::Address;

/// The bound after a calm spell, for an upstream that is near. Ten pods then just fill a small Puma.
const START: f64 = 3.0;
const CALM: Duration = Duration::from_secs(5);
/// A wait that counts as no queue: a quarter of a search, within these.
const LEAST_TOLERANCE: f64 = 0.005;
const MOST_TOLERANCE: f64 = 0.025;
const JITTERS: f64 = 2.5;
/// An endpoint's network delay is the least of this span and the one before.
const SPAN: Duration = Duration::from_secs(30);
/// After this many answers in a row with no `X-Runtime`, the bound is fixed again.
const MOST_UNSTATED: u32 = 32;

pub struct Timing<'a> {
    pub endpoint: &'a Address,
    /// From writing the poll to the head of its answer.
    pub latency: Duration,
    pub runtime: Option<Duration>,
}

#[derive(Default)]
pub struct Bound {
    /// `None` while the upstream does not state its time.
    adapting: Option<Adapting>,
    unstated: u32,
    paths: Vec<Path>,
}

struct Adapting {
    places: f64,
    /// No answer has queued since the last calm spell, so the bound doubles in each round trip.
    is_starting: bool,
    last_full: Instant,
    /// Moving averages, in seconds.
    runtime: f64,
    network: f64,
    /// Of the difference between one answer's wait and the next's, as in RFC 3550. A queue is much
    /// the same for both, so this is the delay that a lower bound would not cure.
    jitter: f64,
    last_queued: f64,
}

struct Path {
    endpoint: Address,
    since: Instant,
    least: [f64; 2],
}

impl Adapting {
    /// Polls that are on the wire occupy no thread, so a distant upstream gets more of them.
    fn start_again(&mut self, ceiling: usize) {
        let on_the_wire = self.network / self.runtime.max(LEAST_TOLERANCE);
        self.places = (START * (1.0 + on_the_wire)).min(ceiling as f64);
        self.is_starting = true;
    }
}

impl Bound {
    pub fn places(&self, ceiling: usize) -> usize {
        let places = self.adapting.as_ref().map(|bound| bound.places as usize);
        places.map_or(ceiling, |places| places.min(ceiling))
    }

    /// A bound that has not been reached for a while says nothing about today's Puma.
    pub fn on_arrival(&mut self, in_flight: usize, ceiling: usize, now: Instant) {
        let Some(bound) = &mut self.adapting else {
            return;
        };
        if now >= bound.last_full + CALM {
            bound.start_again(ceiling);
        }
        if in_flight + 1 >= bound.places as usize {
            bound.last_full = now;
        }
    }

    /// `is_full` says whether the bound is what holds polls back.
    pub fn on_answer(&mut self, timing: Timing<'_>, is_full: bool, ceiling: usize, now: Instant) {
        let Some(runtime) = timing.runtime.filter(|stated| *stated <= timing.latency) else {
            self.unstated = self.unstated.saturating_add(1);
            self.adapting.take_if(|_| self.unstated >= MOST_UNSTATED);
            return;
        };
        self.unstated = 0;
        let outside = (timing.latency - runtime).as_secs_f64();
        let network = self.network_delay(timing.endpoint, outside, now);
        let runtime = runtime.as_secs_f64();
        let bound = self.adapting.get_or_insert_with(|| {
            let mut bound = Adapting {
                places: START,
                is_starting: true,
                last_full: now,
                runtime,
                network,
                jitter: 0.0,
                last_queued: 0.0,
            };
            bound.start_again(ceiling);
            bound
        });
        bound.runtime += (runtime - bound.runtime) / 16.0;
        bound.network += (network - bound.network) / 16.0;
        if is_full {
            bound.last_full = now;
        }

        let queued = outside - network;
        let step = (queued - std::mem::replace(&mut bound.last_queued, queued)).abs();
        bound.jitter += (step - bound.jitter) / 8.0;
        let tolerance =
            (bound.runtime / 4.0).clamp(LEAST_TOLERANCE, MOST_TOLERANCE) + network / 4.0;
        let tolerance = tolerance.max(JITTERS * bound.jitter);
        if queued > tolerance {
            bound.is_starting = false;
            bound.places -= queued / (outside + bound.runtime) / 2.0;
        } else if is_full && bound.is_starting {
            bound.places += 1.0;
        } else if is_full {
            bound.places += 0.5 / bound.places.sqrt();
        }
        bound.places = bound.places.min(ceiling as f64).max(1.0);
    }

    fn network_delay(&mut self, endpoint: &Address, outside: f64, now: Instant) -> f64 {
        self.paths.retain(|path| now < path.since + 2 * SPAN);
        let Some(path) = self
            .paths
            .iter_mut()
            .find(|path| path.endpoint == *endpoint)
        else {
            self.paths.push(Path {
                endpoint: endpoint.clone(),
                since: now,
                least: [outside; 2],
            });
            return outside;
        };
        if now >= path.since + SPAN {
            (path.since, path.least) = (now, [outside, path.least[0]]);
        }
        path.least[0] = path.least[0].min(outside);
        path.least[0].min(path.least[1])
    }
}

#[cfg(test)]
mod tests {
    use std::{cmp::Reverse, collections::BinaryHeap, ops::Range};

    use super::*;

    const SEARCH: Duration = Duration::from_millis(50);

    struct Stampede {
        /// How long each poll waited for a thread, in order.
        waits: Vec<Duration>,
        /// The time taken, over the least that the threads or the ceiling allow.
        slowdown: f64,
        polls_by_pod: Vec<usize>,
    }

    fn millis(range: Range<u64>) -> Range<Duration> {
        Duration::from_millis(range.start)..Duration::from_millis(range.end)
    }

    /// Pods with endless queues send 5,000 polls to one Puma, `distance` away there and back.
    fn stampede(
        pods: usize,
        threads: usize,
        distance: Range<Duration>,
        is_stated: bool,
    ) -> Stampede {
        let (start, endpoint) = (Instant::now(), &Address::Unix("puma".into()));
        let timing = |latency, runtime| Timing {
            endpoint,
            latency,
            runtime: is_stated.then_some(runtime),
        };
        let mut bounds: Vec<_> = (0..pods).map(|_| Bound::default()).collect();
        for bound in &mut bounds {
            bound.on_answer(timing(SEARCH + distance.start, SEARCH), false, 64, start);
        }
        let mut rng = fastrand::Rng::with_seed(1);
        let mut free_at = BinaryHeap::from(vec![Reverse(start); threads]);
        let (mut in_flight, mut polls_by_pod) = (vec![0; pods], vec![0; pods]);
        let (mut answers, mut waits, mut now) = (BinaryHeap::new(), Vec::new(), start);
        while waits.len() < 5000 {
            for pod in 0..pods {
                while in_flight[pod] < bounds[pod].places(64) {
                    let runtime = SEARCH.mul_f64(0.5 + rng.f64());
                    let begun = free_at.pop().unwrap().0.max(now);
                    free_at.push(Reverse(begun + runtime));
                    let distance =
                        distance.start + (distance.end - distance.start).mul_f64(rng.f64());
                    answers.push(Reverse((begun + runtime + distance, pod, now, runtime)));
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
        let distance = (distance.start + distance.end) / 2;
        let each = (SEARCH / threads as u32).max((SEARCH + distance) / (64 * pods) as u32);
        Stampede {
            waits,
            slowdown: (now - start).div_duration_f64(each * 5000),
            polls_by_pod,
        }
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
            let run = stampede(pods, threads, millis(1..2), true);
            let (p90, slowdown, shares) = (run.waits[4500], run.slowdown, run.polls_by_pod);
            assert!(
                p90 < SEARCH * 3 / 2,
                "{pods} pods, {threads} threads: {p90:?}"
            );
            assert!(
                slowdown < 1.15,
                "{pods} pods, {threads} threads: {slowdown}"
            );
            assert!(shares.iter().all(|polls| polls * pods > 3000), "{shares:?}");
        }
    }

    #[test]
    fn distance_is_not_taken_for_a_queue_and_wild_jitter_costs_under_half() {
        for (distance, most) in [(300..300, 1.05), (250..350, 1.15), (0..100, 2.0)] {
            let run = stampede(1, 1000, millis(distance.clone()), true);
            assert!(run.slowdown < most, "{distance:?}: {}", run.slowdown);
        }
    }

    #[test]
    fn with_no_runtime_stated_the_bound_is_the_ceiling() {
        let run = stampede(1, 16, millis(0..0), false);
        assert!(run.waits[2500] > 2 * SEARCH);
    }
}
