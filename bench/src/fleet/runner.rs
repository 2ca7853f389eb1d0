//! One gitlab-runner process with one `[[runners]]` entry: when it polls, and what it does next.
//!
//! The real one has a feeder that offers the entry to a pool of workers once a check interval, and
//! blocks while none is free. A worker polls, and then runs the job if it got one.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::{Response, StatusCode};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::caller::{Caller, text_header};
use super::job::Assignment;
use super::options::{Habits, Options};
use super::poller::Poller;
use super::tally::{Receipt, Record};
use crate::net::Target;

// gitlab-runner's own limits.
const FORBIDDEN_LIMIT: u32 = 3;
const DISABLED_FOR: Duration = Duration::from_secs(3600);

/// What the runners of one fleet have in common.
pub(super) struct Shared {
    /// For updates and traces.
    pub job_target: Target,
    pub options: Options,
    pub habits: Habits,
    pub record: Arc<Record>,
}

/// A runner at the moment when it starts.
pub struct Runner<P> {
    pub poller: P,
    pub first_poll_after: Duration,
    /// A real one starts with none.
    pub last_update: Option<String>,
}

pub(super) async fn run(fleet: &Shared, runner: Runner<impl Poller>) {
    let Shared {
        job_target,
        options,
        habits,
        record,
    } = fleet;
    let Runner {
        poller,
        first_poll_after,
        mut last_update,
    } = runner;
    let interval = options.check_interval;
    let mut next_check = Instant::now() + first_poll_after;
    let (mut polls, mut jobs) = (FuturesUnordered::new(), JoinSet::new());
    let mut forbidden = 0;
    let mut just_got_a_job = false;

    loop {
        let has_spare_worker = polls.len() + jobs.len() < habits.concurrent;
        let may_poll = has_spare_worker && polls.len() < habits.request_concurrency;
        let is_due = Instant::now() >= next_check;
        if (std::mem::take(&mut just_got_a_job) || is_due) && may_poll {
            if is_due {
                next_check = Instant::now() + interval;
            }
            polls.push(poller.poll(last_update.clone()));
            continue;
        }

        let response = tokio::select! {
            Some(ended) = polls.next() => ended,
            Some(_) = jobs.join_next() => continue,
            () = sleep_until(next_check), if may_poll => continue,
            else => return,
        };
        let now = Instant::now();
        if has_spare_worker && let Some(overdue) = now.checked_duration_since(next_check) {
            // The feeder went on meanwhile, and its offers came to nothing.
            next_check = now + until_next_check(overdue, interval);
        }

        // Nothing but a 403 is unhealthy: even a reset or a 502 clears the count.
        forbidden = match response.as_ref().map(Response::status) {
            Some(StatusCode::FORBIDDEN) => forbidden + 1,
            _ => 0,
        };
        if forbidden == FORBIDDEN_LIMIT {
            record.tally.lock().disabled_runners += 1;
            sleep(DISABLED_FOR).await;
            record.tally.lock().disabled_runners -= 1;
            forbidden = 0;
        }

        let Some(response) = response else { continue };
        if let Some(value) = text_header(&response, "x-gitlab-last-update") {
            last_update = Some(value.to_owned());
        }
        if let Some(job) = Assignment::read(&response) {
            record.receipts.lock().push(Receipt {
                job: job.id,
                at: now.into_std(),
            });
            let caller = Caller::new(job_target, record, |tally| &mut tally.job_calls);
            jobs.spawn(job.run(caller, options.job_duration));
            just_got_a_job = true;
        }
    }
}

/// Checks are evenly spaced, so a runner that is woken waits half an interval on average.
fn until_next_check(since_a_check: Duration, interval: Duration) -> Duration {
    let overshoot = since_a_check
        .as_nanos()
        .checked_rem(interval.as_nanos())
        .unwrap_or(0);
    interval - Duration::from_nanos(overshoot as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_poll_held_for_fifty_seconds_makes_a_cycle_of_fifty_one() {
        let wait = until_next_check(Duration::from_secs(50), Duration::from_secs(3));
        assert_eq!(wait, Duration::from_secs(1));
    }
}
