//! Running the `paddock-bench` binary as a user would.

use std::ffi::OsStr;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use paddock_bench::process::Process;
use tokio::time::timeout;

/// A limit on hanging, not on speed.
const LONGEST_RUN: Duration = Duration::from_secs(240);

pub fn bench<A: AsRef<OsStr>>(args: impl IntoIterator<Item = A>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_paddock-bench"));
    command.args(args);
    command
}

/// Starts `command` in its scratch directory, so that reports land in [`Process::dir`].
pub fn start(mut command: Command) -> Result<Process> {
    let dir = Process::scratch_dir()?;
    command.current_dir(&dir).env("TMPDIR", dir.path());
    Process::spawn_in(dir, command)
}

pub async fn expect_exit(process: &Process, code: i32) -> Result<()> {
    let status = timeout(LONGEST_RUN, process.exited())
        .await
        .with_context(|| process.log())??;
    assert_eq!(status.code(), Some(code), "{}", process.log());
    Ok(())
}

/// Waits for `marker` in the output, and returns the rest of its line.
pub async fn text_after(process: &Process, marker: &str) -> Result<String> {
    let find = || async {
        Some(
            process
                .log()
                .split_once(marker)?
                .1
                .split_once('\n')?
                .0
                .to_owned(),
        )
    };
    process.wait_for(marker, find).await
}
