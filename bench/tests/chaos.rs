//! `paddock-bench chaos`, briefly.

mod support;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use paddock_bench::process::{Process, paddock_binary};
use paddock_bench::report::Report;
use support::{bench, expect_exit, start, text_after};

/// With the allowances that a busy machine needs.
const SHORT: &str = "chaos --runners=20 --managers=3 --jobs-per-second=5 --hang-up-lag=2s";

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
async fn a_proxy_that_does_not_drain_fails_the_run() -> Result<()> {
    let dir = Process::scratch_dir()?;
    let wrapper = dir.path().join("paddock");
    // The shell takes the signal in Paddock's place, and kills it.
    let script = "#!/bin/sh\n\"$REAL\" \"$@\" &\ntrap 'kill -KILL $!' TERM\nwait $!\n";
    fs::write(&wrapper, script)?;
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755))?;

    let skip = "--skip=kill,pause,redis-restart,redis-pause,redis-failover,puma-errors,puma-crash";
    let mut chaos = bench(
        SHORT
            .split(' ')
            .chain([skip, "--replacements=6", "--paddock-bin"]),
    );
    chaos.arg(wrapper).env("REAL", paddock_binary()?);
    let chaos = start(chaos)?;
    expect_exit(&chaos, 1).await?;
    text_after(&chaos, "FAILED: failed requests that no fault explains").await?;
    text_after(&chaos, "FAILED: drains that did not end cleanly")
        .await
        .map(drop)
}
