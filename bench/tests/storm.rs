//! `paddock-bench storm`, with real pods, Redis and balancers.

mod support;

use std::fs;
use std::path::Path;

use anyhow::Result;
use paddock_bench::process::Signal;
use paddock_bench::report::{Case, Ending, Report};
use paddock_bench::wait::until;
use support::{bench, expect_exit, start, text_after};

async fn quick_storm(args: &[&str]) -> Result<Vec<Case>> {
    let storm = start(bench([&["storm", "--quick"], args].concat()))?;
    expect_exit(&storm, 0).await?;
    let out = storm.dir().join("storm-report");
    assert_eq!(
        fs::read_to_string(out.join("timeline.svg"))?
            .matches("requests failed")
            .count(),
        2
    );
    Ok(Report::open(&out.join("results.json"))?.cases)
}

fn assert_unharmed(case: &Case) {
    let observed = &case.observed;
    assert_eq!(observed.faults(), [""; 0], "{}", case.id);
    assert!(
        observed.polls.status(204) > 0 && observed.other_requests.status(201) > 0,
        "{}",
        case.id
    );
    assert!(
        observed.jobs.queued > 0 && observed.jobs.received == observed.jobs.queued,
        "{}",
        case.id
    );
}

fn all_ended(case: &Case, ending: Ending) -> bool {
    case.replacements.len() == 2 && case.replacements.iter().all(|pod| pod.ending == ending)
}

#[tokio::test]
async fn the_storm_appears_under_haproxy_and_paddock_ends_it() -> Result<()> {
    let cases = quick_storm(&[]).await?;
    let [incident, workaround, no_delay, paddock, upstream] = cases.as_slice() else {
        panic!("{} cases", cases.len());
    };
    assert!(incident.observed.polls.status(502) > 0 && all_ended(incident, Ending::Killed));
    assert!(all_ended(workaround, Ending::Killed) && workaround.rollout > incident.rollout);
    assert!(no_delay.observed.requests().failed() > 0);
    assert!(all_ended(paddock, Ending::Clean) && paddock.replacements[0].parked > Some(0));
    assert_unharmed(paddock);
    assert_unharmed(upstream);
    Ok(())
}

#[tokio::test]
async fn release_loses_no_job_under_nginx() -> Result<()> {
    let cases = quick_storm(&[
        "--balancer=nginx",
        "--on-wake=release",
        "--skip=workaround,no-delay",
    ])
    .await?;
    let [incident, paddock, upstream] = cases.as_slice() else {
        panic!("{} cases", cases.len());
    };
    assert!(incident.observed.polls.status(502) > 0);
    assert_unharmed(paddock);
    assert_unharmed(upstream);
    Ok(())
}

#[tokio::test]
async fn managers_that_share_their_searches_lose_no_job() -> Result<()> {
    let args = "--managers=3 --skip=workaround,no-delay";
    let cases = quick_storm(&args.split(' ').collect::<Vec<_>>()).await?;
    let [_incident, paddock, upstream] = cases.as_slice() else {
        panic!("{} cases", cases.len());
    };
    assert!(paddock.observed.polls.status(307) > 0);
    assert_unharmed(paddock);
    assert_unharmed(upstream);
    Ok(())
}

#[tokio::test]
async fn a_drain_delay_shorter_than_the_lag_fails_the_run() -> Result<()> {
    let args =
        "storm --quick --drain-delay=0s --grace=1s --lag=1s --skip=workaround,no-delay,upstream";
    let storm = start(bench(args.split(' ')))?;
    expect_exit(&storm, 1).await?;
    assert!(
        text_after(&storm, "FAILED: the paddock case had")
            .await?
            .contains("failed request")
    );
    Ok(())
}

/// The names of the living processes that work in or under `dir`, as every child of a storm does.
fn descendants(dir: &Path) -> Vec<String> {
    let processes = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .map(|entry| entry.path());
    processes
        .filter(|process| fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd.starts_with(dir)))
        .filter_map(|process| {
            Some(
                fs::read_to_string(process.join("comm"))
                    .ok()?
                    .trim()
                    .to_owned(),
            )
        })
        .collect()
}

#[tokio::test]
async fn no_child_survives_ctrl_c_or_sigkill() -> Result<()> {
    for signal in [Signal::INT, Signal::KILL] {
        let storm = start(bench(["storm", "--quick"]))?;
        let running = |name: &str| descendants(storm.dir()).iter().any(|found| found == name);
        until("the cluster", async || {
            ["redis-server", "haproxy", "paddock"]
                .into_iter()
                .all(running)
        })
        .await?;

        storm.signal(signal);
        until("every child to end", async || {
            descendants(storm.dir()).is_empty()
        })
        .await?;
        if signal == Signal::INT {
            expect_exit(&storm, 2).await?;
            let mut left = fs::read_dir(storm.dir())?
                .flatten()
                .map(|entry| entry.file_name());
            assert_eq!(
                left.find(|name| name.as_encoded_bytes().starts_with(b"paddock-bench")),
                None
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn what_cannot_run_is_refused_with_the_remedy() -> Result<()> {
    let mut no_redis = bench(["storm", "--quick"]);
    no_redis.env("PATH", "");
    for (command, remedy) in [
        (bench(["storm", "--runners=4000000000"]), "run at most"),
        (
            bench(["storm", "--grace=1m"]),
            "--grace must be shorter than --poll-duration",
        ),
        (
            bench(["storm", "--workhorse-bin=absent"]),
            "--workhorse-bin: cannot run",
        ),
        (
            bench(["storm", "--paddock-bin=/bin/false"]),
            "--paddock-bin: /bin/false --version failed",
        ),
        (bench(["storm", "--lag=1h"]), "--lag must be at most 5m"),
        (no_redis, "in the package redis-server"),
    ] {
        let storm = start(command)?;
        expect_exit(&storm, 2).await?;
        assert!(storm.log().contains(remedy), "{}", storm.log());
    }
    Ok(())
}
