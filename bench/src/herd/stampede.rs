//! Wakes every runner at once, and watches how many polls GitLab has to serve at a time.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::join_all;

use super::args::{Args, Subject};
use super::comparison::{Comparison, Measured, row};
use crate::gitlab::Tag;
use crate::measure::UNTIL_WOKEN;
use crate::report::{Readings, number};
use crate::rig::Mode;
use crate::wait;

/// Each job ticks this many runners, and there are enough jobs to tick them all.
const RUNNERS_PER_JOB: usize = 100;
const QUEUE_QUERY: Duration = Duration::from_millis(20);

pub async fn run(args: &Args) -> Result<Readings> {
    let title = format!(
        "{} runners woken at once, a queue query of {QUEUE_QUERY:?}, a bound of {}, {}",
        number(args.runners as f64),
        args.jobs_concurrency,
        args.speed
    );
    let mut rows = Vec::new();
    for proxy in args.lineup(&[Mode::Sharing]) {
        rows.push(row(&proxy, stampede(args, &proxy)).await?);
    }
    Ok(Comparison::new(args, title, "Proxy").with(rows))
}

async fn stampede(args: &Args, proxy: &Subject) -> Result<Measured> {
    let Args { runners, speed, .. } = *args;
    let rig = args.plan(proxy, UNTIL_WOKEN, "")?.start().await?;
    let gitlab = rig.gitlab();
    let tags = runners.div_ceil(RUNNERS_PER_JOB);
    let fleet = rig.parked_fleet(&rig.register(runners, tags)).await?;
    let searches_before = rig.searches_once_current(runners).await?;

    // The fleet's arrival was a stampede too, which is quickest while searches cost nothing.
    gitlab.set_query_latency(speed.scale(QUEUE_QUERY));
    gitlab.forget_peak();
    let (before, woken_at) = (gitlab.stats(), Instant::now());
    let jobs = join_all((0..tags).map(|tag| gitlab.queue_job(Tag(tag)))).await;
    let slowest = rig.time_in_queue(&jobs).await?.into_iter().max();
    wait::within(
        wait::PATIENCE * 4,
        "every runner to have asked GitLab",
        async || gitlab.stats().queue_queries - before.queue_queries >= runners as u64,
    )
    .await?;
    rig.wait_for_parked(runners).await?;
    let calm_after = woken_at.elapsed();
    let searches = rig.searches_once_current(runners).await? - searches_before;

    let (after, tally, received) = (gitlab.stats(), fleet.tally(), fleet.receipts().len());
    let errors = tally.polls.failed() + tally.job_calls.failed();
    let peak = after.peak_polls_in_flight;
    if proxy.is_paddock() {
        ensure!(
            peak <= args.jobs_concurrency,
            "{peak} polls were in GitLab at once"
        );
        ensure!(
            errors == 0,
            "polls got {}; job calls got {}",
            tally.polls,
            tally.job_calls
        );
        ensure!(
            received == tags,
            "{received} of {tags} jobs reached a runner"
        );
    }
    let figures = vec![
        ("Most polls in GitLab at once", peak as f64),
        ("Errors", errors as f64),
        ("Jobs received", received as f64),
        (
            "Slowest job, s",
            speed.true_seconds(slowest.unwrap_or_default()),
        ),
        ("All parked again, s", speed.true_seconds(calm_after)),
    ];
    Ok(Measured { searches, figures })
}
