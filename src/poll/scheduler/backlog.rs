//! An estimate of the jobs that are queued for a set, from GitLab's answers and the ticks since.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use crate::telemetry::Backlog;

/// Later ticks are counted, but their times are not kept.
const MOST_TIMED: usize = 1024;

#[derive(Default)]
pub struct Estimate {
    jobs: u32,
    /// Since when there have been any.
    since: Option<Instant>,
    /// When they were ticked, oldest first, as far as that was heard.
    ticks: VecDeque<Instant>,
}

impl Estimate {
    pub fn on_tick(&mut self, now: Instant) {
        if self.ticks.len() < MOST_TIMED {
            self.ticks.push_back(now);
        }
        self.set(self.jobs.saturating_add(1), now);
    }

    /// `behind` is how many more are queued, if GitLab said. Returns the time since the oldest tick,
    /// which stands in for the job's wait if GitLab does not tell that either.
    pub fn on_job(&mut self, behind: Option<u64>, now: Instant) -> Option<Duration> {
        let ticked = self.ticks.pop_front();
        let behind = behind.map(|jobs| jobs.try_into().unwrap_or(u32::MAX));
        self.set(behind.unwrap_or(self.jobs.saturating_sub(1)), now);
        Some(now - ticked?)
    }

    pub fn on_empty(&mut self, now: Instant) {
        self.set(0, now);
    }

    fn set(&mut self, jobs: u32, now: Instant) {
        self.jobs = jobs;
        self.since = self.since.or(Some(now)).filter(|_| jobs > 0);
        let taken = self.ticks.len().saturating_sub(jobs as usize);
        self.ticks.drain(..taken);
    }

    pub fn report(&self, now: Instant) -> Backlog {
        Backlog {
            jobs: self.jobs,
            seconds: self.since.map_or(0, |since| (now - since).as_secs()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn gitlabs_count_replaces_the_ticks_and_without_it_jobs_are_counted_off() {
        let (start, mut estimate) = (Instant::now(), Estimate::default());
        (0..3).for_each(|seconds| estimate.on_tick(start + SECOND * seconds));
        let now = start + SECOND * 10;
        let backlog = |jobs, seconds| Backlog { jobs, seconds };

        assert_eq!(estimate.on_job(None, now), Some(SECOND * 10));
        assert_eq!(estimate.report(now), backlog(2, 10));
        assert_eq!(estimate.on_job(Some(7), now), Some(SECOND * 9));
        assert_eq!(estimate.report(now), backlog(7, 10));
        estimate.on_empty(now);
        assert_eq!(estimate.report(now), backlog(0, 0));
        assert_eq!(estimate.on_job(None, now), None);
    }
}
