//! Whole fleets that misbehave, through a real Paddock, and the model that it is compared with.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use paddock_bench::fleet::{Habits, HangUp, poll_request};
use paddock_bench::gitlab::{Job, JobState, Tag};
use paddock_bench::metrics::Metrics;
use paddock_bench::net::{Client, Port, full};
use paddock_bench::process::{BalancerKind, Pod, Process, paddock_binary};
use paddock_bench::report::Ledger;
use paddock_bench::rig::{Backend, Front, Layout, Plan, Proxy, Speed};
use paddock_bench::wait::{PATIENCE, until};
use paddock_bench::{Token, ledger};

const SPEED: Speed = Speed::times(15);

fn plan(config: &str) -> Result<Plan> {
    let paddock = Pod::launch(paddock_binary()?).config(config);
    Ok(Plan::of(Proxy::Paddock(paddock), SPEED))
}

#[tokio::test]
async fn a_stampede_stays_within_the_bound_and_costs_one_search_for_a_runner_or_a_job() -> Result<()>
{
    let rig = plan("gate.concurrency = 4")?.start().await?;
    let fleet = rig.parked_fleet(&rig.register(80, 2)).await?;
    let before = rig.searches_once_current(80).await?;
    let gitlab = rig.gitlab();
    gitlab.set_query_latency(Duration::from_millis(5));
    let jobs = join_all([Tag(0), Tag(1)].map(|tag| gitlab.queue_job(tag))).await;
    rig.time_in_queue(&jobs).await?;

    let searches = rig.searches_once_current(80).await? - before;
    assert_eq!(searches - gitlab.stats().conflicts, 82);
    assert!((1..=4).contains(&gitlab.stats().peak_polls_in_flight));
    assert_eq!(fleet.receipts().len(), 2);
    assert_eq!(fleet.tally().polls.failed(), 0);
    Ok(())
}

#[tokio::test]
async fn no_job_goes_to_a_runner_that_vanished_behind_a_balancer() -> Result<()> {
    for kind in BalancerKind::ALL {
        let front = Front::Balancer(kind);
        let rig = Plan { front, ..plan("")? }.start().await?;
        let fleet = rig.parked_fleet(&rig.register(5, 5)).await?;
        fleet.vanish();
        join_all((0..5).map(|tag| rig.gitlab().queue_job(Tag(tag)))).await;
        rig.wait_for_parked(0).await?;

        // Had a parked poll been forwarded, its job would not be there for the next runner.
        let successors = rig.fleet(&rig.register(5, 5), Habits::default());
        until("every job", async || successors.receipts().len() == 5).await?;
        let jobs = rig.gitlab().jobs();
        assert_eq!(Ledger::of(&jobs, &successors.receipts()).lost, 0, "{kind}");
    }
    Ok(())
}

/// Whether the runner's socket was closed before Rails had answered, so that Paddock could know.
fn had_left(job: &Job, hang_ups: &[HangUp]) -> bool {
    hang_ups.iter().any(|poll| {
        job.assigned_to.as_ref() == Some(&poll.manager)
            && Some(poll.sent_at) <= job.assigned_at
            && job.assigned_at <= Some(poll.at)
            && Some(poll.at) < job.answered_at
    })
}

#[tokio::test]
async fn the_job_of_a_runner_that_hangs_up_is_stuck_only_without_hand_back() -> Result<()> {
    for hands_back in [true, false] {
        let mut plan = plan(&format!("poll.hand_back = {hands_back}"))?;
        plan.layout.search_time = Duration::from_millis(100);
        let rig = plan.start().await?;
        let habits = Habits {
            hang_up_within: Some(Duration::from_millis(200)),
            hang_up_share: 0.5,
            ..Default::default()
        };
        let (gitlab, fleet) = (rig.gitlab(), rig.fleet(&rig.register(12, 1), habits));
        join_all((0..100).map(|_| gitlab.queue_job(Tag(0)))).await;

        let stuck = || {
            let (jobs, hang_ups) = (gitlab.jobs(), fleet.hang_ups());
            let lost = ledger::lost(&jobs, &fleet.receipts()).into_iter();
            lost.filter(|job| job.state == JobState::Running && had_left(job, &hang_ups))
                .count()
        };
        until("every job to settle", async || {
            let are_answered = gitlab.jobs().iter().all(|job| job.answered_at.is_some());
            are_answered && (stuck() == 0) == hands_back
        })
        .await
        .with_context(|| format!("hand-back is {hands_back}, and {} are stuck", stuck()))?;
        let ledger = Ledger::of(&gitlab.jobs(), &fleet.receipts());
        assert_eq!((ledger.recovered > 0, ledger.duplicated), (hands_back, 0));
    }
    Ok(())
}

#[tokio::test]
async fn the_model_of_workhorse_forwards_only_what_workhorse_does() -> Result<()> {
    let backend = Backend::start(Layout::default()).await?;
    let (gitlab, token) = (&backend.gitlab, Token::numbered(0));
    gitlab.register([token.clone()], Tag(0));
    let current = gitlab.last_update(&token).await;
    let (port, metrics) = (Port::reserve()?, Port::reserve()?);
    let (puma, redis) = (backend.wiring.pumas[0], backend.redis.addr());
    let mut command = Command::new(env!("CARGO_BIN_EXE_paddock-bench"));
    let addrs = [port.addr(), metrics.addr(), puma, redis].map(|addr| addr.to_string());
    command.arg("workhorse-model").args(addrs).arg("10m");
    let _model = Process::spawn(command)?;

    // Its status, and how many polls reached GitLab meanwhile.
    let poll = async |last_update: Option<&str>| {
        let (mut client, before) = (Client::new(port.addr().into(), PATIENCE), gitlab.stats());
        let request = poll_request(&client, &token.clone().into(), last_update)?;
        let status = client.send(request.map(full)).await?.status().as_u16();
        anyhow::Ok((status, gitlab.stats().polls - before.polls))
    };
    let parked = async || {
        let scrape = async || Metrics::scrape(metrics.addr()).await;
        until("a parked poll", async || {
            scrape().await.is_ok_and(|it| it.parked() == 1)
        })
        .await
    };
    until("the model", async || poll(None).await.is_ok()).await?;

    let tick = async {
        parked().await?;
        anyhow::Ok(gitlab.queue_job(Tag(0)).await)
    };
    assert_eq!(tokio::try_join!(poll(Some(&current)), tick)?.0, (204, 0));
    assert_eq!(poll(Some(&current)).await?, (201, 1));
    assert_eq!(poll(None).await?, (204, 1));

    let current = gitlab.last_update(&token).await;
    let outage = async {
        parked().await?;
        backend.redis.stop().await
    };
    assert_eq!(tokio::try_join!(poll(Some(&current)), outage)?.0, (500, 1));
    Ok(())
}
