//! Times jobs from their tick to their assignment, each on an idle runner of its own.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::Args;
use super::site::{Proxy, Site};
use crate::gitlab::{JobState, Tag};
use crate::measure::{Readings, UNTIL_WOKEN, percentile};
use crate::process::Process;
use crate::{runner_tokens, wait};

/// Each of a real runner's jobs starts several shells.
const REAL_RUNNERS: usize = 40;
/// The jobs are spread over this many seconds, so they meet every phase of the runners' checks.
const SPREAD_SECONDS: u64 = 6;

pub async fn run(args: &Args) -> Result<Readings> {
    let title = format!("From a tick to the job's assignment, {}", args.speed);
    let mut readings = Readings::new(title, "Proxy and runner");
    let proxies = Proxy::lineup(args, &[Proxy::Dispatch, Proxy::Release]);
    for runner_bin in [None]
        .into_iter()
        .chain(args.runner_bin.as_deref().map(Some))
    {
        let runner = runner_bin.map_or("simulated", |_| "gitlab-runner");
        let mut dispatch_median = None;
        for proxy in &proxies {
            let waits = waits(args, proxy, runner_bin).await?;
            let at = |percent| percentile(&waits, percent).unwrap_or_default();
            let figures = [
                ("Jobs", waits.len() as f64),
                ("Median, ms", at(50.0)),
                ("Slowest, ms", at(100.0)),
                (
                    "Median ÷ dispatch",
                    at(50.0) / *dispatch_median.get_or_insert(at(50.0)),
                ),
            ];
            readings.record(format!("{proxy}; {runner}"), &figures);
        }
    }
    Ok(readings)
}

/// How long each job was queued, in milliseconds. Fails unless every job runs to success.
async fn waits(args: &Args, proxy: &Proxy, runner_bin: Option<&Path>) -> Result<Vec<f64>> {
    let site = Site::start(args, proxy, UNTIL_WOKEN, Duration::ZERO).await?;
    let gitlab = &site.backend.gitlab;
    let runners = runner_bin.map_or(args.runners.div_ceil(50), |_| REAL_RUNNERS);
    site.register(runners, runners);
    let _real = runner_bin
        .map(|binary| real_runner(binary, &site, runners))
        .transpose()?;
    let _simulated = runner_bin.is_none().then(|| site.fleet(runners));
    site.wait_for_parked(runners).await?;

    // A real runner visits its entries in order, so the jobs must not.
    let mut tags: Vec<_> = (0..runners).map(Tag).collect();
    fastrand::shuffle(&mut tags);
    let mut jobs = Vec::new();
    for tag in tags {
        sleep(args.speed.seconds(SPREAD_SECONDS) / runners as u32).await;
        jobs.push(gitlab.queue_job(tag).await);
    }
    let waits = site.time_in_queue(&jobs).await?;

    let all_are = |wanted: fn(JobState) -> bool| gitlab.jobs().iter().all(|job| wanted(job.state));
    wait::until("every job to end", async || {
        all_are(|state| state != JobState::Running)
    })
    .await?;
    ensure!(
        all_are(|state| state == JobState::Success),
        "a job failed under {proxy}"
    );
    Ok((waits
        .into_iter()
        .map(|wait| args.speed.true_seconds(wait) * 1e3))
    .collect())
}

/// One process with an entry for each token, and a spare worker for each entry.
fn real_runner(binary: &Path, site: &Site, entries: usize) -> Result<Process> {
    let addr = site.pod.addr();
    let mut config = format!("concurrent = {}\n", entries * 2);
    for token in runner_tokens(entries) {
        let entry = format!("url = 'http://{addr}'\ntoken = '{token}'\nexecutor = 'shell'");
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
