//! Telling a search that sharing saves from one that it only puts off.

use std::time::Duration;

use tokio::time::Instant;

use super::CHECK_INTERVAL;

#[derive(Default)]
pub struct Savings {
    last_job_tick: Option<Instant>,
    /// When the last two rounds of ticks began, the latest first. A manager's one search covers a round.
    rounds: [Option<Instant>; 2],
    /// Managers that were away with a job, and would not have searched meanwhile in any case.
    busy: u64,
}

impl Savings {
    /// For a tick that was heard, which a key's first value is not.
    pub fn count_round(&mut self, now: Instant) {
        if self.rounds[0].is_none_or(|began| began + CHECK_INTERVAL <= now) {
            self.rounds = [Some(now), self.rounds[0]];
        }
    }

    pub fn on_job_ticked(&mut self, now: Instant) {
        self.last_job_tick = Some(now);
    }

    pub fn on_job(&mut self) {
        self.busy += 1;
    }

    /// Whether ticks come often enough for any search to be saved.
    pub fn are_possible(&self, share_searches: Duration, now: Instant) -> bool {
        self.rounds[1].is_some_and(|began| now < began + share_searches)
    }

    /// Whether Workhorse would have made a second search for this manager by now, where Paddock
    /// makes only one: it was stale at its last check, and there has been a tick since. A check that
    /// got 409 left it stale too, but was not spared.
    pub fn count_poll(
        &mut self,
        stale_since: Instant,
        conflict: Option<Instant>,
        now: Instant,
    ) -> bool {
        let spared_since = conflict.map_or(stale_since, |at| stale_since.max(at + CHECK_INTERVAL));
        let is_ticked = self
            .last_job_tick
            .is_some_and(|at| now < at + CHECK_INTERVAL);
        let is_repeat = spared_since + CHECK_INTERVAL <= now && is_ticked;
        let is_busy = is_repeat && self.busy > 0;
        self.busy -= u64::from(is_busy);
        is_repeat && !is_busy
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_is_a_saving_only_if_the_last_was_spared() {
        let (stale_since, mut savings) = (Instant::now(), Savings::default());
        let check = |number| stale_since + CHECK_INTERVAL * number;
        savings.on_job_ticked(check(1) + CHECK_INTERVAL / 2);
        assert!(savings.count_poll(stale_since, None, check(2)));
        assert!(!savings.count_poll(check(2), None, check(2)));
        assert!(!savings.count_poll(check(1), Some(check(1)), check(2)));
    }
}
