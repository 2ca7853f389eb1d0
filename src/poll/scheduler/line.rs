//! Whose turn it is at the gate. *Fair* is kept here.
//!
//! The turn belongs to the runner. It has one however many polls it has queued, keeps it when they
//! time out, and goes to the back once it has had its search.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::IpAddr,
};

use super::runner::RunnerId;

/// While proven runners wait, doubtful ones get one turn in this many, and as much of the queue.
const DOUBTFUL_SHARE: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Proven,
    /// Tokens that may be made up.
    Doubtful,
}

/// Who the gate would let through.
#[derive(Clone, Copy, PartialEq)]
pub enum Admission {
    InTurn,
    /// GitLab is failing, and it is time to probe it.
    Probe,
    /// Between probes: only a proven runner that it has not failed.
    Untried,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Turn {
    lane: Lane,
    /// Each further doubtful token of one address waits a round longer, so that a flood from
    /// there does not hold up another's first poll.
    round: u64,
    number: u64,
}

/// A runner's side of the line.
#[derive(Default)]
pub struct Standing {
    turn: Option<Turn>,
    /// Its queued polls, as the line last knew them.
    queued: u32,
}

impl Standing {
    pub fn has_turn(&self) -> bool {
        self.turn.is_some()
    }
}

#[derive(Default)]
pub struct Line {
    /// The turns of the runners that have a poll ready to go, by lane.
    ready: [BTreeMap<Turn, RunnerId>; 2],
    /// The runners with more than one poll queued, by how many.
    crowded: BTreeSet<(u32, RunnerId)>,
    numbers: u64,
    round: u64,
    last_round: u64,
    rounds: HashMap<Option<IpAddr>, u64>,
    /// Turns of proven runners since the last of a doubtful one.
    proven_run: usize,
}

impl Line {
    pub fn is_empty(&self) -> bool {
        self.ready.iter().all(BTreeMap::is_empty)
    }

    /// A runner that was proven while it waited moves over, and keeps its number.
    pub fn take_turn(&mut self, standing: &mut Standing, lane: Lane, client: Option<IpAddr>) {
        if standing.turn.is_some_and(|turn| turn.lane <= lane) {
            return;
        }
        self.numbers += 1;
        let number = standing.turn.map_or(self.numbers, |turn| turn.number);
        self.give_up_turn(standing);
        let round = match lane {
            Lane::Proven => 0,
            Lane::Doubtful => self.next_round(client),
        };
        standing.turn = Some(Turn {
            lane,
            round,
            number,
        });
    }

    fn next_round(&mut self, client: Option<IpAddr>) -> u64 {
        let waiting = self.ready[Lane::Doubtful as usize].len();
        if waiting == 0 {
            self.round = self.last_round;
        }
        // Addresses whose polls were all shed or have left must not pile up.
        if self.rounds.len() > 4 * waiting {
            self.rounds = HashMap::new();
        }
        let round = self.rounds.entry(client).or_default();
        *round = self.round.max(*round) + 1;
        self.last_round = self.last_round.max(*round);
        *round
    }

    pub fn give_up_turn(&mut self, standing: &mut Standing) {
        if let Some(turn) = standing.turn.take() {
            self.ready[turn.lane as usize].remove(&turn);
        }
    }

    /// To be called whenever a runner's turn, its queued polls or its leave to go have changed.
    pub fn update(&mut self, id: RunnerId, standing: &mut Standing, queued: usize, may_go: bool) {
        let before = std::mem::replace(&mut standing.queued, queued as u32);
        if before > 1 {
            self.crowded.remove(&(before, id));
        }
        if queued > 1 {
            self.crowded.insert((standing.queued, id));
        }
        if let Some(turn) = standing.turn {
            let ready = &mut self.ready[turn.lane as usize];
            match queued > 0 && may_go {
                true => ready.insert(turn, id),
                false => ready.remove(&turn),
            };
        }
    }

    /// A probe is the latest to have come: those ahead of it may be the ones that GitLab fails.
    pub fn next(&self, admission: Admission) -> Option<RunnerId> {
        let [mut proven, doubtful] = self.ready.each_ref().map(|lane| lane.values().next());
        if admission != Admission::InTurn {
            proven = self.ready[Lane::Proven as usize].values().next_back();
        }
        let doubtful = doubtful.filter(|_| admission != Admission::Untried);
        match self.proven_run + 1 < DOUBTFUL_SHARE {
            true => proven.or(doubtful).copied(),
            false => doubtful.or(proven).copied(),
        }
    }

    pub fn on_served(&mut self, standing: &mut Standing) {
        match standing.turn {
            Some(turn) if turn.lane == Lane::Doubtful => {
                self.round = self.round.max(turn.round);
                self.proven_run = 0;
            }
            _ => self.proven_run = DOUBTFUL_SHARE.min(self.proven_run + 1),
        }
        self.give_up_turn(standing);
    }

    /// Who loses a poll when more than `most` are queued: whoever has the most, or else the last.
    pub fn to_shed(&self, most: usize) -> Option<RunnerId> {
        let crowded = self.crowded.last().map(|(_, runner)| runner);
        let [proven, doubtful] = self.ready.each_ref().map(|lane| lane.values().next_back());
        let last = match self.ready[Lane::Doubtful as usize].len() > most / DOUBTFUL_SHARE {
            true => doubtful,
            false => proven.or(doubtful),
        };
        crowded.or(last).copied()
    }
}
