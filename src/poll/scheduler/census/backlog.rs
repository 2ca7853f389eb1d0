//! An estimate of the jobs that are queued for a set, from GitLab's answers and the ticks since.

use std::time::Duration;

use tokio::time::Instant;

use crate::telemetry::Backlog;

#[derive(Default)]
pub struct Estimate {
    jobs: u32,
    /// Since when there have been any.
    since: Option<Instant>,
    /// The tick that came to an empty queue, while it is the only one.
    lone_tick: Option<Instant>,
}

impl Estimate {
    pub fn on_tick(&mut self, now: Instant) {
        self.set(self.jobs.saturating_add(1), now);
        self.lone_tick = (self.jobs == 1).then_some(now);
    }

    /// `behind` is how many more are queued, if GitLab said. Returns the job's wait if the ticks
    /// tell it. Among several they do not, since other pods and sets take jobs unseen.
    pub fn on_job(&mut self, behind: Option<u64>, now: Instant) -> Option<Duration> {
        let waited = self.lone_tick.map(|ticked| now - ticked);
        let behind = behind.map(|jobs| jobs.try_into().unwrap_or(u32::MAX));
        self.set(behind.unwrap_or(self.jobs.saturating_sub(1)), now);
        waited
    }

    pub fn on_empty(&mut self, now: Instant) {
        self.set(0, now);
    }

    fn set(&mut self, jobs: u32, now: Instant) {
        (self.jobs, self.lone_tick) = (jobs, None);
        self.since = self.since.or(Some(now)).filter(|_| jobs > 0);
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

        assert_eq!(estimate.on_job(None, now), None);
        assert_eq!(estimate.report(now), backlog(2, 10));
        assert_eq!(estimate.on_job(Some(7), now), None);
        assert_eq!(estimate.report(now), backlog(7, 10));
        estimate.on_empty(now);
        assert_eq!(estimate.report(now), backlog(0, 0));
        estimate.on_tick(now);
        assert_eq!(estimate.on_job(None, now + SECOND), Some(SECOND));
    }
}
