//! Many managers on one token, and many jobs at once: how soon the last one starts.

use anyhow::Result;
use futures_util::future::join_all;
use tokio::sync::Mutex;

use super::args::{Args, Subject, count_of_pods};
use super::comparison::{Comparison, Measured, pick_up, row};
use super::pacing::side_by_side;
use super::steady::{MANAGERS, SEARCH_TIME};
use crate::gitlab::Tag;
use crate::report::Readings;
use crate::rig::Mode;

const JOBS: usize = 50;
const BURSTS: usize = 2;

/// The rows wait side by side, and take turns to have their bursts.
pub async fn run(args: &Args) -> Result<Readings> {
    let title = format!(
        "{} managers on one token, {BURSTS} bursts of {} jobs, {}",
        args.scaled(MANAGERS),
        args.scaled(JOBS),
        args.speed
    );
    let (subjects, turn) = (args.lineup(&[Mode::Sharing]), &Mutex::new(()));
    let rows = |pods| {
        side_by_side(subjects.iter().map(move |subject| {
            let name = format!("{subject}; {}", count_of_pods(pods));
            row(name, measure(args, subject, pods, turn))
        }))
    };
    let mut comparison = Comparison::new(args, title, "Proxy");
    for rows in side_by_side(args.pod_counts(&[1, 4]).into_iter().map(rows)).await? {
        comparison.add(rows);
    }
    Ok(comparison.finish())
}

async fn measure(
    args: &Args,
    subject: &Subject,
    pods: usize,
    turn: &Mutex<()>,
) -> Result<Measured> {
    let (managers, speed) = (args.scaled(MANAGERS), args.speed);
    let mut plan = args.plan(subject, speed.poll_duration(), "")?;
    plan.pods = pods;
    plan.layout.search_time = speed.scale(SEARCH_TIME);
    let rig = plan.start().await?;
    let token = rig.register(1, 1).remove(0);
    let _fleet = rig.parked_fleet(&vec![token; managers]).await?;

    let before = rig.searches_once_current(managers).await?;
    let (mut waits, mut after) = (Vec::new(), before);
    for _ in 0..BURSTS {
        rig.wait_for_parked(managers).await?;
        let turn = turn.lock().await;
        let jobs = (0..args.scaled(JOBS)).map(|_| rig.gitlab().queue_job(Tag::default()));
        waits.extend(rig.time_in_queue(&join_all(jobs).await).await?);
        drop(turn);
        after = rig.searches_once_current(managers).await?;
    }
    Ok(Measured {
        searches: after - before,
        figures: pick_up(&waits, speed),
    })
}
