//! Ticks every runner at once, and times the web requests that share Puma with their searches.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::args::{Args, Subject, count_of_pods};
use super::comparison::{Comparison, Measured, row};
use crate::gitlab::{GitLab, PumaOptions};
use crate::measure::UNTIL_WOKEN;
use crate::report::{Readings, number, percentile};
use crate::rig::{Mode, Speed};
use crate::{net, wait};

const RUNNERS: usize = 2_000;
const SEARCH_TIME: Duration = Duration::from_millis(50);
/// One web request after another, which is a thread's worth.
const PAGE_TIME: Duration = Duration::from_millis(50);
const CALM_SECONDS: u64 = 2;

pub async fn run(args: &Args) -> Result<Readings> {
    let title = format!(
        "{} searches of {SEARCH_TIME:?} on a real Puma of {} threads, {}",
        number(args.scaled(RUNNERS) as f64),
        PumaOptions::default().threads,
        args.speed
    );
    let (pod_counts, mut rows) = (args.pod_counts(&[1, 2, 10]), Vec::new());
    for subject in args.paddocks(&[Mode::Sharing]) {
        for &pods in &pod_counts {
            for (gate, config) in [("adaptive", ""), ("fixed", "gate.adaptive = false")] {
                let name = format!("{subject}; {}; {gate}", count_of_pods(pods));
                rows.push(row(name, stampede(args, &subject, pods, config)).await?);
            }
        }
    }
    // Each runner searches once, so one baseline serves for any number of pods.
    let (baseline, pods) = (args.baseline(), pod_counts[0]);
    let name = format!("{baseline}; {}", count_of_pods(pods));
    rows.push(row(name, stampede(args, &baseline, pods, "")).await?);
    Ok(Comparison::new(args, title, "Proxy and gate").with(rows))
}

async fn stampede(args: &Args, subject: &Subject, pods: usize, config: &str) -> Result<Measured> {
    let (runners, speed) = (args.scaled(RUNNERS), args.speed);
    let mut plan = args.plan(subject, UNTIL_WOKEN, config)?;
    (plan.pods, plan.layout.real_puma) = (pods, true);
    let rig = plan.start().await?;
    let (gitlab, puma) = (rig.gitlab(), rig.backend.wiring.pumas[0]);
    let tokens = rig.register(runners, 1);
    // Searches cost nothing until now, so the fleet's arrival taught the gate no caution.
    let fleet = rig.parked_fleet(&tokens).await?;
    let before = rig.searches_once_current(runners).await?;
    let search_time = speed.scale(SEARCH_TIME);
    gitlab.set_query_latency(search_time);

    let calm = sleep(speed.seconds(CALM_SECONDS)).map(Ok);
    let ((), calm) = browse(gitlab, puma, speed, calm).await?;
    let stampede = async {
        let started = Instant::now();
        gitlab.tick(&tokens).await?;
        let have_begun = async || gitlab.stats().queue_queries >= before + runners as u64;
        wait::within(wait::PATIENCE * 4, "every runner's search", have_begun).await?;
        Ok(started.elapsed() + search_time)
    };
    let (took, busy) = browse(gitlab, puma, speed, stampede).await?;

    let searches = rig.searches_once_current(runners).await? - before;
    let polls = fleet.tally().polls;
    ensure!(
        polls.failed() == 0 || !subject.is_paddock(),
        "polls got {polls}"
    );
    let least = search_time * runners.div_ceil(PumaOptions::default().threads) as u32;
    let figures = vec![
        ("Web p90 in the calm, ms", calm.p90_millis),
        ("In the stampede, ms", busy.p90_millis),
        ("÷ calm", busy.p90_millis / calm.p90_millis),
        ("Searches during a page, median", busy.median_searches),
        ("Over in, s", speed.true_seconds(took)),
        ("÷ Puma's least", took.div_duration_f64(least)),
    ];
    Ok(Measured { searches, figures })
}

/// How the web requests fared.
struct Pages {
    p90_millis: f64,
    /// Those that began while a page was loading: the ones queued ahead of it, and those beside it.
    median_searches: f64,
}

/// Asks for pages at a steady rate while `meanwhile` runs.
async fn browse<T>(
    gitlab: &GitLab,
    puma: SocketAddr,
    speed: Speed,
    meanwhile: impl Future<Output = Result<T>>,
) -> Result<(T, Pages)> {
    let page_time = speed.scale(PAGE_TIME).max(Duration::from_millis(1));
    let mut pages = JoinSet::new();
    let ask = async {
        let mut arrivals = interval(page_time);
        arrivals.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            arrivals.tick().await;
            pages.spawn(load_page(gitlab.clone(), puma, page_time));
        }
    };
    let outcome = tokio::select! {
        outcome = meanwhile => outcome?,
        never = ask => never,
    };
    let (mut millis, mut searches) = (Vec::new(), Vec::new());
    for page in pages.join_all().await {
        let (took, searches_meanwhile) = page?;
        millis.push(speed.true_millis(took));
        searches.push(searches_meanwhile as f64);
    }
    let at = |values, percent| percentile(values, percent).context("no page was asked for");
    let pages = Pages {
        p90_millis: at(&millis, 90.0)?,
        median_searches: at(&searches, 50.0)?,
    };
    Ok((outcome, pages))
}

/// Returns how long it took, and how many searches began meanwhile.
async fn load_page(
    gitlab: GitLab,
    puma: SocketAddr,
    page_time: Duration,
) -> Result<(Duration, u64)> {
    let (started, before) = (Instant::now(), gitlab.stats().queue_queries);
    let path = format!("/-/sim/page/{}", page_time.as_millis());
    let status = net::get(puma, &path).await?.status();
    ensure!(status.is_success(), "a page got {status}");
    Ok((started.elapsed(), gitlab.stats().queue_queries - before))
}
