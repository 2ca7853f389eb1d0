//! `paddock-bench demo`: the real proxy, GitLab and a small fleet in one process, with no Redis.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};
use indicatif::ProgressBar;
use paddock::{Config, Exit, MemoryStore, Server, Stop};
use tokio::sync::oneshot;
use tokio::time::interval;

use crate::Token;
use crate::fleet::{Counts, POLL_PATH};
use crate::gitlab::{self, ApiTokenFile, GitLab, Store, Tag};
use crate::interrupt::interrupted;
use crate::metrics::Metrics;
use crate::net::Address;
use crate::process::require_descriptors;
use crate::report::{Observed, Seconds};
use crate::wait;
use crate::workload::{Shape, Workload, register_like_runners};

const SHAPE: Shape = Shape {
    runners: RUNNERS,
    jobs_per_second: 2,
    check_interval: Duration::from_secs(1),
    upload_duration: Duration::from_secs(1),
    api_clients: 5,
};
/// They have a token each and the same tags, so every job ticks every one of them.
const RUNNERS: usize = 200;
const TICK_TIME: Duration = Duration::from_millis(1);
const SECONDS: u64 = 8;
/// Both ends of a runner's connection are in this process.
const DESCRIPTORS_PER_RUNNER: u64 = 2;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Stay up until Ctrl-C
    #[arg(long)]
    keep: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    require_descriptors(RUNNERS, DESCRIPTORS_PER_RUNNER)?;
    let store = MemoryStore::new();
    let options = gitlab::Options {
        tick_time: TICK_TIME,
        ..Default::default()
    };
    let gitlab = GitLab::new(Store::memory(store.clone()), options);
    register_like_runners(&gitlab, SHAPE.runners);
    let puma = gitlab.listen(&Address::ANY_PORT)?;

    let api_token = ApiTokenFile::new()?;
    let config = Config::from_toml(&format!(
        r#"
        listeners = [{{ addr = "127.0.0.1:0" }}]
        admin_listeners = [{{ addr = "127.0.0.1:0" }}]
        upstream.urls = ["{}"]
        drain.delay = "2s"
        log.access = false
        {}
        "#,
        puma.url(),
        api_token.setting()
    ))?;
    let server = Server::bind(config).await?.with_store(store);
    let addr = server.addrs().pop().context("Paddock has no listener")?;
    let admin = server
        .admin_addr()
        .context("Paddock has no admin listener")?;
    let (sigterm, signal) = oneshot::channel();
    let stops = stream::once(signal)
        .map(|_| Stop::Terminate)
        .chain(stream::pending());
    let paddock = tokio::spawn(server.run(stops));

    let ctrl_c = interrupted()?;
    introduce(&gitlab, addr, admin, args.keep).await;
    let workload = Workload::start(addr.into(), puma.address().clone().into(), SHAPE);
    let seconds = if args.keep { u64::MAX } else { SECONDS };
    let show = async {
        tokio::select! {
            shown = narrate(&gitlab, &workload, admin, seconds) => shown,
            () = ctrl_c => Ok(()),
        }
    };
    let ((), observed) = workload
        .observe(&ProgressBar::hidden(), async || None, show)
        .await?;

    let (searches, signalled) = (gitlab.stats().queue_queries, Instant::now());
    let during_drain = release(&workload, admin, sigterm).await?;
    // A balancer would move the runners to another pod at this point.
    drop(workload);
    let exit = paddock.await?;
    println!(
        "Paddock exited after {}, the drain delay.",
        Seconds::from(signalled.elapsed())
    );

    summarise(&observed, &during_drain, searches);
    let clean = exit == Exit::Drained && observed.faults().is_empty() && during_drain.failed() == 0;
    Ok(if clean {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

async fn introduce(gitlab: &GitLab, addr: SocketAddr, admin: SocketAddr, keep: bool) {
    let token = Token::from("you");
    gitlab.register([token.clone()], Tag::default());
    let last_update = gitlab.last_update(&token).await;
    let ending = if keep {
        "Ctrl-C drains it."
    } else {
        "Run with --keep to have time for that."
    };
    println!(
        r#"Paddock is at http://{addr}, between {RUNNERS} simulated runners with a token each and a simulated GitLab.
Each job ticks them all. GitLab's API says that they are alike, so Paddock recalls one, and the others share its search.
Its metrics are at http://{admin}/metrics

Be a runner. This poll parks, and gets 204 when a job is queued. Repeat it to take the job:
  curl -i http://{addr}{POLL_PATH} -H 'Content-Type: application/json' -d '{{"token":"{token}","last_update":"{last_update}"}}'
Queue that job:
  curl -X POST http://{addr}/-/sim/jobs
{ending}
"#
    );
}

async fn narrate(
    gitlab: &GitLab,
    workload: &Workload,
    admin: SocketAddr,
    seconds: u64,
) -> Result<()> {
    println!("  time  polls parked  polls recalled  jobs queued  jobs picked up  searches");
    let mut clock = interval(Duration::from_secs(1));
    for second in 0..=seconds {
        clock.tick().await;
        let parked = Metrics::scrape(admin).await?.parked();
        let recalled = workload.fleet().tally().polls.status(307);
        let jobs = gitlab.jobs();
        let picked_up = jobs.iter().filter(|job| job.assigned_at.is_some()).count();
        println!(
            "{second:>4} s  {parked:>12}  {recalled:>14}  {:>11}  {picked_up:>14}  {:>8}",
            jobs.len(),
            gitlab.stats().queue_queries,
        );
    }
    Ok(())
}

/// Starts the drain, and returns how polls ended until none was parked.
async fn release(
    workload: &Workload,
    admin: SocketAddr,
    sigterm: oneshot::Sender<()>,
) -> Result<Counts> {
    let before = workload.fleet().tally();
    println!(
        "\nDraining, as on SIGTERM, with {} runners waiting.",
        before.open_polls
    );
    let signalled = Instant::now();
    drop(sigterm);
    let ended = || workload.fleet().tally().polls.since(&before.polls);
    wait::until("the parked polls to be released", async || {
        ended().total() >= before.open_polls
            && !Metrics::scrape(admin)
                .await
                .is_ok_and(|pod| pod.parked() > 0)
    })
    .await?;
    println!(
        "All had an answer within {}.",
        Seconds::from(signalled.elapsed())
    );
    Ok(ended())
}

fn summarise(observed: &Observed, during_drain: &Counts, searches: u64) {
    let jobs = observed.jobs;
    println!("\nWhat the runners saw");
    println!("  polls before the drain  {}", observed.polls);
    println!("  polls in the drain      {during_drain}");
    println!("  other requests          {}", observed.other_requests);
    println!(
        "  jobs                    {} queued, {} received, {} lost",
        jobs.queued, jobs.received, jobs.lost
    );
    if let Some(pick_up) = jobs.pick_up {
        println!("  median pick-up          {}", pick_up.p50);
    }
    let first = searches.min(RUNNERS as u64);
    println!("\nThe searches that GitLab made");
    println!("  as the runners started  {first}");
    println!("  afterwards              {}", searches - first);
    println!("Each runner that was spared still searches about once a minute.");
}
