//! Queueing jobs, and accounting for each of them afterwards.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hyper::Method;
use tokio::time::{interval, sleep};

use super::Shared;
use crate::fleet::Fleet;
use crate::gitlab::{GitLab, JobSummary, Registration, Tag};
use crate::ledger::account;
use crate::net::{self, Client, full};
use crate::report::Ledger;
use crate::wait::PATIENCE;
use crate::{Token, runner_tokens};

/// How many runners one job wakes.
const RUNNERS_PER_TAG: usize = 10;
/// Added to two check intervals, the time that a job gets to reach a runner and finish.
const SETTLE_MARGIN: Duration = Duration::from_secs(5);
const SETTLE_RETRY: Duration = Duration::from_millis(200);

/// Tag 0, the default, is left to real runners.
fn tag_of(runner: usize) -> Tag {
    Tag(1 + runner / RUNNERS_PER_TAG)
}

/// Makes the first `count` simulated runners known to GitLab, ten to a tag, from tag 1.
pub fn register_runners(gitlab: &GitLab, count: usize) {
    for runner in 0..count {
        gitlab.register([Token::numbered(runner)], tag_of(runner));
    }
}

/// Like [`register_runners`], but each has every tag, so that a job wakes them all.
pub fn register_like_runners(gitlab: &GitLab, count: usize) {
    let settings = Registration {
        tags: (0..count).map(tag_of).collect(),
        ..Default::default()
    };
    gitlab.register(runner_tokens(count), settings);
}

pub(super) async fn feed(workload: Arc<Shared>) -> Result<()> {
    let Some(period) = Duration::from_secs(1).checked_div(workload.shape.jobs_per_second) else {
        return Ok(());
    };
    let mut client = Client::new(workload.routes.control.clone(), PATIENCE);
    workload.go_on_after(sleep(workload.shape.warm_up())).await;
    let mut rng = fastrand::Rng::with_seed(workload.seed);
    let mut arrivals = interval(period);
    while workload.go_on_after(arrivals.tick()).await {
        let Tag(tag) = tag_of(rng.usize(..workload.shape.runners));
        let request = client
            .request(Method::POST, &format!("/-/sim/jobs?tag={tag}"))
            .body(full(""))?;
        let at = Instant::now();
        let outcome = client.send(request).await;
        match outcome
            .as_ref()
            .map(|response| serde_json::from_slice::<JobSummary>(response.body()))
        {
            Ok(Ok(job)) => workload.queued.lock().push((job.id, at)),
            _ => workload.api.lock().record(&outcome),
        }
    }
    Ok(())
}

/// Waits until every job has finished, or has had ample time to.
pub(super) async fn settle(workload: &Shared, fleet: &Fleet) -> Result<Ledger> {
    let deadline = Instant::now() + 2 * workload.shape.check_interval + SETTLE_MARGIN;
    loop {
        let states = job_states(workload).await;
        let ledger =
            states.map(|states| account(&workload.queued.lock(), &states, &fleet.receipts()));
        if Instant::now() >= deadline
            || ledger
                .as_ref()
                .is_ok_and(|ledger| ledger.finished == ledger.queued)
        {
            return ledger;
        }
        sleep(SETTLE_RETRY).await;
    }
}

async fn job_states(workload: &Shared) -> Result<Vec<JobSummary>> {
    let response = net::get(workload.routes.control.clone(), "/-/sim/jobs").await?;
    serde_json::from_slice(response.body()).with_context(|| {
        format!(
            "asked for its jobs, {} answered {}",
            workload.routes.control,
            response.status()
        )
    })
}
