//! `paddock-bench storm`: the same load through the same rollout, with and without a drain.

mod cluster;
mod scenario;
mod settings;

pub use settings::Args;

use std::process::ExitCode;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use tokio::sync::Semaphore;

use crate::process::require_descriptors;
use crate::report::{self, Case, Report};
use cluster::Cluster;
use scenario::Scenario;
use settings::Settings;

/// Each runner is a client connection and a pod connection in the balancer.
const DESCRIPTORS_PER_RUNNER: u64 = 2;

pub async fn run(args: Args) -> Result<ExitCode> {
    report::prepare_directory(&args.out)?;
    let report = match &args.render {
        Some(saved) => Report::open(saved)?,
        None => measure(&args.settings()?).await?,
    };
    report.publish(
        &args.out,
        &[Scenario::Incident.id(), Scenario::Paddock.id()],
    )
}

async fn measure(settings: &Settings) -> Result<Report> {
    require_descriptors(settings.fleet_size(), DESCRIPTORS_PER_RUNNER)?;
    let runners = settings.fleet_size();
    let mut report = Report::new(format!("Rolling out under {runners} long-polling runners"));
    report.settings = settings.facts();
    report.environment.extend(settings.versions()?);
    let turns = Semaphore::new(settings.cases_at_once);
    let cases = try_join_all(settings.scenarios.iter().map(async |&scenario| {
        let _turn = turns.acquire().await?;
        let case = run_case(scenario, settings).await;
        let case = case.with_context(|| format!("the {} case broke off", scenario.id()))?;
        report::announce(&format!("  {}: {}", case.id, case.observed.requests()));
        anyhow::Ok(case)
    }));
    report.cases = cases.await?;
    for (scenario, case) in settings.scenarios.iter().zip(&report.cases) {
        report.problems.extend(scenario.problems(&case.observed));
    }
    Ok(report)
}

async fn run_case(scenario: Scenario, settings: &Settings) -> Result<Case> {
    let rollouts = scenario.rollouts(settings);
    let progress = report::progress(
        scenario.title(),
        u64::from(rollouts) * u64::from(settings.pods),
    );
    let mut cluster = Cluster::start(scenario, settings).await?;
    let census = cluster.rig.pods.census.clone();
    let workload = cluster.start_workload();

    let roll = async {
        cluster.warm_up(workload.fleet()).await?;
        let started = workload.elapsed();
        let mut replacements = Vec::new();
        for _ in 0..rollouts {
            for index in 0..usize::from(settings.pods) {
                replacements.push(cluster.replace(index, &workload).await?);
                progress.inc(1);
            }
        }
        Ok((
            replacements,
            (workload.elapsed() - started) / u32::from(rollouts),
        ))
    };
    let ((replacements, rollout), observed) = workload
        .observe(&progress, async || Some(census.parked().await), roll)
        .await?;

    Ok(Case {
        id: scenario.id().to_owned(),
        title: scenario.title().to_owned(),
        description: scenario.description(settings),
        rollout: Some(rollout.into()),
        replacements,
        observed,
        marks: Vec::new(),
        searches: None,
    })
}
