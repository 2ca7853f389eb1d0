//! How evenly jobs go to the idle managers of a set.

use anyhow::Result;
use futures_util::future::join_all;

use super::args::{Args, Subject, count_of_pods};
use super::comparison::{Comparison, Measured, pick_up, row};
use super::listed::{Listed, tokens};
use super::pacing::{Arrivals, side_by_side};
use crate::gitlab::{JobId, JobState, Tag};
use crate::report::Readings;
use crate::rig::Mode;
use crate::{Token, wait};

const RUNNERS: usize = 200;
const JOBS: usize = 1_000;
const JOBS_PER_SECOND: u32 = 10;

const SLOTS: usize = 30;
const BURST: usize = 12;
const BURSTS: usize = 10;
/// No slot comes free during a burst.
const BURST_JOB_SECONDS: u64 = 7;

/// A steady flow of short jobs, which leaves most runners idle.
pub async fn flow(args: &Args) -> Result<Readings> {
    let title = format!(
        "{} jobs at {JOBS_PER_SECOND} a second on {} runners with a token each, {}",
        args.scaled(JOBS),
        args.scaled(RUNNERS),
        args.speed
    );
    let mut comparison = Comparison::new(args, title, "Proxy");
    let subjects = args.lineup(&[Mode::Sharing]);
    for pods in args.pod_counts(&[1]) {
        let rows = subjects.iter().map(|subject| {
            let name = format!("{subject}; {}", count_of_pods(pods));
            row(name, measure_flow(args, subject, pods))
        });
        comparison.add(side_by_side(rows).await?);
    }
    Ok(comparison.finish())
}

async fn measure_flow(args: &Args, subject: &Subject, pods: usize) -> Result<Measured> {
    let (runners, speed) = (args.scaled(RUNNERS), args.speed);
    let alike = vec![Tag::default().into(); runners];
    let listed = Listed::start(args, subject, pods, "", &alike).await?;
    let rig = &listed.rig;
    let fleet = rig.parked_fleet(&tokens(0..runners)).await?;

    let before = rig.searches_once_current(runners).await?;
    let mut arrivals = Arrivals::every(speed.seconds(1) / JOBS_PER_SECOND);
    let mut jobs = Vec::new();
    for _ in 0..args.scaled(JOBS) {
        arrivals.next().await?;
        jobs.push(rig.gitlab().queue_job(Tag::default()).await);
    }
    let mut figures = pick_up(&rig.time_in_queue(&jobs).await?, speed);
    let (most, mean) = (most(&listed, &jobs), jobs.len() as f64 / runners as f64);
    let without = runners - listed.takings(&jobs).len();
    figures.extend([
        ("Most for one runner", most),
        ("÷ the mean", most / mean),
        ("Runners with none", without as f64),
    ]);
    listed.audit(&fleet).await?;
    let searches = rig.searches_once_current(runners).await? - before;
    Ok(Measured { searches, figures })
}

/// Many jobs at once on two managers, either of which has room for them all.
pub async fn burst(args: &Args) -> Result<Readings> {
    let title = format!(
        "{BURSTS} bursts of {BURST} jobs on two managers of {SLOTS} slots, {}",
        args.speed
    );
    let subjects = &args.lineup(&[Mode::Sharing]);
    let fleets = [("a token each", [0, 1]), ("one token", [0, 0])];
    let pod_counts = args.pod_counts(&[1]).into_iter();
    let cases = pod_counts.flat_map(|pods| fleets.map(|fleet| (pods, fleet)));
    let rows = cases.map(|(pods, (fleet, numbers))| {
        side_by_side(subjects.iter().map(move |subject| {
            let name = format!("{subject}; {}; {fleet}", count_of_pods(pods));
            let tokens = numbers.map(Token::numbered);
            row(name, measure_bursts(args, subject, pods, tokens))
        }))
    });
    let mut comparison = Comparison::new(args, title, "Proxy and managers");
    for rows in side_by_side(rows).await? {
        comparison.add(rows);
    }
    Ok(comparison.finish())
}

async fn measure_bursts(
    args: &Args,
    subject: &Subject,
    pods: usize,
    tokens: [Token; 2],
) -> Result<Measured> {
    let alike = vec![Tag::default().into(); tokens.len()];
    let listed = Listed::start(args, subject, pods, "", &alike).await?;
    let (rig, gitlab) = (&listed.rig, listed.rig.gitlab());
    let fleet = listed.fleet(tokens.into(), SLOTS, BURST_JOB_SECONDS);

    let before = rig.searches_once_current(2).await?;
    let (mut waits, mut shares) = (Vec::new(), Vec::new());
    for _ in 0..BURSTS {
        rig.wait_for_parked(2).await?;
        let jobs = join_all((0..BURST).map(|_| gitlab.queue_job(Tag::default()))).await;
        waits.extend(rig.time_in_queue(&jobs).await?);
        shares.push(most(&listed, &jobs));
        let is_done = |id: &JobId| {
            gitlab
                .job(*id)
                .is_some_and(|it| it.state == JobState::Success)
        };
        wait::until("the burst to end", async || jobs.iter().all(is_done)).await?;
    }
    let mut figures = pick_up(&waits, args.speed);
    let mean = shares.iter().sum::<f64>() / BURSTS as f64;
    figures.extend([
        ("Busier manager's jobs, mean", mean),
        ("At most", shares.into_iter().fold(0.0, f64::max)),
    ]);
    listed.audit(&fleet).await?;
    let searches = rig.searches_once_current(2).await? - before;
    Ok(Measured { searches, figures })
}

/// The most of these jobs that went to one manager.
fn most(listed: &Listed, jobs: &[JobId]) -> f64 {
    let takings = listed.takings(jobs).into_iter();
    takings.map(|(_, jobs)| jobs).max().unwrap_or(0) as f64
}
