//! A `delay` on overflow runners: they should get only the jobs that the others have no room for.

use std::path::Path;

use anyhow::Result;
use tokio::time::{Instant, sleep, sleep_until};

use super::args::{Args, Subject};
use super::comparison::pick_up;
use super::listed::{Listed, tokens};
use super::pacing::side_by_side;
use super::pickup::real_runner;
use crate::fleet::Fleet;
use crate::gitlab::{JobId, Tag};
use crate::process::Process;
use crate::report::Readings;
use crate::rig::{Mode, Speed};

const ANY: Tag = Tag(0);
const PREFERRED: Tag = Tag(1);
const OVERFLOW: Tag = Tag(2);
const DELAY_SECONDS: u64 = 10;
/// Of each kind.
const SIMULATED_RUNNERS: usize = 20;
const SECONDS: u64 = 150;
/// Between jobs while the preferred runners are full: some within the delay, and some past it.
const GAP_SECONDS: [u64; 16] = [1, 13, 4, 11, 17, 2, 9, 14, 1, 12, 7, 16, 3, 10, 15, 11];
/// For a real runner. It lasts as long as the runner does.
const ENDLESS_SCRIPT: &str = "while kill -0 $PPID; do sleep 1; done";

#[derive(Clone, Copy)]
struct Case<'a> {
    subject: &'a Subject,
    runner_bin: Option<&'a Path>,
    /// Whether the preferred runners have a slot free.
    has_room: bool,
}

/// Runners that poll until this is dropped.
enum Running {
    Simulated { _fleet: Fleet },
    Real { _process: Process },
}

pub async fn run(args: &Args) -> Result<Readings> {
    let subjects = args.lineup(&[Mode::Sharing]);
    let real = args.runner_bin.as_deref().map(Some);
    let mut cases = Vec::new();
    for runner_bin in [None].into_iter().chain(real) {
        for has_room in [true, false] {
            cases.extend(subjects.iter().map(|subject| Case {
                subject,
                runner_bin,
                has_room,
            }));
        }
    }
    let rows = side_by_side(cases.iter().map(async |case| {
        let figures = measure(args, *case).await;
        figures.map_err(|error| error.context(case.name()))
    }));
    let rows = rows.await?;

    let title = format!(
        "Half of the runners have a delay of {DELAY_SECONDS} s, {}",
        args.speed
    );
    let mut readings = Readings::new(title, "Proxy, runners and the preferred half");
    for (case, figures) in cases.iter().zip(rows) {
        readings.record(case.name(), &figures);
    }
    Ok(readings)
}

impl Case<'_> {
    fn name(self) -> String {
        let runner = self.runner_bin.map_or("simulated", |_| "gitlab-runner");
        let state = if self.has_room { "has room" } else { "is full" };
        format!("{}; {runner}; {state}", self.subject)
    }
}

async fn measure(args: &Args, case: Case<'_>) -> Result<Vec<(&'static str, f64)>> {
    let (speed, is_real) = (args.speed, case.runner_bin.is_some());
    let (each, ample_slots, jobs_per_second) = match is_real {
        true => (1, 30, 1),
        false => (args.scaled(SIMULATED_RUNNERS).max(2), 4, 2),
    };
    let kind = |tag| vec![[ANY, tag].into(); each];
    let runners = [kind(PREFERRED), kind(OVERFLOW)].concat();
    let delay = speed.seconds(DELAY_SECONDS).as_millis();
    let rules = format!("rules = [{{ tag = '{OVERFLOW}', delay = '{delay}ms' }}]");
    let listed = Listed::start(args, case.subject, 1, &rules, &runners).await?;
    let (rig, gitlab) = (&listed.rig, listed.rig.gitlab());

    let start = |tokens: Vec<_>, has_room: bool| {
        let (slots, job_seconds) = if has_room {
            (ample_slots, 2)
        } else {
            (1, 3_600)
        };
        anyhow::Ok(match case.runner_bin {
            Some(binary) => Running::Real {
                _process: real_runner(binary, &rig.pods.target(), &tokens, slots)?,
            },
            None => Running::Simulated {
                _fleet: listed.fleet(tokens, slots, job_seconds),
            },
        })
    };
    let overflow = tokens(each..2 * each);
    let _preferred = start(tokens(0..each), case.has_room)?;
    let _overflow = start(overflow.clone(), true)?;
    rig.searches_once_current(2 * each).await?;
    rig.wait_for_parked(2 * each).await?;

    let mut jobs = Vec::new();
    if case.has_room {
        // At random moments. With even gaps, each delayed search would meet a later job's tick.
        let (mut rng, start) = (fastrand::Rng::with_seed(0), Instant::now());
        let moment = |_| speed.seconds(SECONDS).mul_f64(rng.f64());
        let mut moments: Vec<_> = (0..SECONDS * jobs_per_second).map(moment).collect();
        moments.sort();
        for moment in moments {
            sleep_until(start + moment).await;
            jobs.push(gitlab.queue_job(ANY).await);
        }
    } else {
        jobs = while_full(&listed, each, speed).await?;
    }
    let mut figures = pick_up(&rig.time_in_queue(&jobs).await?, speed);
    let takings = listed.takings(&jobs).into_iter();
    let delayed = takings.filter(|(token, _)| overflow.contains(token));
    let delayed: usize = delayed.map(|(_, jobs)| jobs).sum();
    let share = 100.0 * delayed as f64 / jobs.len() as f64;
    figures.push(("To the delayed half, %", share));
    Ok(figures)
}

/// Takes up the only slot of each preferred runner, and then queues jobs for anyone.
async fn while_full(listed: &Listed, preferred: usize, speed: Speed) -> Result<Vec<JobId>> {
    let gitlab = listed.rig.gitlab();
    let (mut endless, mut jobs) = (Vec::new(), Vec::new());
    for _ in 0..preferred {
        endless.push(gitlab.queue_script(PREFERRED, ENDLESS_SCRIPT).await);
    }
    listed.rig.time_in_queue(&endless).await?;
    for gap in GAP_SECONDS {
        sleep(speed.seconds(gap)).await;
        jobs.push(gitlab.queue_job(ANY).await);
    }
    Ok(jobs)
}
