//! `paddock-bench chaos`: pods, Redis, Pumas and runners all fail at once, and the ledger judges.

mod args;
mod evidence;
mod faults;
mod footprint;
mod inflict;
mod journal;
mod verdict;

pub use args::Args;

use std::cell::Cell;
use std::fs;
use std::path::{Path, absolute};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use humantime::format_duration;
use tokio::time::sleep;

use crate::fleet::Habits;
use crate::gitlab::Endpoint;
use crate::ledger;
use crate::net::Trail;
use crate::process::{BalancerKind, Pod, Program, paddock_binary, require_descriptors, version_of};
use crate::report::{self, Case, Replacement, Report};
use crate::rig::{Front, Layout, Plan, Proxy, Rig};
use crate::workload::{Managers, Routes, Shape, Workload, register_runners};
use args::{GRACE, REPLICA_LAG, RETRY_TIME, SEARCH_TIME, SPEED};
use evidence::Evidence;
use faults::{Fault, schedule};
use footprint::Footprint;
use inflict::Churn;
use journal::Journal;
use verdict::Verdict;

const CASE_ID: &str = "chaos";
const LONGEST_RUN: Duration = Duration::from_secs(6 * 3600);
const PODS: usize = 3;
const PUMAS: usize = 3;
/// Ports for their successors, which take turns.
const SPARE_PODS: usize = 32;

pub async fn run(args: Args) -> Result<ExitCode> {
    let shape = Shape {
        runners: args.runners,
        jobs_per_second: args.jobs_per_second,
        check_interval: SPEED.check_interval(),
        upload_duration: SPEED.seconds(4),
        ..Default::default()
    };
    shape.validate()?;
    ensure!(
        args.duration.is_none_or(|duration| duration <= LONGEST_RUN),
        "--duration must be at most {}",
        format_duration(LONGEST_RUN)
    );
    ensure!(
        !args.skip.contains(&Fault::Replace),
        "--skip: replacements set the pace of the run, and cannot be left out"
    );
    require_descriptors(args.runners.saturating_mul(args.managers), 2)?;
    report::prepare_directory(&args.out)?;
    let paddock = args.paddock_bin.as_ref();
    let paddock = paddock.map_or_else(paddock_binary, |path| Ok(absolute(path)?))?;
    let mut report = describe(&args, shape, &paddock)?;

    let proxies = proxies(&args, &paddock);
    let plan = Plan {
        pods: PODS,
        spare_pods: SPARE_PODS,
        front: Front::Balancer(BalancerKind::Haproxy),
        layout: Layout {
            search_time: SEARCH_TIME,
            replica_lag: REPLICA_LAG,
            retry_time: RETRY_TIME,
            pumas: PUMAS,
            sentinel: true,
            ..Default::default()
        },
        ..Plan::of(proxies.last().context("--mode is empty")?.clone(), SPEED)
    };
    let mut rig = plan.start().await?;
    register_runners(rig.gitlab(), shape.runners);
    let trail = Arc::<Trail>::default();
    let routes = Routes::all_through(rig.pods.target().traced(&trail), rig.backend.control());
    let workload = Workload::start_with(routes, shape, managers(&args));

    let progress = report::progress(&report.title, args.replacements as u64);
    let zero = Instant::now() - workload.elapsed();
    let journal = Journal::new(zero, &progress);
    let mut footprint = Footprint::default();
    let census = rig.pods.census.clone();
    // It outlives the chaos, since the last jobs may still be on their way through it.
    let elder = rig.pods.serving.pop_front().context("there is no pod")?;
    let chaos = async {
        sleep(shape.warm_up()).await;
        tokio::select! {
            replacements = wreak(&args, &mut rig, &elder, &proxies, &journal) => replacements,
            Err(death) = footprint.watch(&elder) => Err(death),
        }
    };
    let parked = async || Some(census.parked().await);
    let (replacements, observed) = workload.observe(&progress, parked, chaos).await?;

    let (jobs, receipts) = (rig.gitlab().jobs(), workload.fleet().receipts());
    let evidence = Evidence {
        faults: journal.close(),
        mishaps: trail.mishaps(),
        passages: rig.pods.passages(),
        visits: rig.gitlab().visits(),
        hang_up_lag: args.hang_up_lag,
    };
    drop((workload, progress));
    let lost = ledger::lost(&jobs, &receipts);
    let verdict = Verdict::new(&evidence, &observed, &replacements, &jobs, &lost);
    fs::write(args.out.join("faults.log"), verdict.log(zero)).context("cannot write faults.log")?;
    report.problems = [verdict.problems(), footprint.problems()].concat();
    let tables = [
        verdict.damage(),
        verdict.waits(),
        verdict.faults(),
        footprint.readings(),
    ];
    report.tables = tables.map(|readings| readings.table()).into();
    report.cases.push(Case {
        id: CASE_ID.to_owned(),
        title: "Chaos".to_owned(),
        description: "Rails answers 500 while its Redis is away, and a kill or a crash cuts off \
            what that pod or Puma holds. The run passes if nothing else fails, and no job is late."
            .to_owned(),
        rollout: None,
        replacements,
        observed,
        marks: Vec::new(),
        searches: None,
    });
    report.publish(&args.out, &[CASE_ID])
}

/// The pods and the backend each follow a schedule of their own, side by side.
async fn wreak(
    args: &Args,
    rig: &mut Rig,
    elder: &Pod,
    proxies: &[Proxy],
    journal: &Journal<'_>,
) -> Result<Vec<Replacement>> {
    let Rig { pods, backend, .. } = rig;
    let is_done = Cell::new(false);
    let mut churn = Churn {
        pods,
        elder,
        proxies,
        draining: Default::default(),
        replacements: Vec::new(),
    };
    let of_pods = async {
        for step in schedule(&Fault::OF_PODS, &args.skip, args.seed) {
            let now = journal.elapsed();
            if churn.is_done(args, now) {
                break;
            }
            journal.record(step.fault, churn.inflict(step, now)).await?;
        }
        is_done.set(true);
        churn.await_drains(0).await?;
        anyhow::Ok(churn.replacements)
    };
    let of_backend = async {
        let steps = schedule(&Fault::OF_BACKEND, &args.skip, !args.seed);
        for step in steps.take_while(|_| !is_done.get()) {
            journal
                .record(step.fault, inflict::on_backend(backend, step))
                .await?;
            // So that the backend is whole for most of the time.
            sleep(step.lasts * 3).await;
        }
        Ok(())
    };
    Ok(tokio::try_join!(of_pods, of_backend)?.0)
}

fn proxies(args: &Args, paddock: &Path) -> Vec<Proxy> {
    let health = format!(
        "upstream.health_path = '{}'\nupstream.health_interval = '{}ms'\n",
        Endpoint::READINESS,
        SPEED.seconds(2).as_millis()
    );
    let launch = Pod::launch(paddock)
        .config(SPEED.paddock_config() + &health)
        .args([
            "--access-log=off".to_owned(),
            format!("--drain-delay={}", format_duration(args.drain_delay)),
            format!("--drain-timeout={}", format_duration(GRACE * 5 / 6)),
        ]);
    let modes = args.mode.iter();
    modes
        .map(|mode| Proxy::Paddock(launch.clone().args(mode.flag(SPEED))))
        .collect()
}

fn managers(args: &Args) -> Managers {
    Managers {
        per_token: args.managers,
        habits: Habits {
            hang_up_within: (!args.skip.contains(&Fault::HangUp)).then_some(SEARCH_TIME * 2),
            hang_up_share: 0.1,
            seed: args.seed,
            ..Default::default()
        },
    }
}

fn describe(args: &Args, shape: Shape, paddock: &Path) -> Result<Report> {
    let mut report = Report::new(format!("Chaos with seed {}", args.seed));
    let modes: Vec<_> = args.mode.iter().map(ToString::to_string).collect();
    report.settings = shape.facts();
    report.settings.extend([
        ("managers of a token".to_owned(), args.managers.to_string()),
        ("modes".to_owned(), modes.join(", ")),
        (
            "drain delay".to_owned(),
            format_duration(args.drain_delay).to_string(),
        ),
    ]);
    for program in [Program::REDIS, Program::HAPROXY] {
        report
            .environment
            .insert(program.name.to_owned(), program.version()?);
    }
    let version = version_of(paddock).context("--paddock-bin")?;
    report.environment.insert("paddock".to_owned(), version);
    Ok(report)
}
