//! One gitlab-runner process: when each of its `[[runners]]` entries polls, and what it does next.
//!
//! A [`Feeder`] offers the entries to a pool of workers. A worker polls, and then runs the job if
//! it got one. So a parked poll occupies a worker, and the other entries may have to wait for it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::{Response, StatusCode};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::caller::{Caller, text_header};
use super::feeder::Feeder;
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

/// A process at the moment when it starts.
pub struct Runner<P> {
    /// At least one.
    pub entries: Vec<Entry<P>>,
    pub first_poll_after: Duration,
}

pub struct Entry<P> {
    pub poller: P,
    /// A real one starts with none.
    pub last_update: Option<String>,
}

/// What a process keeps for one entry.
#[derive(Default)]
struct Standing {
    last_update: Option<String>,
    open_polls: usize,
    forbidden: u32,
    disabled_until: Option<Instant>,
}

impl Standing {
    fn new(last_update: Option<String>) -> Self {
        Self {
            last_update,
            ..Default::default()
        }
    }

    fn is_healthy(&mut self, now: Instant, record: &Record) -> bool {
        if self.disabled_until.take_if(|until| *until <= now).is_some() {
            record.tally.lock().disabled_runners -= 1;
        }
        self.disabled_until.is_none()
    }

    fn poll_ended(&mut self, response: Option<&Response<Bytes>>, record: &Record) {
        self.open_polls -= 1;
        if let Some(value) = response.and_then(|it| text_header(it, "x-gitlab-last-update")) {
            self.last_update = Some(value.to_owned());
        }
        // Nothing but a 403 is unhealthy: even a reset or a 502 clears the count.
        self.forbidden = match response.map(Response::status) {
            Some(StatusCode::FORBIDDEN) => self.forbidden + 1,
            _ => 0,
        };
        if self.forbidden >= FORBIDDEN_LIMIT && self.disabled_until.is_none() {
            (self.forbidden, self.disabled_until) = (0, Some(Instant::now() + DISABLED_FOR));
            record.tally.lock().disabled_runners += 1;
        }
    }
}

pub(super) async fn run(fleet: &Shared, runner: Runner<impl Poller>) {
    let Shared {
        job_target,
        options,
        habits,
        record,
    } = fleet;
    let start = |entry: Entry<_>| (entry.poller, Standing::new(entry.last_update));
    let (pollers, mut entries): (Vec<_>, Vec<_>) = runner.entries.into_iter().map(start).unzip();
    let first_offer = Instant::now() + runner.first_poll_after;
    let mut feeder = Feeder::new(entries.len(), options.check_interval, first_offer);
    let (mut polls, mut jobs) = (FuturesUnordered::new(), JoinSet::new());
    let may_poll = |entry: &Standing| entry.open_polls < habits.request_concurrency;
    // An entry that has just got a job goes straight to another worker, if one is free.
    let mut requeued = None;

    loop {
        let now = Instant::now();
        let has_spare_worker = polls.len() + jobs.len() < habits.concurrent;
        let requeue = requeued.take();
        if has_spare_worker && let Some(index) = requeue.or_else(|| feeder.take(now)) {
            let (poller, entry) = (&pollers[index], &mut entries[index]);
            if may_poll(entry) && entry.is_healthy(now, record) {
                entry.open_polls += 1;
                let poll = poller.poll(entry.last_update.clone());
                polls.push(async move { (index, poll.await) });
            }
            continue;
        }

        // No timer runs for offers that must come to nothing, or a parked fleet would not be idle.
        let are_offers_idle = has_spare_worker && !entries.iter().any(may_poll);
        let ended = tokio::select! {
            Some(ended) = polls.next() => Some(ended),
            Some(_) = jobs.join_next() => None,
            () = sleep_until(feeder.due()), if has_spare_worker && !are_offers_idle => None,
            else => return,
        };
        if are_offers_idle {
            feeder.skip_to(Instant::now());
        }

        let Some((index, response)) = ended else {
            continue;
        };
        entries[index].poll_ended(response.as_ref(), record);
        if let Some(job) = response.as_ref().and_then(Assignment::read) {
            record.receipts.lock().push(Receipt {
                job: job.id,
                at: Instant::now().into_std(),
            });
            let caller = Caller::new(job_target, record, |tally| &mut tally.job_calls);
            jobs.spawn(job.run(caller, options.job_duration));
            requeued = Some(index);
        }
    }
}
