//! A model test: the rooms of several pods, one token's managers and GitLab, under seeded chance.
//!
//! Time moves in steps of 10 ms. Every message takes time, a recalled poll lands on any pod or is
//! never seen again, and searches fail or hang.

use std::{collections::VecDeque, time::Duration};

use fastrand::Rng;
use proptest::prelude::*;
use tokio::time::Instant;

use super::{
    rooms::{Applicant, EndedSearch, PollId, RoomRules, Rooms, Wake},
    searches::{SearchId, SearchResult},
};
use crate::{
    poll::{recall::Recalls, table::Decision},
    watch::{Change, Known, Miss, Revision, Token},
};

const STEP: Duration = Duration::from_millis(10);
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const HOLD: Duration = Duration::from_secs(5);
const SHARE: Duration = Duration::from_secs(20);
const HANG: Duration = Duration::from_secs(3);
/// How long jobs may wait with a manager parked and no search made: a notification's delay, a
/// search that hangs, and recalls that double until they have found a manager that is still there.
const LONGEST_NEGLECT: Duration = Duration::from_millis(450);

#[derive(Clone, Copy, Debug)]
struct Weather {
    pods: usize,
    managers: usize,
    /// Chances in a thousand: of a job in each step, and of a search that fails, or that hangs.
    jobs: u32,
    failures: u32,
    hangs: u32,
    /// In steps: how long a recalled poll takes to return, and a search at the least.
    distance: u32,
    search: u32,
    has_departures: bool,
    has_pinned_jobs: bool,
}

enum State {
    Away {
        until: Instant,
        recalls: u8,
    },
    Parked {
        pod: usize,
        id: PollId,
        recalls: u8,
    },
    Searching {
        pod: usize,
        id: Option<SearchId>,
        until: Instant,
        result: SearchResult,
    },
    Gone,
}

struct Manager {
    state: State,
    seen: Revision,
    /// It has lost power, but its poll is still parked.
    is_dead: bool,
    /// The first change since GitLab last told it that the queue is empty.
    stale_since: Option<Instant>,
    pinned_jobs: u32,
}

struct Pod {
    rooms: Rooms<usize>,
    known: Known,
    inbox: VecDeque<(Instant, Revision)>,
}

struct World {
    weather: Weather,
    rng: Rng,
    now: Instant,
    token: Token,
    revision: Revision,
    pending: u32,
    pods: Vec<Pod>,
    managers: Vec<Manager>,
    neglected_since: Option<Instant>,
    jobs: u32,
    searches: u32,
}

impl World {
    fn new(weather: Weather, share: Duration, seed: u64) -> Self {
        let (now, revision) = (Instant::now(), Revision::from("first"));
        let pod = || Pod {
            rooms: Rooms::new(RoomRules { hold: HOLD, share }),
            known: Known::Nothing,
            inbox: VecDeque::new(),
        };
        let manager = || Manager {
            state: State::Away {
                until: now,
                recalls: 0,
            },
            seen: revision.clone(),
            is_dead: false,
            stale_since: None,
            pinned_jobs: 0,
        };
        Self {
            pods: (0..weather.pods).map(|_| pod()).collect(),
            managers: (0..weather.managers).map(|_| manager()).collect(),
            weather,
            rng: Rng::with_seed(seed),
            now,
            token: Token::new("shared"),
            revision,
            pending: 0,
            neglected_since: None,
            jobs: 0,
            searches: 0,
        }
    }

    fn happens(&mut self, in_a_thousand: u32) -> bool {
        self.rng.u32(..1000) < in_a_thousand
    }

    fn run(&mut self, duration: Duration) {
        for _ in 0..duration.div_duration_f32(STEP) as u32 {
            self.now += STEP;
            self.let_things_happen();
            for pod in &mut self.pods {
                while let Some((_, payload)) = pod.inbox.pop_front_if(|(at, _)| *at <= self.now) {
                    pod.known = Known::Subscribed;
                    let token = self.token.clone();
                    pod.rooms
                        .on_change(&Change::Published { token, payload }, self.now);
                }
                pod.rooms.on_time(self.now);
            }
            self.wake();
            (0..self.managers.len()).for_each(|manager| self.advance(manager));
            self.judge();
        }
    }

    fn let_things_happen(&mut self) {
        if self.happens(self.weather.jobs) {
            let manager = self.rng.usize(..self.managers.len());
            if self.weather.has_pinned_jobs && self.rng.u8(..4) == 0 {
                self.managers[manager].pinned_jobs += 1;
                self.tick();
            } else {
                self.queue_job();
            }
        }
        // The first two always stay.
        let index = self.rng.usize(..self.managers.len());
        if self.weather.has_departures && index > 1 && self.happens(3) {
            let manager = &mut self.managers[index];
            manager.is_dead = true;
            if let (&State::Parked { pod, id, .. }, true) = (&manager.state, self.rng.bool()) {
                manager.state = State::Gone;
                self.pods[pod].rooms.leave(&self.token, id, self.now);
            }
        }
    }

    fn queue_job(&mut self) {
        self.jobs += 1;
        self.pending += 1;
        self.tick();
    }

    fn tick(&mut self) {
        self.revision = self.rng.u64(..).to_string().into();
        for manager in &mut self.managers {
            manager.stale_since.get_or_insert(self.now);
        }
        for pod in self
            .pods
            .iter_mut()
            .filter(|pod| pod.known != Known::Nothing)
        {
            let heard = self.now + STEP * self.rng.u32(..3);
            pod.inbox.push_back((heard, self.revision.clone()));
        }
    }

    fn at_next_check(&mut self) -> State {
        let until = self.now + CHECK_INTERVAL.mul_f32(self.rng.f32());
        State::Away { until, recalls: 0 }
    }

    fn wake(&mut self) {
        for pod in 0..self.pods.len() {
            for woken in self.pods[pod].rooms.take_effects().woken {
                let manager = &self.managers[woken.answer_to];
                let State::Parked { recalls, .. } = manager.state else {
                    panic!("a poll was woken twice");
                };
                self.managers[woken.answer_to].state = match woken.wake {
                    _ if manager.is_dead => State::Gone,
                    Wake::Changed(_) | Wake::Repeated if Recalls::Had(recalls).next().is_some() => {
                        State::Away {
                            until: self.now + STEP * self.weather.distance,
                            recalls: recalls + 1,
                        }
                    }
                    _ => self.at_next_check(),
                };
            }
        }
    }

    fn advance(&mut self, index: usize) {
        match &self.managers[index].state {
            State::Away { .. } if self.managers[index].is_dead => {}
            &State::Away { until, recalls } if until <= self.now => {
                self.managers[index].state = self.poll(index, recalls);
            }
            State::Searching {
                pod,
                id,
                until,
                result,
            } if *until <= self.now => {
                let (pod, result) = (&mut self.pods[*pod], result.clone());
                if let Some(id) = *id {
                    let (token, result) = (&self.token, result.clone());
                    let ended = EndedSearch {
                        token,
                        id,
                        recalls: Recalls::Had(0),
                        result,
                    };
                    pod.rooms.end_search(ended, &pod.known, self.now);
                }
                self.managers[index].state = match result {
                    SearchResult::Job => State::Away {
                        until: self.now,
                        recalls: 0,
                    },
                    SearchResult::Empty(revision) => {
                        self.managers[index].seen = revision;
                        self.at_next_check()
                    }
                    SearchResult::Conflict | SearchResult::Unknown => self.at_next_check(),
                };
            }
            _ => return,
        }
        self.wake();
    }

    fn poll(&mut self, index: usize, recalls: u8) -> State {
        let pod = self.rng.usize(..self.pods.len());
        let (Pod { rooms, known, .. }, now) = (&mut self.pods[pod], self.now);
        let mut poll = Applicant {
            token: &self.token,
            seen: &self.managers[index].seen,
            recalls: Recalls::Had(recalls),
            miss: None,
            has_space: true,
        };
        let mut decision = rooms.admit(poll, known, now);
        if decision == Decision::Read {
            poll.miss = (*poll.seen != self.revision).then_some(Miss::Different);
            // Only a key that matches gets a subscription.
            if *known != Known::Nothing || poll.miss.is_none() {
                *known = Known::Current(self.revision.clone());
            }
            decision = rooms.admit(poll, known, now);
        }
        match decision {
            Decision::Read => panic!("a key was read in vain"),
            Decision::Answer(_) => self.at_next_check(),
            Decision::Park => {
                let id = rooms.park(poll, index, now);
                State::Parked { pod, id, recalls }
            }
            Decision::Forward(_) => {
                let id = rooms.begin_search(poll, now);
                id.inspect(|id| rooms.passed_gate(&self.token, *id, now));
                self.search(index, pod, id)
            }
        }
    }

    fn search(&mut self, index: usize, pod: usize, id: Option<SearchId>) -> State {
        self.searches += 1;
        self.neglected_since = None;
        let (fails, hangs) = (
            self.happens(self.weather.failures),
            self.happens(self.weather.hangs),
        );
        let is_taking_a_job = |other: &Manager| matches!(other.state, State::Searching { result: SearchResult::Job, until, .. } if until > self.now);
        let is_racing = self.managers.iter().any(is_taking_a_job);
        let manager = &mut self.managers[index];
        let result = if fails || hangs {
            SearchResult::Unknown
        } else if is_racing && self.pending == 0 {
            SearchResult::Conflict
        } else if manager.pinned_jobs + self.pending == 0 {
            manager.stale_since = None;
            SearchResult::Empty(self.revision.clone())
        } else {
            match &mut manager.pinned_jobs {
                0 => self.pending -= 1,
                pinned => *pinned -= 1,
            }
            SearchResult::Job
        };
        // Whatever the answer, the manager has reached GitLab.
        if result != SearchResult::Empty(self.revision.clone()) {
            manager.stale_since = Some(self.now);
        }
        let until = self.now
            + if hangs {
                HANG
            } else {
                STEP * (self.weather.search + self.rng.u32(..6))
            };
        State::Searching {
            pod,
            id,
            until,
            result,
        }
    }

    fn judge(&mut self) {
        let alive = || self.managers.iter().filter(|manager| !manager.is_dead);
        if self.pending > 0 && alive().any(|manager| matches!(manager.state, State::Parked { .. }))
        {
            let since = *self.neglected_since.get_or_insert(self.now);
            assert!(
                self.now - since <= LONGEST_NEGLECT,
                "a job waits beside a parked manager"
            );
        } else {
            self.neglected_since = None;
        }
        // This keeps a manager online, and bounds the wait of a job that is pinned to it.
        for since in alive().filter_map(|manager| manager.stale_since) {
            assert!(
                self.now - since <= SHARE + HOLD,
                "a manager is spared for too long"
            );
        }
    }
}

const FAIR: Weather = Weather {
    pods: 1,
    managers: 100,
    jobs: 0,
    failures: 0,
    hangs: 0,
    distance: 1,
    search: 2,
    has_departures: false,
    has_pinned_jobs: false,
};

fn parked_fleet(weather: Weather, share: Duration) -> World {
    let mut world = World::new(weather, share, 1);
    world.run(STEP);
    world
}

#[test]
fn a_job_costs_a_few_searches_on_each_pod_and_not_one_for_each_manager() {
    for (pods, share, for_each_job) in [
        (1, SHARE, 2..4),
        (4, SHARE, 2..9),
        (1, Duration::ZERO, 30..102),
    ] {
        let mut world = parked_fleet(Weather { pods, ..FAIR }, share);
        for _ in 0..20 {
            world.queue_job();
            world.run(Duration::from_millis(500));
        }
        assert_eq!(world.pending, 0);
        assert!(
            for_each_job.contains(&(world.searches / 20)),
            "{pods}: {}",
            world.searches
        );
    }
}

#[test]
fn distant_runners_and_slow_searches_do_not_undo_the_saving() {
    for (distance, search) in [(10, 10), (25, 5), (1, 30), (1, 60), (10, 100)] {
        let mut world = parked_fleet(
            Weather {
                distance,
                search,
                ..FAIR
            },
            SHARE,
        );
        for _ in 0..20 {
            world.queue_job();
            world.run(Duration::from_millis(500));
        }
        assert!(
            world.searches < 80,
            "{distance}, {search}: {}",
            world.searches
        );
    }
}

#[test]
fn pods_that_lost_a_race_let_the_winner_go_first() {
    let mut world = parked_fleet(Weather { pods: 4, ..FAIR }, SHARE);
    for _ in 0..30 {
        world.queue_job();
        world.run(Duration::from_millis(500));
    }
    assert!(world.searches < 30 * 7, "{}", world.searches);
}

#[test]
fn a_burst_of_jobs_is_searched_for_all_at_once() {
    let mut world = parked_fleet(FAIR, SHARE);
    (0..40).for_each(|_| world.queue_job());
    world.run(4 * STEP);
    assert_eq!(world.pending, 0);
}

#[test]
fn a_backlog_behind_one_tick_doubles_the_searches() {
    let mut world = parked_fleet(FAIR, SHARE);
    world.pending = 500;
    world.queue_job();
    world.run(Duration::from_secs(1));
    assert_eq!(world.pending, 0);
}

fn weather() -> impl Strategy<Value = Weather> {
    let sizes = (1..6usize, 2..30usize, 1..60u32);
    let faults = (
        prop::sample::select(&[0, 100, 600][..]),
        0..50u32,
        any::<[bool; 2]>(),
    );
    (sizes, faults).prop_map(
        |((pods, managers, jobs), (failures, hangs, switches))| Weather {
            pods,
            managers,
            jobs,
            failures,
            hangs,
            distance: 1,
            search: 2,
            has_departures: switches[0],
            has_pinned_jobs: switches[1],
        },
    )
}

proptest! {
    #![proptest_config(crate::seeded(96))]

    #[test]
    fn no_job_waits_every_manager_reaches_gitlab_and_nothing_stays(weather in weather(), seed: u64) {
        let mut world = World::new(weather, SHARE, seed);
        world.run(2 * SHARE);

        (world.weather.jobs, world.weather.failures, world.weather.hangs) = (0, 0, 0);
        world.run(2 * SHARE + HOLD);
        prop_assert_eq!(world.pending, 0);
        prop_assert!(world.managers.iter().all(|m| m.is_dead || m.pinned_jobs == 0));

        for pod in &mut world.pods {
            for minutes in [1, 10] {
                pod.rooms.on_time(world.now + Duration::from_mins(minutes));
            }
            prop_assert!(pod.rooms.is_empty());
        }
    }
}
