//! When gitlab-runner polls, and what it does with each answer.

use std::time::Duration;

use super::{
    gitlab::{Reply, Value},
    scenario::{Runner, ms},
};
use crate::poll::job_mark::JobMark;

const CHECK_INTERVAL: Duration = Duration::from_secs(3);
const ATTEMPTS: u32 = 5;
const RETRY_AFTER: Duration = Duration::from_mins(1);

pub struct Manager {
    pub runner: usize,
    pub shape: Runner,
    /// When its first check falls.
    pub phase: Duration,
    pub seen: Option<Value>,
    /// From its last job, if that came after `seen`.
    mark: Option<JobMark>,
    pub jobs: usize,
    /// A poll is open, or is about to be sent.
    pub is_polling: bool,
    pub recalls: u8,
    failures: u32,
    poll_began: Duration,
}

/// One HTTP request.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// `None` for a made-up token.
    pub manager: Option<usize>,
    pub runner: usize,
    pub seen: Option<Value>,
    pub mark: Option<JobMark>,
    pub recalls: u8,
}

impl Manager {
    pub fn new(runner: usize, shape: Runner, phase: Duration) -> Self {
        Self {
            runner,
            shape,
            phase,
            seen: None,
            mark: None,
            jobs: 0,
            is_polling: true,
            recalls: 0,
            failures: 0,
            poll_began: phase,
        }
    }

    pub fn has_free_slot(&self) -> bool {
        self.jobs < self.shape.concurrent
    }

    pub fn request(&mut self, number: usize, now: Duration) -> Request {
        if self.recalls == 0 && self.failures == 0 {
            self.poll_began = now;
        }
        Request {
            manager: Some(number),
            runner: self.runner,
            seen: self.seen,
            mark: self.mark,
            recalls: self.recalls,
        }
    }

    /// Returns when it sends its next request, unless that waits for a job to end.
    pub fn on_reply(&mut self, reply: Reply, now: Duration) -> Option<Duration> {
        let (recalls, failures) = (self.recalls, self.failures);
        (self.recalls, self.failures) = (0, 0);
        match reply {
            Reply::Recall => {
                (self.recalls, self.failures) = (recalls + 1, failures);
                return Some(now);
            }
            Reply::Error | Reply::Throttled if failures + 1 < ATTEMPTS => {
                self.failures = failures + 1;
                let is_told = reply == Reply::Throttled;
                return Some(
                    now + if is_told {
                        RETRY_AFTER
                    } else {
                        ms(100 << failures)
                    },
                );
            }
            Reply::Job { queue_size, .. } => {
                self.jobs += 1;
                self.mark = Some(JobMark::for_backlog(Some(queue_size as u64 - 1)));
                self.is_polling = self.has_free_slot();
                return self.is_polling.then_some(now + ms(10));
            }
            Reply::NoJob(Some(value)) => (self.seen, self.mark) = (Some(value), None),
            _ => {}
        }
        Some(self.next_check(now))
    }

    pub fn on_job_end(&mut self, now: Duration) -> Option<Duration> {
        self.jobs -= 1;
        (!std::mem::replace(&mut self.is_polling, true)).then(|| self.next_check(now))
    }

    fn next_check(&self, now: Duration) -> Duration {
        if self.shape.concurrent == 1 {
            return now.max(self.poll_began + CHECK_INTERVAL);
        }
        let checks = (now - self.phase).div_duration_f64(CHECK_INTERVAL) as u32;
        self.phase + CHECK_INTERVAL * (checks + 1)
    }
}
