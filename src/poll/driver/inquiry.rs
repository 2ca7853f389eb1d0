//! What the admin pages read of the scheduler. Each holds its lock only for a short copy.

use tokio::time::Instant;

use super::Driver;
use crate::{
    config::Restraint,
    poll::scheduler::Link,
    telemetry::{
        SetReport,
        runners::{Moment, Part, RailsStatus, RecentJob, Ruling},
        status::{OpenPolls, RedisState},
    },
};

impl Driver {
    /// One part of the notes on managers, with the rule that now applies to each.
    pub fn managers(&self, part: usize) -> Part {
        let scheduler = &self.state.lock().scheduler;
        let ruling = |name, client| {
            let (number, restraint) = scheduler.first_rule(name, client)?;
            let holds = restraint == Restraint::Hold;
            Some(Ruling { number, holds })
        };
        scheduler.directory.part(part, ruling, Instant::now())
    }

    pub fn jobs(&self) -> Vec<RecentJob> {
        self.state.lock().scheduler.directory.jobs()
    }

    pub fn sets(&self) -> Vec<SetReport> {
        self.state.lock().scheduler.sets(Instant::now())
    }

    /// Counted back from the system's clock, which may have been set since.
    pub fn started(&self) -> Moment {
        let age = self.state.lock().scheduler.directory.moment(Instant::now());
        Moment::now().since(age).into()
    }

    pub fn rails(&self) -> RailsStatus {
        let started = self.started();
        let directory = &self.state.lock().scheduler.directory;
        (directory.answers).report(started, directory.moment(Instant::now()))
    }

    pub fn open_polls(&self) -> OpenPolls {
        let state = self.state.lock();
        let gauges = state.gauges;
        OpenPolls {
            parked: gauges.parked,
            queued: gauges.queued,
            searching: gauges.in_flight,
            silent_seconds: state.scheduler.silence(Instant::now()).as_secs(),
        }
    }

    pub fn redis_state(&self) -> RedisState {
        let scheduler = &self.state.lock().scheduler;
        match scheduler.link() {
            Link::Unused => RedisState::Unused,
            Link::Down => RedisState::Away,
            Link::Up if scheduler.is_redis_left() => RedisState::Left,
            Link::Up => RedisState::Up,
        }
    }

    pub fn rules(&self) -> Vec<String> {
        let scheduler = &self.state.lock().scheduler;
        scheduler.rules().iter().map(ToString::to_string).collect()
    }
}
