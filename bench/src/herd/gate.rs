//! Ticks every runner at once, and times the web requests that share Puma with their searches.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::args::{Args, Subject, count_of_pods};
use crate::gitlab::PumaOptions;
use crate::measure::UNTIL_WOKEN;
use crate::report::{Readings, number, percentile};
use crate::rig::{Layout, Mode, Speed};
use crate::{net, wait};

const RUNNERS: usize = 2_000;
const SEARCH_TIME: Duration = Duration::from_millis(50);
/// One web request after another, which is a thread's worth.
const PAGE_TIME: Duration = Duration::from_millis(50);
const CALM_SECONDS: u64 = 1;
const FAR: Duration = Duration::from_millis(100);

struct Row {
    place: String,
    pods: usize,
    layout: Layout,
}

pub async fn near(args: &Args, real_puma: bool) -> Result<Readings> {
    let row = |pods| Row {
        place: count_of_pods(pods),
        pods,
        layout: Layout {
            real_puma,
            ..Default::default()
        },
    };
    let rows = args.pod_counts(&[1, 2, 10]).into_iter().map(row);
    let puma = if real_puma { "real" } else { "simulated" };
    measure(args, puma, rows.collect()).await
}

/// Neither distance nor a missing header is a reason to hold polls back.
pub async fn far(args: &Args) -> Result<Readings> {
    let row = |place: &str, states_runtime| Row {
        place: place.to_owned(),
        pods: 1,
        layout: Layout {
            puma: PumaOptions {
                distance: args.speed.scale(FAR),
                states_runtime,
                ..Default::default()
            },
            ..Default::default()
        },
    };
    let rows = vec![row("X-Runtime", true), row("no X-Runtime", false)];
    measure(args, &format!("{FAR:?} distant"), rows).await
}

async fn measure(args: &Args, puma: &str, rows: Vec<Row>) -> Result<Readings> {
    let title = format!(
        "{} searches of {SEARCH_TIME:?} on a {puma} Puma of {} threads, {}",
        number(args.scaled(RUNNERS) as f64),
        PumaOptions::default().threads,
        args.speed
    );
    let mut readings = Readings::new(title, "Proxy and gate");
    for subject in args.paddocks(&[Mode::Release]) {
        for row in &rows {
            for (gate, config) in [("adaptive", ""), ("fixed", "gate.adaptive = false")] {
                let name = format!("{subject}; {}; {gate}", row.place);
                let figures = stampede(args, &subject, row, config).await;
                readings.record(&name, &figures.with_context(|| name.clone())?);
            }
        }
    }
    Ok(readings)
}

async fn stampede(
    args: &Args,
    subject: &Subject,
    row: &Row,
    config: &str,
) -> Result<[(&'static str, f64); 6]> {
    let (runners, speed) = (args.scaled(RUNNERS), args.speed);
    let mut plan = args.plan(subject, UNTIL_WOKEN, config)?;
    (plan.pods, plan.layout) = (row.pods, row.layout);
    let rig = plan.start().await?;
    let (gitlab, puma) = (rig.gitlab(), rig.backend.wiring.pumas[0]);
    let tokens = rig.register(runners, 1);
    // Searches cost nothing until now, so the fleet's arrival taught the gate no caution.
    let fleet = rig.parked_fleet(&tokens).await?;
    let search_time = speed.scale(SEARCH_TIME);
    gitlab.set_query_latency(search_time);

    let calm = sleep(speed.seconds(CALM_SECONDS)).map(Ok);
    let ((), calm) = browse(puma, speed, calm).await?;
    let searches = gitlab.stats().queue_queries + runners as u64;
    let stampede = async {
        let started = Instant::now();
        gitlab.tick(&tokens).await?;
        let have_begun = async || gitlab.stats().queue_queries >= searches;
        wait::within(wait::PATIENCE * 4, "every runner's search", have_begun).await?;
        Ok(started.elapsed() + search_time)
    };
    let (took, busy) = browse(puma, speed, stampede).await?;

    let polls = fleet.tally().polls;
    ensure!(polls.failed() == 0, "polls got {polls}");
    let least = search_time * runners.div_ceil(row.layout.puma.threads) as u32;
    Ok([
        ("Web p90 in the calm, ms", calm),
        ("In the stampede, ms", busy),
        ("÷ calm", busy / calm),
        ("Over in, s", speed.true_seconds(took)),
        ("÷ Puma's least", took.div_duration_f64(least)),
        (
            "Bounds at the end",
            rig.pods.census.sum("paddock_gate_bound").await,
        ),
    ])
}

/// Asks for pages at a steady rate while `meanwhile` runs. Returns their p90 in milliseconds.
async fn browse<T>(
    puma: SocketAddr,
    speed: Speed,
    meanwhile: impl Future<Output = Result<T>>,
) -> Result<(T, f64)> {
    let page_time = speed.scale(PAGE_TIME).max(Duration::from_millis(1));
    let mut pages = JoinSet::new();
    let ask = async {
        let mut arrivals = interval(page_time);
        arrivals.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            arrivals.tick().await;
            pages.spawn(load_page(puma, page_time));
        }
    };
    let outcome = tokio::select! {
        outcome = meanwhile => outcome?,
        never = ask => never,
    };
    let millis = |page: Result<Duration>| Ok(speed.true_seconds(page?) * 1e3);
    let times = pages.join_all().await.into_iter().map(millis);
    let p90 = percentile(&times.collect::<Result<Vec<_>>>()?, 90.0);
    Ok((outcome, p90.context("no page was asked for")?))
}

async fn load_page(puma: SocketAddr, page_time: Duration) -> Result<Duration> {
    let started = Instant::now();
    let path = format!("/-/sim/page/{}", page_time.as_millis());
    let status = net::get(puma, &path).await?.status();
    ensure!(status.is_success(), "a page got {status}");
    Ok(started.elapsed())
}
