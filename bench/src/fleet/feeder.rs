//! gitlab-runner's feeder, which offers its `[[runners]]` entries to the workers in turn.

use std::time::Duration;

use tokio::time::Instant;

/// It pauses after each offer, so that a round with a worker always free takes one check interval.
pub(super) struct Feeder {
    entries: usize,
    pause: Duration,
    next: usize,
    due: Instant,
}

impl Feeder {
    pub fn new(entries: usize, check_interval: Duration, first_offer: Instant) -> Self {
        Self {
            entries,
            pause: (check_interval / entries as u32).max(Duration::from_nanos(1)),
            next: 0,
            due: first_offer,
        }
    }

    /// From then on, it waits for a worker.
    pub fn due(&self) -> Instant {
        self.due
    }

    /// The entry that a worker gets, if it is free at `now`.
    pub fn take(&mut self, now: Instant) -> Option<usize> {
        let entry = (now >= self.due).then_some(self.next)?;
        (self.next, self.due) = ((entry + 1) % self.entries, now + self.pause);
        Some(entry)
    }

    /// Passes over the offers up to `now`, which a free worker took and could do nothing with.
    pub fn skip_to(&mut self, now: Instant) {
        if let Some(overdue) = now.checked_duration_since(self.due) {
            let offers = overdue.as_nanos() / self.pause.as_nanos() + 1;
            self.next = (self.next + offers as usize) % self.entries;
            self.due += Duration::from_nanos((offers * self.pause.as_nanos()) as u64);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHECK: Duration = Duration::from_secs(3);

    #[test]
    fn a_poll_held_for_fifty_seconds_makes_a_cycle_of_fifty_one() {
        let start = Instant::now();
        let mut feeder = Feeder::new(1, CHECK, start);
        assert_eq!(feeder.take(start), Some(0));
        feeder.skip_to(start + Duration::from_secs(50));
        assert_eq!(feeder.due() - start, Duration::from_secs(51));
    }

    #[test]
    fn an_offer_waits_for_a_worker_and_the_next_one_for_the_pause() {
        let start = Instant::now();
        let mut feeder = Feeder::new(3, CHECK, start);
        let offers = [0, 40, 40, 41, 42].map(|at| feeder.take(start + Duration::from_secs(at)));
        assert_eq!(offers, [Some(0), Some(1), None, Some(2), Some(0)]);
    }
}
