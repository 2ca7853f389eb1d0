//! Workhorse's table of answers, with a Redis that takes no time.

use std::time::Duration;

use super::{events::Effect, fleet::Request, gitlab::Value};

const POLL_DURATION: Duration = Duration::from_secs(50);

#[derive(Default)]
pub struct Workhorse {
    /// Oldest first, each with its deadline.
    parked: Vec<(Duration, Request)>,
}

impl Workhorse {
    /// `key` is `None` if it is absent or Redis is away.
    pub fn on_request(
        &mut self,
        request: Request,
        key: Option<Value>,
        now: Duration,
    ) -> Vec<Effect> {
        if key.is_none() || key != request.seen {
            return vec![Effect::Forward(request, None)];
        }
        self.parked.push((now + POLL_DURATION, request));
        Vec::new()
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.parked.first().map(|(deadline, _)| *deadline)
    }

    pub fn on_time(&mut self, now: Duration) -> Vec<Effect> {
        self.release(|deadline, _| deadline <= now)
    }

    pub fn on_notification(&mut self, runner: usize) -> Vec<Effect> {
        self.release(|_, request| request.runner == runner)
    }

    pub fn on_drain(&mut self) -> Vec<Effect> {
        self.release(|_, _| true)
    }

    pub fn on_redis_lost(&mut self) -> Vec<Effect> {
        let parked = self.parked.drain(..);
        parked
            .map(|(_, request)| Effect::Forward(request, None))
            .collect()
    }

    fn release(&mut self, is_due: impl Fn(Duration, &Request) -> bool) -> Vec<Effect> {
        let due = self
            .parked
            .extract_if(.., |(at, request)| is_due(*at, request));
        due.map(|(_, request)| Effect::no_job(request)).collect()
    }
}
