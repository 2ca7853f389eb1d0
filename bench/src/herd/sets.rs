//! Runners with a token each, which Paddock has sorted into sets: what their searches cost GitLab.
//!
//! The count begins once the load has outlasted `share_searches`, so it has the searches that were
//! put off.

use std::iter::repeat_n;

use anyhow::Result;

use super::args::{Args, Subject, count_of_pods};
use super::comparison::{Comparison, Measured, pick_up, row};
use super::listed::{Listed, tokens};
use super::pacing::{Arrivals, side_by_side};
use crate::gitlab::{Demand, Registration, Tag};
use crate::report::Readings;
use crate::rig::Mode;

const RUNNERS_PER_SET: usize = 200;
const SETS: usize = 10;
const WARM_UP_SECONDS: u32 = 70;

struct Load {
    runners: Vec<Registration>,
    jobs_per_second: u32,
    /// Whole minutes, since the searches that were put off come round once in each.
    counted_seconds: u32,
    job: fn(&mut fastrand::Rng) -> Demand,
}

/// Every job ticks every runner.
pub async fn alike(args: &Args) -> Result<Readings> {
    let load = &Load {
        runners: vec![Tag::default().into(); args.scaled(RUNNERS_PER_SET)],
        jobs_per_second: 2,
        counted_seconds: 120,
        job: |_| Tag::default().into(),
    };
    let subjects = &args.lineup(&[Mode::Sharing]);
    let rows = args
        .pod_counts(&[1, 3])
        .into_iter()
        .map(|pods| side_by_side(subjects.iter().map(move |it| named(args, it, pods, load))));
    let mut comparison = load.comparison(args, "in one set");
    for rows in side_by_side(rows).await? {
        comparison.add(rows);
    }
    Ok(comparison.finish())
}

/// The sets form a ring, in which each shares a tag with either neighbour.
pub async fn overlapping(args: &Args) -> Result<Readings> {
    let members = |set| repeat_n(tags_of(set).into(), args.scaled(RUNNERS_PER_SET));
    let specialist = |set| {
        let [first, second] = tags_of(set);
        [first, second, specialty(set)].into()
    };
    let members = (0..SETS).flat_map(members);
    let load = &Load {
        runners: members.chain((0..SETS).map(specialist)).collect(),
        jobs_per_second: 10,
        counted_seconds: 60,
        job: |rng| match (rng.usize(..SETS), rng.u8(..20)) {
            (set, 0..2) => specialty(set).into(),
            (set, 2..11) => tags_of(set).into(),
            (set, _) => Tag(set).into(),
        },
    };
    let shape = format!("in {SETS} sets with overlapping tags but for {SETS} that are alone");
    let mut comparison = load.comparison(args, &shape);
    for pods in args.pod_counts(&[3]) {
        let mut rows = Vec::new();
        for subject in args.lineup(&[Mode::Sharing]) {
            rows.push(named(args, &subject, pods, load).await?);
        }
        comparison.add(rows);
    }
    Ok(comparison.finish())
}

fn tags_of(set: usize) -> [Tag; 2] {
    [Tag(set), Tag((set + 1) % SETS)]
}

/// The tag of one runner alone, which has the tags of `set` as well.
fn specialty(set: usize) -> Tag {
    Tag(SETS + set)
}

impl Load {
    fn comparison(&self, args: &Args, shape: &str) -> Comparison {
        let title = format!(
            "{} runners with a token each, {shape}, {} jobs a second for {} s, {}",
            self.runners.len(),
            self.jobs_per_second,
            self.counted_seconds,
            args.speed
        );
        Comparison::new(args, title, "Proxy")
    }
}

async fn named(
    args: &Args,
    subject: &Subject,
    pods: usize,
    load: &Load,
) -> Result<(String, Measured)> {
    let name = format!("{subject}; {}", count_of_pods(pods));
    row(name, measure(args, subject, pods, load)).await
}

async fn measure(args: &Args, subject: &Subject, pods: usize, load: &Load) -> Result<Measured> {
    let listed = Listed::start(args, subject, pods, "", &load.runners).await?;
    let (rig, speed) = (&listed.rig, args.speed);
    let fleet = rig.parked_fleet(&tokens(0..load.runners.len())).await?;

    // Every row gets the same jobs.
    let mut rng = fastrand::Rng::with_seed(0);
    let mut arrivals = Arrivals::every(speed.seconds(1) / load.jobs_per_second);
    let mut feed = async |seconds: u32| {
        let mut jobs = Vec::new();
        for _ in 0..seconds * load.jobs_per_second {
            arrivals.next().await?;
            let job = (load.job)(&mut rng);
            let is_for_one = job.tags.iter().any(|tag| *tag >= specialty(0));
            jobs.push((rig.gitlab().queue_job(job).await, is_for_one));
        }
        anyhow::Ok((jobs, rig.gitlab().stats().queue_queries))
    };
    let (_, before) = feed(WARM_UP_SECONDS).await?;
    let (jobs, after) = feed(load.counted_seconds).await?;

    let all: Vec<_> = jobs.iter().map(|job| job.0).collect();
    let for_one: Vec<_> = jobs.iter().filter(|job| job.1).map(|job| job.0).collect();
    let mut figures = pick_up(&rig.time_in_queue(&all).await?, speed);
    if let Some(longest) = rig.time_in_queue(&for_one).await?.into_iter().max() {
        figures.push(("Jobs for one runner", for_one.len() as f64));
        figures.push(("Their longest, ms", speed.true_millis(longest)));
    }
    figures.push(("Failed polls", fleet.tally().polls.failed() as f64));
    listed.audit(&fleet).await?;
    Ok(Measured {
        searches: after - before,
        figures,
    })
}
