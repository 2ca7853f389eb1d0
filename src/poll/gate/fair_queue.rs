//! The order in which waiting polls pass the gate, and which is shed when too many wait.
//!
//! Four rules, each against one way of being crowded out:
//!
//! 1. Tokens that Redis knows wait apart from the rest, so made-up tokens cannot delay them. The
//!    rest keep a quarter of the turns, since first polls and heartbeats are among them.
//! 2. Within a lane polls go in rounds, and each token has one poll in a round.
//! 3. Within a round, clients with fewer tokens waiting go first. In the unknown lane, where a
//!    new token costs nothing, each further token of a client also waits one more round.
//! 4. Polls that were woken together share a round, and go in an order that is spread evenly over
//!    their arrivals. They arrive job by job, so each job soon has one of its runners through.

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
    net::IpAddr,
    time::Duration,
};

use tokio::time::Instant;

use crate::watch::Token;

/// The unknown lane is sure of one turn, and one place in the queue, in this many.
const SHARE: usize = 4;
/// Woken polls that arrive within this of the first count as woken together.
const HERD: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    Known,
    Unknown,
}

/// Whose poll this is.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Flow {
    pub lane: Lane,
    pub token: Option<Token>,
    pub client: Option<IpAddr>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    lane: Lane,
    round: u64,
    crowd: u64,
    order: u64,
}

pub struct FairQueue<T> {
    lanes: [Line<T>; 2],
    arrivals: u64,
    turns: usize,
    herd: Option<Herd>,
}

#[derive(Clone, Copy)]
struct Herd {
    since: Instant,
    round: u64,
}

struct Line<T> {
    waiting: BTreeMap<Place, (Flow, T)>,
    round: u64,
    tokens: Counts<Option<Token>>,
    flows: Counts<Flow>,
    /// Counts a client's distinct tokens, so that one busy token is not held against the rest.
    clients: Counts<Option<IpAddr>>,
}

impl<T> Default for FairQueue<T> {
    fn default() -> Self {
        let line = || Line {
            waiting: BTreeMap::new(),
            round: 0,
            tokens: Counts(HashMap::new()),
            flows: Counts(HashMap::new()),
            clients: Counts(HashMap::new()),
        };
        Self {
            lanes: [line(), line()],
            arrivals: 0,
            turns: 0,
            herd: None,
        }
    }
}

impl<T> FairQueue<T> {
    pub fn len(&self) -> usize {
        self.lanes.iter().map(|line| line.waiting.len()).sum()
    }

    pub fn push(&mut self, flow: Flow, item: T) -> Place {
        self.insert(flow, item, None)
    }

    /// For a poll that comes straight from a wake-up.
    pub fn push_woken(&mut self, flow: Flow, item: T, now: Instant) -> Place {
        let line = &self.lanes[flow.lane as usize];
        let is_going_on = |herd: &Herd| now < herd.since + HERD && !line.waiting.is_empty();
        let herd = self.herd.filter(is_going_on).unwrap_or(Herd {
            since: now,
            round: line.round,
        });
        self.herd = Some(herd);
        self.insert(flow, item, Some(herd))
    }

    fn insert(&mut self, flow: Flow, item: T, herd: Option<Herd>) -> Place {
        self.arrivals += 1;
        let line = &mut self.lanes[flow.lane as usize];
        if line.flows.add(flow.clone()) == 1 {
            line.clients.add(flow.client);
        }
        let crowd = line.clients.count(&flow.client);
        let penalty = match flow.lane {
            Lane::Known => 0,
            Lane::Unknown => crowd - 1,
        };
        let rounds = line.tokens.add(flow.token.clone()) + penalty;
        let place = match herd {
            // With its bits reversed, a count runs 1/2, 1/4, 3/4, 1/8 and so on.
            Some(herd) => Place {
                lane: flow.lane,
                round: herd.round + rounds,
                crowd: 1,
                order: self.arrivals.reverse_bits(),
            },
            None => Place {
                lane: flow.lane,
                round: line.round + rounds,
                crowd,
                order: self.arrivals,
            },
        };
        line.waiting.insert(place, (flow, item));
        place
    }

    pub fn remove(&mut self, place: Place) -> Option<T> {
        let line = &mut self.lanes[place.lane as usize];
        let (flow, item) = line.waiting.remove(&place)?;
        line.tokens.subtract(&flow.token);
        line.flows.subtract(&flow);
        if line.flows.count(&flow) == 0 {
            line.clients.subtract(&flow.client);
        }
        Some(item)
    }

    /// Takes the poll whose turn it is.
    pub fn pop(&mut self) -> Option<T> {
        let [known, unknown] = self
            .lanes
            .each_ref()
            .map(|line| line.waiting.keys().next().copied());
        if known.is_some() && unknown.is_some() {
            self.turns = (self.turns + 1) % SHARE;
        }
        let place = if self.turns == 0 {
            unknown.or(known)
        } else {
            known.or(unknown)
        }?;
        let line = &mut self.lanes[place.lane as usize];
        line.round = line.round.max(place.round);
        self.remove(place)
    }

    /// Takes the poll with the least claim to its place.
    pub fn shed(&mut self) -> Option<T> {
        let is_over_share =
            self.lanes[Lane::Unknown as usize].waiting.len() > self.len().div_ceil(SHARE);
        let [known, unknown] = self
            .lanes
            .each_ref()
            .map(|line| line.waiting.keys().next_back().copied());
        self.remove(if is_over_share {
            unknown.or(known)
        } else {
            known.or(unknown)
        }?)
    }
}

struct Counts<K>(HashMap<K, u64>);

impl<K: Hash + Eq> Counts<K> {
    /// Returns the new count.
    fn add(&mut self, key: K) -> u64 {
        *self
            .0
            .entry(key)
            .and_modify(|count| *count += 1)
            .or_insert(1)
    }

    fn count(&self, key: &K) -> u64 {
        self.0.get(key).copied().unwrap_or(0)
    }

    fn subtract(&mut self, key: &K) {
        match self.0.get_mut(key) {
            Some(1) | None => drop(self.0.remove(key)),
            Some(count) => *count -= 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use proptest::prelude::*;

    use super::*;

    fn flow(lane: Lane, token: impl ToString, client: u8) -> Flow {
        Flow {
            lane,
            token: Some(Token::new(&token.to_string())),
            client: Some([127, 0, 0, client].into()),
        }
    }

    /// A queue of 100 that `flood` has filled, and in which polls have begun to pass, before one
    /// honest poll came. Returns that one's turn.
    fn turn_behind(flood: impl Fn(usize) -> Flow, honest: Flow) -> Option<usize> {
        let mut queue = FairQueue::default();
        for n in 0..100 + SHARE {
            queue.push(flood(n), false);
        }
        for _ in 0..SHARE {
            queue.pop();
        }
        let later = (200..600).map(|n| (flood(n), false));
        for (flow, is_honest) in iter::once((honest, true)).chain(later) {
            queue.push(flow, is_honest);
            if queue.len() > 100 {
                queue.shed();
            }
        }
        iter::from_fn(|| queue.pop()).position(|is_honest| is_honest)
    }

    #[test]
    fn made_up_tokens_do_not_delay_a_known_one() {
        assert_eq!(
            turn_behind(|n| flow(Lane::Unknown, n, 1), flow(Lane::Known, "real", 1)),
            Some(0)
        );
    }

    #[test]
    fn made_up_tokens_do_not_delay_a_first_poll_from_elsewhere() {
        assert_eq!(
            turn_behind(|n| flow(Lane::Unknown, n, 1), flow(Lane::Unknown, "new", 2)),
            Some(0)
        );
    }

    #[test]
    fn one_token_does_not_delay_another_of_the_same_client() {
        for lane in [Lane::Known, Lane::Unknown] {
            let turn = turn_behind(|_| flow(lane, "big", 1), flow(lane, "small", 1));
            assert!(matches!(turn, Some(..=2)), "{lane:?}: {turn:?}");
        }
    }

    #[test]
    fn a_herd_of_known_tokens_leaves_a_share_to_first_polls() {
        assert_eq!(
            turn_behind(|n| flow(Lane::Known, n, 1), flow(Lane::Unknown, "new", 1)),
            Some(3)
        );
    }

    #[test]
    fn a_shared_token_moves_on_while_others_keep_coming() {
        let mut queue = FairQueue::default();
        for _ in 0..5 {
            queue.push(flow(Lane::Known, "shared", 1), true);
        }
        let passed = (0..20).filter(|n| {
            queue.push(flow(Lane::Known, n, 2), false);
            queue.pop() == Some(true)
        });
        assert_eq!(passed.count(), 5);
    }

    #[test]
    fn each_job_of_a_herd_soon_has_one_runner_through() {
        let (mut queue, now) = (FairQueue::default(), Instant::now());
        let mut jobs_passed = Vec::new();
        for runner in 0..10_000 {
            queue.push_woken(flow(Lane::Known, runner, 1), runner / 100, now);
            if runner % 500 == 499 {
                jobs_passed.extend(queue.pop());
            }
        }
        jobs_passed.extend(iter::from_fn(|| queue.pop()).take(160));
        assert!((0..100).all(|job| jobs_passed.contains(&job)));
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]

        #[test]
        fn every_poll_leaves_once_and_nothing_stays(steps in prop::collection::vec((0..5u8, 0..4u8), 0..200)) {
            let (mut queue, mut places, mut left) = (FairQueue::default(), Vec::new(), Vec::new());
            for (action, n) in steps {
                match action {
                    0 => places.push(queue.push(flow(Lane::Known, n, n % 2), places.len())),
                    1 => places.push(queue.push(flow(Lane::Unknown, n, n % 2), places.len())),
                    2 => left.extend(queue.pop()),
                    3 => left.extend(queue.shed()),
                    _ => left.extend(places.iter().nth_back(n.into()).and_then(|place| queue.remove(*place))),
                }
            }
            left.extend(iter::from_fn(|| queue.pop()));
            left.sort();
            prop_assert_eq!(left, (0..places.len()).collect::<Vec<_>>());
            prop_assert!(queue.lanes.iter().all(|line| line.tokens.0.is_empty() && line.flows.0.is_empty() && line.clients.0.is_empty()));
        }
    }
}
