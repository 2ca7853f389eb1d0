//! Runners with a token each, all ticked by every job. They share nothing, so recall must not
//! send them to GitLab more often than their own checks would.

use std::time::Duration;

use anyhow::Result;

use super::args::{Args, Subject};
use super::comparison::{Comparison, Measured, pick_up, row};
use super::pacing::{Arrivals, side_by_side};
use super::steady::SEARCH_TIME;
use crate::gitlab::Tag;
use crate::report::Readings;
use crate::rig::Mode;

struct Load {
    runners: usize,
    between_jobs: Duration,
    replica_lag: Duration,
}

const LOADS: [Load; 2] = [
    Load {
        runners: 200,
        between_jobs: Duration::from_millis(500),
        replica_lag: Duration::ZERO,
    },
    Load {
        runners: 20,
        between_jobs: Duration::from_secs(4),
        replica_lag: Duration::from_millis(50),
    },
];

pub async fn run(args: &Args) -> Result<Readings> {
    let subjects = &args.lineup(&[Mode::Sharing]);
    let rows = LOADS.iter().map(|load| {
        side_by_side(subjects.iter().map(move |subject| {
            let name = format!(
                "{subject}; {} runners, a job every {:?}, replica lag {}",
                args.scaled(load.runners),
                load.between_jobs,
                humantime::format_duration(load.replica_lag)
            );
            row(name, measure(args, subject, load))
        }))
    });
    let title = format!(
        "Runners with a token each, for {} s, {}",
        args.seconds, args.speed
    );
    let mut comparison = Comparison::new(args, title, "Proxy and load");
    for rows in side_by_side(rows).await? {
        comparison.add(rows);
    }
    Ok(comparison.finish())
}

async fn measure(args: &Args, subject: &Subject, load: &Load) -> Result<Measured> {
    let (runners, speed) = (args.scaled(load.runners), args.speed);
    let mut plan = args.plan(subject, speed.poll_duration(), "")?;
    plan.layout.search_time = speed.scale(SEARCH_TIME);
    plan.layout.replica_lag = speed.scale(load.replica_lag);
    let rig = plan.start().await?;
    let fleet = rig.parked_fleet(&rig.register(runners, 1)).await?;

    let before = rig.searches_once_current(runners).await?;
    let (mut arrivals, mut jobs) = (Arrivals::every(speed.scale(load.between_jobs)), Vec::new());
    for _ in 0..u128::from(args.seconds) * 1_000 / load.between_jobs.as_millis() {
        arrivals.next().await?;
        jobs.push(rig.gitlab().queue_job(Tag::default()).await);
    }
    let mut figures = pick_up(&rig.time_in_queue(&jobs).await?, speed);
    let searches = rig.searches_once_current(runners).await? - before;
    figures.push(("409s", fleet.tally().polls.status(409) as f64));
    Ok(Measured { searches, figures })
}
