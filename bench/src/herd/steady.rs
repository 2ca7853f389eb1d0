//! Many managers on one token, under a steady flow of jobs: what their searches cost GitLab.
//!
//! Sharing puts each manager's search off for a minute. So the count runs for several minutes, in
//! which those searches are made.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::{Instant, sleep, sleep_until};

use super::args::{Args, Subject, count_of_pods};
use super::comparison::{Comparison, Measured, pick_up, row};
use super::pacing::{Arrivals, side_by_side};
use crate::gitlab::{GitLab, Tag};
use crate::process::BalancerKind;
use crate::report::{Ledger, Readings};
use crate::rig::{Front, Mode, Pods, Proxy, Speed, Termination};
use crate::wait::PATIENCE;

pub const MANAGERS: usize = 200;
pub const SEARCH_TIME: Duration = Duration::from_millis(20);
const JOBS_PER_SECOND: u32 = 2;
const MINUTES: u64 = 3;
const SECONDS_AFTER_CUTOVER: u64 = 10;
const BUSIEST: &str = "Busiest minute's";

/// What happens to the pods as the count begins, after a minute of load.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Event {
    Nothing,
    /// They take the load from the baseline's pods.
    Cutover,
    /// They are replaced, one after another.
    Restart,
}

impl Event {
    const ALL: [Self; 3] = [Self::Nothing, Self::Cutover, Self::Restart];

    fn name(self) -> &'static str {
        match self {
            Self::Nothing => "steady",
            Self::Cutover => "after a cutover",
            Self::Restart => "through a restart",
        }
    }
}

pub async fn run(args: &Args) -> Result<Readings> {
    let title = format!(
        "{} managers on one token, {JOBS_PER_SECOND} jobs a second for {MINUTES} minutes, {}",
        args.scaled(MANAGERS),
        args.speed
    );
    let pod_counts = args.pod_counts(&[1, 4]).into_iter();
    let mut comparison = Comparison::new(args, title, "Proxy");
    for rows in side_by_side(pod_counts.map(|pods| rows(args, pods))).await? {
        comparison.add(rows);
    }
    Ok(comparison.finish())
}

/// The baseline is left undisturbed, since a restart would only cost it requests.
async fn rows(args: &Args, pods: usize) -> Result<Vec<(String, Measured)>> {
    let (subjects, baseline) = (args.paddocks(&[Mode::Sharing]), args.baseline());
    let cases = subjects
        .iter()
        .flat_map(|subject| Event::ALL.map(|event| (subject, event)));
    let cases = cases.chain([(&baseline, Event::Nothing)]);
    let mut rows = side_by_side(cases.map(|(subject, event)| {
        let name = format!("{subject}; {}; {}", count_of_pods(pods), event.name());
        row(name, measure(args, subject, pods, event))
    }))
    .await?;

    let usual_minute = rows.last().context("no baseline")?.1.searches as f64 / MINUTES as f64;
    for (_, Measured { figures, .. }) in &mut rows {
        figures.insert(1, ("÷ the baseline's mean", figures[0].1 / usual_minute));
    }
    Ok(rows)
}

/// The first figure is [`BUSIEST`].
async fn measure(args: &Args, subject: &Subject, pods: usize, event: Event) -> Result<Measured> {
    let speed = args.speed;
    let mut plan = args.plan(subject, speed.poll_duration(), "")?;
    (plan.pods, plan.spare_pods) = (pods, pods);
    plan.front = Front::Balancer(BalancerKind::Haproxy);
    plan.layout.search_time = speed.scale(SEARCH_TIME);
    let proxy = plan.proxy.clone();
    if event == Event::Cutover {
        plan.proxy = args
            .plan(&args.baseline(), speed.poll_duration(), "")?
            .proxy;
    }
    let mut rig = plan.start().await?;
    let (gitlab, census) = (rig.gitlab().clone(), rig.pods.census.clone());
    let token = rig.register(1, 1).remove(0);
    let fleet = rig
        .parked_fleet(&vec![token; args.scaled(MANAGERS)])
        .await?;

    let spared = async || census.sum("paddock_searches_spared_total").await;
    let count = async {
        sleep(speed.seconds(60)).await;
        let mut _former_pods = None;
        if event == Event::Cutover {
            _former_pods = Some(rig.pods.cut_over(&proxy).await?);
            sleep(speed.seconds(SECONDS_AFTER_CUTOVER)).await;
        }
        let (earlier_jobs, spared_before) = (gitlab.jobs().len(), spared().await);
        let restart = async {
            match event {
                Event::Restart => restart(&mut rig.pods, &proxy, speed).await,
                Event::Nothing | Event::Cutover => Ok(()),
            }
        };
        let (minutes, restarted) = tokio::join!(searches_each_minute(&gitlab, speed), restart);
        restarted?;
        anyhow::Ok((minutes, earlier_jobs, spared().await - spared_before))
    };
    let (minutes, earlier_jobs, spared) = tokio::select! {
        counted = count => counted?,
        Err(late) = feed(&gitlab, speed) => return Err(late),
    };

    let jobs: Vec<_> = gitlab
        .jobs()
        .iter()
        .skip(earlier_jobs)
        .map(|job| job.id)
        .collect();
    let waits = rig.time_in_queue(&jobs).await?;
    let twice = Ledger::of(&gitlab.jobs(), &fleet.receipts()).duplicated;
    ensure!(twice == 0, "{twice} jobs ran twice");
    let mut figures = vec![(BUSIEST, minutes.into_iter().max().unwrap_or(0) as f64)];
    figures.extend(pick_up(&waits, speed));
    figures.push(("Failed polls", fleet.tally().polls.failed() as f64));
    // A pod's counters end with it.
    if subject.is_paddock() && event != Event::Restart {
        figures.push(("Spared, by Paddock's count", spared));
    }
    Ok(Measured {
        searches: minutes.iter().sum(),
        figures,
    })
}

/// Queues jobs for the default tag, for ever.
pub async fn feed(gitlab: &GitLab, speed: Speed) -> Result<Infallible> {
    let mut arrivals = Arrivals::every(speed.seconds(1) / JOBS_PER_SECOND);
    loop {
        arrivals.next().await?;
        gitlab.queue_job(Tag::default()).await;
    }
}

async fn searches_each_minute(gitlab: &GitLab, speed: Speed) -> [u64; MINUTES as usize] {
    let (started, mut minutes) = (Instant::now(), [0; MINUTES as usize]);
    for (minute, searches) in (1..).zip(&mut minutes) {
        let before = gitlab.stats().queue_queries;
        sleep_until(started + speed.seconds(60 * minute)).await;
        *searches = gitlab.stats().queue_queries - before;
    }
    minutes
}

async fn restart(pods: &mut Pods, proxy: &Proxy, speed: Speed) -> Result<()> {
    let graceful = Termination {
        sigterm_after: Some(Duration::ZERO),
        grace: PATIENCE,
        lag: speed.seconds(2),
    };
    for _ in 0..pods.serving.len() {
        pods.add(proxy).await?;
        pods.terminate_oldest(graceful, Duration::ZERO)
            .await?
            .ended()
            .await?;
    }
    Ok(())
}
