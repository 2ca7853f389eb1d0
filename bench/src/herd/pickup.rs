//! Times jobs from their tick to their assignment, each on an idle runner of its own.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::args::{Args, Subject};
use super::comparison::{Comparison, Measured, pick_up, row};
use crate::fleet::Habits;
use crate::gitlab::{JobState, Tag};
use crate::measure::UNTIL_WOKEN;
use crate::net::Target;
use crate::process::Process;
use crate::report::Readings;
use crate::rig::Mode;
use crate::{Token, wait};

const SIMULATED_RUNNERS: usize = 200;
/// Each of a real runner's jobs starts several shells.
const REAL_RUNNERS: usize = 40;
/// The jobs are spread over this many seconds, so they meet every phase of the runners' checks.
const SPREAD_SECONDS: u64 = 6;

pub async fn run(args: &Args) -> Result<Readings> {
    let title = format!("From a tick to the job's assignment, {}", args.speed);
    let mut comparison = Comparison::new(args, title, "Proxy and runner");
    for runner_bin in [None]
        .into_iter()
        .chain(args.runner_bin.as_deref().map(Some))
    {
        let runner = runner_bin.map_or("simulated", |_| "gitlab-runner");
        let mut rows = Vec::new();
        for subject in args.lineup(&[Mode::Sharing]) {
            let name = format!("{subject}; {runner}");
            rows.push(row(name, run_jobs(args, &subject, runner_bin)).await?);
        }
        comparison.add(rows);
    }
    Ok(comparison.finish())
}

/// Fails unless every job runs to success.
async fn run_jobs(args: &Args, subject: &Subject, runner_bin: Option<&Path>) -> Result<Measured> {
    let rig = args.plan(subject, UNTIL_WOKEN, "")?.start().await?;
    let gitlab = rig.gitlab();
    let runners = runner_bin.map_or(args.scaled(SIMULATED_RUNNERS), |_| REAL_RUNNERS);
    let tokens = rig.register(runners, runners);
    let _real = runner_bin
        .map(|binary| real_runner(binary, &rig.pods.target(), &tokens, 2 * runners))
        .transpose()?;
    let _simulated = runner_bin
        .is_none()
        .then(|| rig.fleet(&tokens, Habits::default()));
    rig.wait_for_parked(runners).await?;
    let before = rig.searches_once_current(runners).await?;

    // A real runner visits its entries in order, so the jobs must not.
    let mut tags: Vec<_> = (0..runners).map(Tag).collect();
    fastrand::shuffle(&mut tags);
    let mut jobs = Vec::new();
    for tag in tags {
        sleep(args.speed.seconds(SPREAD_SECONDS) / runners as u32).await;
        jobs.push(gitlab.queue_job(tag).await);
    }
    let waits = rig.time_in_queue(&jobs).await?;

    let all_are = |wanted: fn(JobState) -> bool| gitlab.jobs().iter().all(|job| wanted(job.state));
    wait::until("every job to end", async || {
        all_are(|state| state != JobState::Running)
    })
    .await?;
    ensure!(all_are(|state| state == JobState::Success), "a job failed");
    Ok(Measured {
        searches: rig.searches_once_current(runners).await? - before,
        figures: pick_up(&waits, args.speed),
    })
}

/// One process with an entry for each token, and `workers` for them all.
pub fn real_runner(
    binary: &Path,
    target: &Target,
    tokens: &[Token],
    workers: usize,
) -> Result<Process> {
    let mut config = format!("concurrent = {workers}\n");
    for token in tokens {
        let entry = format!("url = '{target}'\ntoken = '{token}'\nexecutor = 'shell'");
        config += &format!("[[runners]]\n{entry}\n");
    }
    let dir = Process::scratch_dir()?;
    fs::write(dir.path().join("config.toml"), config)?;
    let mut command = Command::new(std::path::absolute(binary)?);
    // The jobs' login shells should not run the profile of whoever started the harness.
    command.current_dir(&dir).env("HOME", dir.path());
    command.args(["run", "--config", "config.toml"]);
    Process::spawn_in(dir, command)
}
