//! `paddock-bench chaos`, briefly.

mod support;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use paddock_bench::process::{Process, paddock_binary};
use paddock_bench::report::Report;
use support::{bench, expect_exit, start, text_after};

const SHORT: &str = "chaos --runners=20 --managers=3 --jobs-per-second=20";

/// Runs `chaos` on a shell script, in which `$REAL` is Paddock. Expects the run to fail.
async fn failed_run(script: &str, args: &[&str]) -> Result<Process> {
    let dir = Process::scratch_dir()?;
    let wrapper = dir.path().join("paddock");
    fs::write(&wrapper, format!("#!/bin/sh\n{script}\n"))?;
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755))?;
    let mut chaos = bench(SHORT.split(' '));
    chaos.args(args).arg("--paddock-bin").arg(wrapper);
    chaos.env("REAL", paddock_binary()?);
    let chaos = start(chaos)?;
    expect_exit(&chaos, 1).await?;
    Ok(chaos)
}

#[tokio::test]
async fn every_fault_strikes_and_paddock_adds_no_damage() -> Result<()> {
    let chaos = start(bench(SHORT.split(' ').chain(["--duration=25s"])))?;
    expect_exit(&chaos, 0).await?;
    let out = chaos.dir().join("chaos-report");
    let jobs = Report::open(&out.join("results.json"))?.cases[0]
        .observed
        .jobs;
    assert!(jobs.received > 0 && jobs.duplicated == 0, "{jobs:?}");
    let faults = fs::read_to_string(out.join("faults.log"))?;
    for fault in ["replace", "kill", " pause", "redis-", "puma-"] {
        assert!(faults.contains(fault), "{fault}: {faults}");
    }
    Ok(())
}

#[tokio::test]
async fn a_proxy_that_hands_no_job_back_fails_the_run() -> Result<()> {
    // The config file is the last argument.
    let script = r#"for config; do :; done
        [ "$1" = serve ] && echo 'poll.hand_back = false' >>"$config"
        exec "$REAL" "$@""#;
    let chaos = failed_run(script, &["--duration=25s"]).await?;
    text_after(&chaos, "FAILED: lost jobs that no fault explains")
        .await
        .map(drop)
}

#[tokio::test]
async fn a_proxy_that_does_not_drain_fails_the_run() -> Result<()> {
    // The shell takes the signal in Paddock's place, and kills it.
    let script = "\"$REAL\" \"$@\" &\ntrap 'kill -KILL $!' TERM\nwait $!";
    let skip = "--skip=kill,pause,redis-restart,redis-pause,redis-failover,puma-errors,puma-crash";
    let chaos = failed_run(script, &[skip, "--replacements=6"]).await?;
    text_after(&chaos, "FAILED: failed requests that no fault explains").await?;
    text_after(&chaos, "FAILED: drains that did not end cleanly")
        .await
        .map(drop)
}
