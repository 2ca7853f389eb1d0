//! Whether GitLab still uses this Redis. One that it has left keeps its keys and publishes nothing,
//! so polls would park on it and miss their jobs.
//!
//! While Redis is silent, a poll that would have parked is now and then sent to GitLab, which
//! answers it from the key with no search. If GitLab's answer and a read after it disagree, nothing
//! parks until Redis shows a sign of life.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    events::Finding,
    key::{Reads, Stamp},
};
use crate::{
    telemetry::Reason,
    watch::{Revision, Token},
};

/// With the poll duration, this is under a minute.
const SILENCE: Duration = Duration::from_secs(8);
/// A pod makes one check for each of these that passes, and can save up [`BURST`].
const INTERVAL: Duration = Duration::from_secs(4);
const BURST: u32 = 10;

#[derive(Default)]
pub struct Trust {
    last_notification: Option<Instant>,
    /// When the checks so far would have ended, had each taken [`INTERVAL`].
    spent_until: Option<Instant>,
    /// Turns to be checked that runners left behind. Under round robin none stays for its own.
    spare_turns: u32,
    state: State,
}

#[derive(Default)]
enum State {
    #[default]
    Trusted,
    /// GitLab has said whether a key holds `seen`, and Redis is being asked the same.
    Asking {
        token: Token,
        seen: Revision,
        is_current: bool,
        since: Stamp,
    },
    /// Redis holds `found` for a key where GitLab has something else.
    Left {
        token: Token,
        found: Option<Revision>,
    },
}

impl Trust {
    pub fn is_lost(&self) -> bool {
        matches!(self.state, State::Left { .. })
    }

    /// When a runner that is new may first be checked: at the end of its first poll.
    pub fn first_check(now: Instant) -> Instant {
        now + INTERVAL * BURST
    }

    /// Whether to check a runner now. `due` then moves on so far that all `runners` get their turn.
    pub fn try_check(&mut self, due: &mut Instant, runners: usize, now: Instant) -> bool {
        let spent_until = self.spent_until.map_or(now, |until| until.max(now));
        let is_due = self.last_notification.is_none_or(|at| at + SILENCE <= now)
            && (*due <= now || self.spare_turns > 0)
            && spent_until < now + INTERVAL * BURST;
        if is_due {
            self.spare_turns -= u32::from(now < *due);
            *due = now + INTERVAL * BURST.max(runners as u32);
            self.spent_until = Some(spent_until + INTERVAL);
        }
        is_due
    }

    pub fn on_runner_gone(&mut self, due: Instant, now: Instant) {
        self.spare_turns = (self.spare_turns + u32::from(due <= now)).min(BURST);
    }

    /// Returns whether the answer contradicts Redis, so that the key must be read again.
    pub fn on_answer(
        &mut self,
        token: &Token,
        seen: &Revision,
        reason: Reason,
        finding: &Finding,
        now: Stamp,
    ) -> bool {
        if let (
            State::Left {
                token: left,
                found: Some(found),
            },
            Finding::Empty(revision),
        ) = (&self.state, finding)
            && (left, found) == (token, revision)
        {
            self.state = State::Trusted;
            return false;
        }
        let is_current = match finding {
            Finding::Empty(revision) => revision == seen,
            Finding::Job { .. } | Finding::Conflict => false,
            _ => return false,
        };
        let is_contradiction = match reason {
            Reason::SelfCheck => !is_current,
            Reason::KeyAbsent | Reason::KeyChanged => is_current,
            _ => false,
        };
        if is_contradiction && !self.is_lost() {
            self.state = State::Asking {
                token: token.clone(),
                seen: seen.clone(),
                is_current,
                since: now,
            };
        }
        is_contradiction
    }

    pub fn on_read(&mut self, read: &Token, reads: &Reads, now_found: Option<&Revision>) {
        match &self.state {
            State::Asking {
                token,
                seen,
                is_current,
                since,
            } if token == read && reads.sent > *since => {
                self.state = match *is_current == (now_found == Some(seen)) {
                    true => State::Trusted,
                    false => State::Left {
                        token: token.clone(),
                        found: now_found.cloned(),
                    },
                };
            }
            // Expiry is no sign of life.
            State::Left { token, found }
                if token == read && now_found.is_some() && now_found != found.as_ref() =>
            {
                self.state = State::Trusted;
            }
            _ => {}
        }
    }

    pub fn on_notification(&mut self, now: Instant) {
        (self.last_notification, self.state) = (Some(now), State::Trusted);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_redis_is_checked_within_a_poll_of_any_fleets_start_and_at_a_bounded_rate() {
        let (mut trust, start) = (Trust::default(), Instant::now());
        let mut dues = [Trust::first_check(start); 2000];
        let mut checks_at = |trust: &mut Trust, second| {
            let now = start + Duration::from_secs(second);
            let checks = dues.iter_mut().map(|due| trust.try_check(due, 2000, now));
            checks.filter(|is_made| *is_made).count()
        };
        assert_eq!(
            [3, 51, 59].map(|second| checks_at(&mut trust, second)),
            [0, 10, 2]
        );
        trust.on_notification(start + Duration::from_secs(100));
        assert_eq!(
            [102, 108].map(|second| checks_at(&mut trust, second)),
            [0, 10]
        );
    }

    #[test]
    fn a_runner_that_moves_on_leaves_its_check_to_a_newcomer() {
        let (mut trust, start) = (Trust::default(), Instant::now());
        let now = start + Duration::from_mins(1);
        let is_checked = |trust: &mut Trust| trust.try_check(&mut Trust::first_check(now), 1, now);
        assert!(!is_checked(&mut trust));
        trust.on_runner_gone(Trust::first_check(start), now);
        assert_eq!([(); 2].map(|()| is_checked(&mut trust)), [true, false]);
    }
}
