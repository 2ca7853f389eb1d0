//! Times jobs from their tick to their assignment, each on an idle runner of its own.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use super::args::{Args, Subject};
use crate::fleet::Habits;
use crate::gitlab::{JobState, Tag};
use crate::measure::UNTIL_WOKEN;
use crate::net::Target;
use crate::process::{BalancerKind, Process};
use crate::report::{Readings, percentile};
use crate::rig::{Front, Mode, Plan};
use crate::{Token, wait};

const SIMULATED_RUNNERS: usize = 200;
/// Each of a real runner's jobs starts several shells.
const REAL_RUNNERS: usize = 40;
/// The jobs are spread over this many seconds, so they meet every phase of the runners' checks.
const SPREAD_SECONDS: u64 = 6;

struct Way {
    name: String,
    subject: Subject,
    front: Front,
}

pub async fn direct(args: &Args) -> Result<Readings> {
    let subjects = args.lineup(&[Mode::Sharing, Mode::Release]);
    let ways = subjects.into_iter().map(|subject| Way {
        name: subject.to_string(),
        subject,
        front: Front::Simplest,
    });
    measure(args, "From a tick to the job's assignment", ways.collect()).await
}

pub async fn balanced(args: &Args) -> Result<Readings> {
    let mut ways = Vec::new();
    for subject in args.paddocks(&[Mode::Sharing, Mode::Release]) {
        ways.extend(BalancerKind::ALL.map(|kind| Way {
            name: format!("{subject}, behind {kind}"),
            subject: subject.clone(),
            front: Front::Snippets(kind),
        }));
    }
    measure(args, "Pick-up through the shipped snippets", ways).await
}

async fn measure(args: &Args, title: &str, ways: Vec<Way>) -> Result<Readings> {
    let mut readings = Readings::new(format!("{title}, {}", args.speed), "Proxy and runner");
    for runner_bin in [None]
        .into_iter()
        .chain(args.runner_bin.as_deref().map(Some))
    {
        let runner = runner_bin.map_or("simulated", |_| "gitlab-runner");
        for way in &ways {
            let waits = waits(args, way, runner_bin).await;
            let waits = waits.with_context(|| way.name.clone())?;
            let at = |percent| percentile(&waits, percent).unwrap_or_default();
            let figures = [
                ("Jobs", waits.len() as f64),
                ("Median, ms", at(50.0)),
                ("Slowest, ms", at(100.0)),
            ];
            readings.record(format!("{}; {runner}", way.name), &figures);
        }
    }
    Ok(readings)
}

/// How long each job was queued, in milliseconds. Fails unless every job runs to success.
async fn waits(args: &Args, way: &Way, runner_bin: Option<&Path>) -> Result<Vec<f64>> {
    let plan = Plan {
        front: way.front,
        ..args.plan(&way.subject, UNTIL_WOKEN, "")?
    };
    let rig = plan.start().await?;
    let gitlab = rig.gitlab();
    let runners = runner_bin.map_or(args.scaled(SIMULATED_RUNNERS), |_| REAL_RUNNERS);
    let tokens = rig.register(runners, runners);
    let _real = runner_bin
        .map(|binary| real_runner(binary, &rig.pods.target(), &tokens))
        .transpose()?;
    let _simulated = runner_bin
        .is_none()
        .then(|| rig.fleet(&tokens, Habits::default()));
    rig.wait_for_parked(runners).await?;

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
    let millis = |wait| args.speed.true_seconds(wait) * 1e3;
    Ok(waits.into_iter().map(millis).collect())
}

/// One process with an entry for each token, and a spare worker for each entry.
fn real_runner(binary: &Path, target: &Target, tokens: &[Token]) -> Result<Process> {
    let mut config = format!("concurrent = {}\n", tokens.len() * 2);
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
