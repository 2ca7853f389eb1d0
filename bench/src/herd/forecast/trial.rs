//! One proxy under a fleet of the user's shape.

use std::iter::repeat_n;
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use super::put_off;
use super::shape::{Balancing, Shape};
use crate::gitlab::{Registration, Tag};
use crate::herd::args::{Args, Subject};
use crate::herd::listed::{Listed, Site};
use crate::herd::pacing::on_schedule;
use crate::rig::Front;
use crate::runner_tokens;

/// How long the load runs before the count, and during it, in true time.
#[derive(Clone, Copy)]
pub struct Span {
    warm_up: Duration,
    pub counted: Duration,
}

impl Span {
    /// It ends before any search that was put off is due.
    pub const QUICK: Self = Self {
        warm_up: Duration::from_secs(8),
        counted: Duration::from_secs(42),
    };

    /// It counts whole minutes, since the searches that are put off come round once in each.
    pub fn steady(minutes: u64) -> Self {
        Self {
            warm_up: Duration::from_secs(90),
            counted: Duration::from_mins(minutes),
        }
    }

    pub fn total(self) -> Duration {
        self.warm_up + self.counted
    }

    pub fn sees_put_off_searches(self) -> bool {
        self.warm_up > Self::QUICK.total()
    }
}

pub struct Trial<'a> {
    pub args: &'a Args,
    pub sample: Shape,
    pub span: Span,
    pub pods: usize,
}

/// What the sample came to, in true time.
pub struct Outcome {
    /// In a second, with those that are put off.
    pub searches: f64,
    /// The part of them that is calculated.
    pub put_off: f64,
    pub waits_in_millis: Vec<f64>,
    pub failed_polls: u64,
}

impl Trial<'_> {
    pub async fn run(&self, subject: &Subject, has_api_token: bool) -> Result<Outcome> {
        let (sample, speed) = (self.sample, self.args.speed);
        let tags = (0..sample.sets).map(Tag).cycle().take(sample.tokens);
        let runners: Vec<Registration> = tags.map(Into::into).collect();
        let site = Site {
            pods: self.pods,
            front: match self.args.fleet.balancing {
                Balancing::Hashed if self.pods > 1 => Front::Hashed,
                _ => Front::Simplest,
            },
            has_api_token,
        };
        let listed = Listed::start_on(self.args, subject, site, "", &runners).await?;
        let (rig, gitlab) = (&listed.rig, listed.rig.gitlab());
        let managers = runner_tokens(sample.tokens)
            .flat_map(|token| repeat_n(token, sample.managers_per_token));
        let fleet = rig.parked_fleet(&managers.collect::<Vec<_>>()).await?;

        // Every proxy gets the same jobs at the same moments.
        let (mut rng, mut start) = (fastrand::Rng::with_seed(0), Instant::now());
        let mut feed = async |length: Duration| {
            let mut jobs = Vec::new();
            for (moment, tag) in schedule(sample, length, &mut rng) {
                on_schedule(start + speed.scale(moment)).await?;
                jobs.push(gitlab.queue_job(tag).await);
            }
            start += speed.scale(length);
            on_schedule(start).await?;
            // A job that is still waiting has its search to come.
            let all = gitlab.jobs();
            let waiting = all.iter().filter(|job| job.assigned_at.is_none()).count();
            anyhow::Ok((jobs, gitlab.stats().queue_queries as f64 + waiting as f64))
        };
        let (_, before) = feed(self.span.warm_up).await?;
        let (jobs, after) = feed(self.span.counted).await?;

        let mut put_off = 0.0;
        if subject.is_paddock() && !self.span.sees_put_off_searches() {
            let ticks = sample.jobs_per_second_of_a_set();
            let spells = gitlab.spells(Duration::MAX);
            put_off = put_off::per_manager(&spells, ticks, speed) * sample.managers() as f64;
        }
        let waits = rig.time_in_queue(&jobs).await?.into_iter();
        listed.audit(&fleet).await?;
        Ok(Outcome {
            searches: (after - before) / self.span.counted.as_secs_f64() + put_off,
            put_off,
            waits_in_millis: waits.map(|wait| speed.true_millis(wait)).collect(),
            failed_polls: fleet.tally().polls.failed(),
        })
    }
}

/// Exactly the shape's number of jobs, at random moments and for random sets, earliest first.
fn schedule(shape: Shape, length: Duration, rng: &mut fastrand::Rng) -> Vec<(Duration, Tag)> {
    let count = (shape.jobs_per_second * length.as_secs_f64()).round() as usize;
    let job = |_| (length.mul_f64(rng.f64()), Tag(rng.usize(..shape.sets)));
    let mut jobs: Vec<_> = (0..count).map(job).collect();
    jobs.sort();
    jobs
}
