//! Runners hang up at random moments, some of them while GitLab is assigning them a job.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::{interval, sleep};

use super::args::{Args, Subject};
use super::comparison::{Comparison, Measured, row};
use crate::fleet::{Habits, HangUp};
use crate::gitlab::{Job, JobState, Tag};
use crate::report::{Ledger, Readings, number, percentile};
use crate::rig::Mode;
use crate::{ledger, wait};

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
    let mut rows = Vec::new();
    for subject in args.paddocks(&[Mode::Sharing]) {
        for (name, config) in [
            ("hand-back", ""),
            ("no hand-back", "poll.hand_back = false"),
        ] {
            let name = format!("{subject}; {name}");
            rows.push(row(name, hang_up(args, &subject, config)).await?);
        }
    }
    let baseline = args.baseline();
    rows.push(row(&baseline, hang_up(args, &baseline, "")).await?);
    Ok(Comparison::new(args, title, "Proxy").with(rows))
}

/// Why GitLab assigned a job that no runner ran.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Loss {
    /// The runner's socket was closed before Rails had answered, so a proxy could know.
    RunnerHadLeft,
    /// It hung up while the 201 was on its way, which a proxy may not be able to tell.
    RunnerLeftWithIt,
    /// The job was handed back once more than GitLab retries it.
    OutOfRetries,
}

impl Loss {
    fn of(job: &Job, hang_ups: &[HangUp]) -> Self {
        let left_with_it = |poll: &HangUp| {
            job.assigned_to.as_ref() == Some(&poll.manager)
                && Some(poll.sent_at) <= job.assigned_at
                && job.answered_at.is_some_and(|at| at <= poll.at)
        };
        match job.state {
            JobState::Failed if job.is_last_attempt() => Self::OutOfRetries,
            _ if hang_ups.iter().any(left_with_it) => Self::RunnerLeftWithIt,
            _ => Self::RunnerHadLeft,
        }
    }
}

/// The search and the hang-up race at their true speed, so that the machine does not decide.
async fn hang_up(args: &Args, subject: &Subject, config: &str) -> Result<Measured> {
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
    let before = rig.searches_once_current(runners).await?;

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
    let searches = rig.searches_once_current(runners).await? - before;

    let (jobs, receipts, hang_ups) = (gitlab.jobs(), fleet.receipts(), fleet.hang_ups());
    let ledger = Ledger::of(&jobs, &receipts);
    ensure!(
        ledger.duplicated == 0,
        "{} jobs ran twice",
        ledger.duplicated
    );
    let losses = ledger::lost(&jobs, &receipts);
    let lost = |why| {
        losses
            .iter()
            .filter(|job| Loss::of(job, &hang_ups) == why)
            .count() as f64
    };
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
            lost(Loss::RunnerHadLeft),
        ),
        ("Stuck, runner left with it", lost(Loss::RunnerLeftWithIt)),
        ("Out of retries", lost(Loss::OutOfRetries)),
    ];
    for (figure, percent) in [("Pending again: median, ms", 50.0), ("Slowest, ms", 100.0)] {
        figures.extend(percentile(&delays, percent).map(|delay| (figure, delay)));
    }
    Ok(Measured { searches, figures })
}
