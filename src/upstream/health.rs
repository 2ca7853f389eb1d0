//! What is known of an endpoint's health, and which endpoint gets the next request. No I/O.

use std::time::Duration;

use tokio::time::Instant;

/// How long an endpoint is passed over before it is tried again.
const PASSED_OVER: Duration = Duration::from_secs(5);
/// How long requests may wait with no answer to any of them, before the endpoint is silent.
const SILENCE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
const CLOSES_OF_A_DRAIN: u32 = 5;
/// The weight of one answer in the share of errors. A broken exchange weighs twice as much.
const WEIGHT: f32 = 1.0 / 8.0;
/// Six error statuses in a row reach this share, and so do three broken exchanges.
const FAILING_SHARE: f32 = 0.55;

/// Best first. Even the worst is tried when nothing better is left, so a pool never empties.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Good,
    /// It has stopped keeping connections alive, as a draining server does. Leaving it now
    /// avoids the race with the closing of its listener, which no retry can mend for a POST.
    Draining,
    /// It has refused a connection. Trying costs little, since the request can then move on.
    Refusing,
    /// It takes requests and has answered none for a while. It may only be slow.
    Silent,
    /// Most of its recent answers were errors.
    Failing,
    /// It fails its check.
    Down,
}

impl Health {
    pub fn is_usable(self) -> bool {
        self <= Self::Draining
    }

    /// Why it is not usable, in words that follow its address.
    pub fn fault(self) -> Option<&'static str> {
        match self {
            Self::Good | Self::Draining => None,
            Self::Refusing => Some("refuses connections"),
            Self::Silent => Some("does not answer"),
            Self::Failing => Some("answers with errors"),
            Self::Down => Some("fails its health check"),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Event {
    Answered {
        is_error: bool,
        keeps_alive: bool,
    },
    /// A written request got no answer, or only a part of one.
    Broke,
    Refused,
    Checked {
        passed: bool,
    },
}

/// What checks and real requests have shown of one endpoint.
#[derive(Default)]
pub struct History {
    pub has_failed_check: bool,
    /// A moving average, from 0 to 1.
    error_share: f32,
    /// Answers in a row that closed the connection, counted once one has kept it.
    closes: Option<u32>,
    draining_until: Option<Instant>,
    failing_until: Option<Instant>,
    refusing_until: Option<Instant>,
    unanswered: usize,
    /// The last answer, or the moment from which a request has been waiting if that is later.
    quiet_since: Option<Instant>,
    /// When it was last given a request.
    asked: Option<Instant>,
}

impl History {
    pub fn health(&self, now: Instant) -> Health {
        let lasts = |until: Option<Instant>| until.is_some_and(|until| now < until);
        if self.has_failed_check {
            Health::Down
        } else if lasts(self.refusing_until) {
            Health::Refusing
        } else if lasts(self.failing_until) {
            Health::Failing
        } else if self.is_silent(now) {
            Health::Silent
        } else if lasts(self.draining_until) {
            Health::Draining
        } else {
            Health::Good
        }
    }

    /// A silent endpoint gets one more request each time that its silence has doubled.
    fn is_silent(&self, now: Instant) -> bool {
        let Some((quiet_since, asked)) = self.quiet_since.zip(self.asked) else {
            return false;
        };
        let pause = (asked - quiet_since).clamp(SILENCE, LONGEST_PAUSE);
        let next_try = asked.max(quiet_since + SILENCE) + pause;
        self.unanswered > 0 && (quiet_since + SILENCE..next_try).contains(&now)
    }

    pub fn record(&mut self, event: Event, now: Instant) {
        match event {
            Event::Answered {
                is_error,
                keeps_alive,
            } => {
                self.quiet_since = Some(now);
                self.refusing_until = None;
                self.closes = if keeps_alive {
                    Some(0)
                } else {
                    self.closes.map(|n| n.saturating_add(1))
                };
                self.draining_until =
                    (self.closes >= Some(CLOSES_OF_A_DRAIN)).then(|| now + PASSED_OVER);
                if is_error {
                    self.count_error(WEIGHT, now);
                } else {
                    self.error_share *= 1.0 - WEIGHT;
                }
            }
            Event::Broke => self.count_error(2.0 * WEIGHT, now),
            Event::Refused => self.refusing_until = Some(now + PASSED_OVER),
            Event::Checked { passed } => self.has_failed_check = !passed,
        }
    }

    /// The share outlasts the pause, so an endpoint that is still broken goes at its next error.
    fn count_error(&mut self, weight: f32, now: Instant) {
        self.error_share += (1.0 - self.error_share) * weight;
        if self.error_share >= FAILING_SHARE {
            self.failing_until = Some(now + PASSED_OVER);
        }
    }

    pub fn begin_wait(&mut self, now: Instant) {
        if self.unanswered == 0 {
            self.quiet_since = Some(now);
        }
        self.unanswered += 1;
        self.asked = Some(now);
    }

    pub fn end_wait(&mut self) {
        self.unanswered -= 1;
    }
}

/// An endpoint's claim to the next request. Lower is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub health: Health,
    /// Requests in flight.
    pub load: usize,
}

/// The least loaded among the healthiest. The first wins a tie.
///
/// Errors can be the fault of the requests, or of a database that all endpoints share. So they
/// put at most two thirds of a pool out of use: no endpoint gets over three times its share.
pub fn choose<T>(candidates: impl Iterator<Item = (Rank, T)>) -> Option<T> {
    let (mut best, mut best_failing) = (None, None);
    let (mut usable, mut silent, mut failing) = (0_usize, 0, 0);
    for (rank, candidate) in candidates {
        usable += usize::from(rank.health.is_usable());
        silent += usize::from(rank.health == Health::Silent);
        let leader = if rank.health == Health::Failing {
            failing += 1;
            &mut best_failing
        } else {
            &mut best
        };
        if leader.as_ref().is_none_or(|(leading, _)| rank < *leading) {
            *leader = Some((rank, candidate));
        }
    }
    // With nothing better, one that is only slow goes before those that fail.
    if usable == 0 && silent > 0 {
        return best.map(|(_, candidate)| candidate);
    }
    let in_use = (usable + failing).div_ceil(3);
    let needs_failing = usable < in_use && fastrand::usize(..in_use) >= usable;
    let chosen = if needs_failing { best_failing } else { best };
    chosen.map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn answered(is_error: bool, keeps_alive: bool) -> Event {
        Event::Answered {
            is_error,
            keeps_alive,
        }
    }
    const KEPT: Event = answered(false, true);
    const CLOSED: Event = answered(false, false);
    const ERROR: Event = answered(true, true);

    fn after(events: &[Event]) -> History {
        let mut history = History::default();
        for event in events {
            history.record(*event, Instant::now());
        }
        history
    }

    fn health_after(events: &[Event]) -> Health {
        after(events).health(Instant::now())
    }

    #[test]
    fn a_run_of_failures_counts_and_only_for_a_while() {
        let broke = Event::Broke;
        assert_eq!(health_after(&[broke, broke, KEPT, broke]), Health::Good);
        assert_eq!(health_after(&[ERROR; 5]), Health::Good);
        for run in [&[broke; 3][..], &[ERROR; 6]] {
            let mut history = after(run);
            let later = Instant::now() + PASSED_OVER;
            assert_eq!(history.health(Instant::now()), Health::Failing);
            assert_eq!(history.health(later), Health::Good);
            history.record(ERROR, later);
            assert_eq!(history.health(later), Health::Failing);
        }
    }

    #[test]
    fn a_success_now_and_then_hides_nothing_and_an_error_now_and_then_is_borne() {
        let mostly_errors = [ERROR, ERROR, KEPT].repeat(10);
        assert_eq!(health_after(&mostly_errors), Health::Failing);
        let cut_bodies = [KEPT, Event::Broke].repeat(10);
        assert_eq!(health_after(&cut_bodies), Health::Failing);
        assert_eq!(health_after(&[ERROR, KEPT, KEPT].repeat(99)), Health::Good);
    }

    #[test]
    fn closing_connections_is_a_sign_only_in_a_server_that_kept_them() {
        assert_eq!(health_after(&[CLOSED; 9]), Health::Good);
        let draining = [KEPT, CLOSED, CLOSED, CLOSED, CLOSED, CLOSED];
        assert_eq!(health_after(&draining), Health::Draining);
    }

    #[test]
    fn answers_do_not_outweigh_a_failed_check() {
        let failed = Event::Checked { passed: false };
        assert_eq!(health_after(&[failed, KEPT]), Health::Down);
    }

    #[test]
    fn an_endpoint_is_silent_only_while_requests_wait_and_none_is_answered() {
        let mut history = after(&[KEPT]);
        let start = Instant::now() + 9 * SILENCE;
        history.begin_wait(start);
        history.begin_wait(start + SILENCE / 2);
        assert_eq!(history.health(start + SILENCE / 2), Health::Good);
        assert_eq!(history.health(start + SILENCE), Health::Silent);

        history.record(KEPT, start + SILENCE);
        history.end_wait();
        assert_eq!(history.health(start + SILENCE), Health::Good);
        assert_eq!(history.health(start + 2 * SILENCE), Health::Silent);
        history.end_wait();
        assert_eq!(history.health(start + 2 * SILENCE), Health::Good);
    }

    /// How many of 1,000 requests go to an endpoint of this health. The worst are the least loaded.
    fn chosen(wanted: Health, pool: &[(Health, usize)]) -> usize {
        fastrand::seed(1);
        let endpoints = pool.iter().flat_map(|&(health, count)| {
            let load = 9 - health as usize;
            vec![(Rank { health, load }, health); count]
        });
        let choices = (0..1000).map(|_| choose(endpoints.clone()));
        choices.filter(|choice| *choice == Some(wanted)).count()
    }

    #[test]
    fn errors_put_at_most_two_thirds_of_a_pool_out_of_use() {
        use Health::{Down, Failing, Good, Silent};
        assert_eq!(chosen(Good, &[(Good, 1), (Failing, 2)]), 1000);
        assert!((280..390).contains(&chosen(Good, &[(Good, 1), (Failing, 8)])));
        assert_eq!(chosen(Failing, &[(Failing, 3), (Down, 1)]), 1000);
        assert_eq!(chosen(Good, &[(Good, 1), (Down, 8), (Silent, 8)]), 1000);
        assert_eq!(chosen(Silent, &[(Silent, 1)]), 1000);
    }

    #[test]
    fn one_that_is_only_slow_goes_before_one_that_fails() {
        use Health::{Down, Failing, Refusing, Silent};
        assert_eq!(chosen(Silent, &[(Silent, 1), (Failing, 1)]), 1000);
        assert_eq!(chosen(Silent, &[(Silent, 1), (Down, 1)]), 1000);
        assert_eq!(chosen(Refusing, &[(Silent, 1), (Refusing, 1)]), 1000);
    }

    #[test]
    fn a_silent_endpoint_is_tried_again_ever_more_rarely() {
        let (mut history, start) = (History::default(), Instant::now());
        history.begin_wait(start);
        let is_tried = |second: &u64| {
            let now = start + Duration::from_secs(*second);
            let is_good = history.health(now) == Health::Good;
            is_good.then(|| history.begin_wait(now)).is_some()
        };
        let tried: Vec<_> = (5..200).filter(is_tried).collect();
        assert_eq!(tried, [10, 20, 40, 80, 140]);
    }
}
