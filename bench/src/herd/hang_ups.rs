//! Runners hang up at random moments, some of them while GitLab is assigning them a job.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::{interval, sleep};

use super::args::{Args, Subject};
use crate::fleet::Habits;
use crate::gitlab::{JobState, Tag};
use crate::ledger::{Loss, losses};
use crate::report::{Ledger, Readings, number, percentile};
use crate::rig::Mode;
use crate::wait;

const RUNNERS: usize = 1_000;
const RUNNERS_PER_JOB: usize = 4;
const JOBS: usize = 400;
const SECONDS: u64 = 10;
/// So about one search in ten outlasts its runner's patience.
const SEARCH_TIME: Duration = Duration::from_millis(50);
const HANG_UP_WITHIN: Duration = Duration::from_millis(500);

pub async fn run(args: &Args) -> Result<Readings> {
    let title = format!(
        "{} runners that hang up within {HANG_UP_WITHIN:?}, searches of {SEARCH_TIME:?}, in true time",
        number(args.scaled(RUNNERS) as f64)
    );
    let mut readings = Readings::new(title, "Proxy");
    for subject in args.paddocks(&[Mode::Sharing]) {
        for (name, config) in [
            ("hand-back", ""),
            ("no hand-back", "poll.hand_back = false"),
        ] {
            let name = format!("{subject}; {name}");
            let figures = hang_up(args, &subject, config).await;
            readings.record(&name, &figures.with_context(|| name.clone())?);
        }
    }
    Ok(readings)
}

/// The search and the hang-up race at their true speed, so that the machine does not decide.
async fn hang_up(args: &Args, subject: &Subject, config: &str) -> Result<Vec<(&'static str, f64)>> {
    let mut plan = args.plan(subject, args.speed.poll_duration(), config)?;
    plan.layout.search_time = SEARCH_TIME;
    let rig = plan.start().await?;
    let (gitlab, speed) = (rig.gitlab(), args.speed);
    let (runners, jobs) = (args.scaled(RUNNERS), args.scaled(JOBS));
    let tags = runners.div_ceil(RUNNERS_PER_JOB);
    let habits = Habits {
        hang_up_within: Some(HANG_UP_WITHIN),
        ..Default::default()
    };
    let fleet = rig.fleet(&rig.register(runners, tags), habits);
    // Their first polls are all searches.
    sleep(2 * speed.check_interval()).await;

    let mut arrivals = interval(speed.seconds(SECONDS) / jobs as u32);
    for _ in 0..jobs {
        arrivals.tick().await;
        gitlab.queue_job(Tag(fastrand::usize(..tags))).await;
    }
    // A hand-back that takes longer than this is as good as none.
    let ample = speed.seconds(2).max(2 * HANG_UP_WITHIN);
    wait::until("every job to settle", async || {
        gitlab.jobs().iter().all(|job| match job.state {
            JobState::Pending => false,
            JobState::Running => job.answered_at.is_some_and(|at| at.elapsed() > ample),
            JobState::Success | JobState::Failed => true,
        })
    })
    .await?;

    let (jobs, receipts, hang_ups) = (gitlab.jobs(), fleet.receipts(), fleet.hang_ups());
    let ledger = Ledger::of(&jobs, &receipts);
    ensure!(
        ledger.duplicated == 0,
        "{} jobs ran twice",
        ledger.duplicated
    );
    let losses = losses(&jobs, &receipts, &hang_ups, Duration::ZERO);
    let lost = |why| losses.iter().filter(|(_, loss)| *loss == why).count() as f64;
    let delays: Vec<_> = (jobs.iter())
        .filter_map(|job| Some(gitlab.job(job.retried_as?)?.queued_at - job.answered_at?))
        .map(|delay| delay.as_secs_f64() * 1e3)
        .collect();
    let mut figures = vec![
        ("Jobs", ledger.queued as f64),
        ("Recovered", ledger.recovered as f64),
        ("Run twice", ledger.duplicated as f64),
        (
            "Stuck, runner left before the 201",
            lost(Loss::RunnerHadLeft) + lost(Loss::Unexplained),
        ),
        ("Stuck, runner left with it", lost(Loss::RunnerLeftWithIt)),
        ("Out of retries", lost(Loss::OutOfRetries)),
    ];
    for (figure, percent) in [("Pending again: median, ms", 50.0), ("Slowest, ms", 100.0)] {
        figures.extend(percentile(&delays, percent).map(|delay| (figure, delay)));
    }
    Ok(figures)
}
