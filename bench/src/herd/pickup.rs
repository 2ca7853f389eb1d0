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
use crate::process::{BalancerKind, Process};
use crate::report::Readings;
use crate::rig::{Front, Mode, Plan, Rig};
use crate::{Token, wait};

const SIMULATED_RUNNERS: usize = 200;
/// Each of a real runner's jobs starts several shells.
const REAL_RUNNERS: usize = 40;
/// The jobs are spread over this many seconds, so they meet every phase of the runners' checks.
const SPREAD_SECONDS: u64 = 6;

/// How a runner gets to GitLab.
pub struct Way {
    pub name: String,
    subject: Subject,
    front: Front,
}

impl Way {
    fn direct(subject: Subject) -> Self {
        Self {
            name: subject.to_string(),
            subject,
            front: Front::Simplest,
        }
    }

    /// Paddock behind each of the shipped snippets, and last the baseline, which they do not fit.
    pub fn balanced(args: &Args) -> Vec<Self> {
        let behind_each = |subject: Subject| {
            BalancerKind::ALL.map(|kind| Self {
                name: format!("{subject}, behind {kind}"),
                subject: subject.clone(),
                front: Front::Snippets(kind),
            })
        };
        let paddocks = args.paddocks(&[Mode::Sharing]).into_iter();
        paddocks
            .flat_map(behind_each)
            .chain([Self::direct(args.baseline())])
            .collect()
    }

    pub async fn start(&self, args: &Args) -> Result<Rig> {
        let plan = Plan {
            front: self.front,
            ..args.plan(&self.subject, UNTIL_WOKEN, "")?
        };
        plan.start().await
    }
}

pub async fn direct(args: &Args) -> Result<Readings> {
    let subjects = args.lineup(&[Mode::Sharing]);
    let ways = subjects.into_iter().map(Way::direct).collect();
    measure(args, "From a tick to the job's assignment", ways).await
}

pub async fn balanced(args: &Args) -> Result<Readings> {
    measure(
        args,
        "Pick-up through the shipped snippets",
        Way::balanced(args),
    )
    .await
}

async fn measure(args: &Args, title: &str, ways: Vec<Way>) -> Result<Readings> {
    let title = format!("{title}, {}", args.speed);
    let mut comparison = Comparison::new(args, title, "Proxy and runner");
    for runner_bin in [None]
        .into_iter()
        .chain(args.runner_bin.as_deref().map(Some))
    {
        let runner = runner_bin.map_or("simulated", |_| "gitlab-runner");
        let mut rows = Vec::new();
        for way in &ways {
            let name = format!("{}; {runner}", way.name);
            rows.push(row(name, run_jobs(args, way, runner_bin)).await?);
        }
        comparison.add(rows);
    }
    Ok(comparison.finish())
}

/// Fails unless every job runs to success.
async fn run_jobs(args: &Args, way: &Way, runner_bin: Option<&Path>) -> Result<Measured> {
    let rig = way.start(args).await?;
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
