//! A child process with a scratch directory and a captured log.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::TempDir;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::wait::PATIENCE;

const LOG_FILE: &str = "log";
const LOG_LINES_IN_ERRORS: usize = 20;

/// Dropping a process kills it and all that it started. So does any death of the harness.
pub struct Process {
    name: String,
    pid: Pid,
    exit: watch::Receiver<Option<ExitStatus>>,
    // Dropped in this order, so that nothing writes to the directory while it is removed.
    _group: Group,
    dir: TempDir,
}

impl Process {
    pub fn spawn(command: Command) -> Result<Self> {
        Self::spawn_in(Self::scratch_dir()?, command)
    }

    /// A directory to prepare a program's files in, for [`Self::spawn_in`].
    pub fn scratch_dir() -> Result<TempDir> {
        TempDir::with_prefix("paddock-bench-").context("cannot create a temporary directory")
    }

    /// The process takes over `dir`, and keeps its log there.
    pub fn spawn_in(dir: TempDir, mut command: Command) -> Result<Self> {
        let name = Path::new(command.get_program()).display().to_string();
        let group = Group::new().context("cannot start sh")?;
        // A file rather than a pipe, so that a slow harness never stalls what it measures.
        let log = File::create(dir.path().join(LOG_FILE))?;
        command
            .process_group(group.id().as_raw_pid())
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        let mut child = tokio::process::Command::from(command)
            .spawn()
            .with_context(|| format!("cannot start {name}"))?;
        let pid = child
            .id()
            .and_then(|id| Pid::from_raw(id as i32))
            .context("a new child has no pid")?;
        let (exited, exit) = watch::channel(None);
        tokio::spawn(async move { exited.send_replace(child.wait().await.ok()) });
        Ok(Self {
            name,
            pid,
            exit,
            _group: group,
            dir,
        })
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid().unsigned_abs()
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Does nothing once the process has exited, since its pid may then be another's.
    pub fn signal(&self, signal: Signal) {
        if self.exit_status().is_none() {
            // The only possible error is that it has exited just now.
            let _ = kill_process(self.pid, signal);
        }
    }

    pub fn exit_status(&self) -> Option<ExitStatus> {
        *self.exit.borrow()
    }

    /// Waits for the exit, however long it takes.
    pub async fn exited(&self) -> Result<ExitStatus> {
        let mut exit = self.exit.clone();
        let status = exit
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|status| *status);
        status.with_context(|| format!("cannot wait for {}", self.name))
    }

    pub async fn kill(&self) -> Result<ExitStatus> {
        self.signal(Signal::KILL);
        self.exited().await
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        let log = fs::read(self.dir().join(LOG_FILE)).unwrap_or_default();
        String::from_utf8_lossy(&log).into_owned()
    }

    /// Repeats `probe` until it yields. Fails, quoting the log, if the process exits or is too slow.
    pub async fn wait_for<T, F>(&self, what: &str, mut probe: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Option<T>>,
    {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(found) = probe().await {
                return Ok(found);
            }
            let problem = match self.exit_status() {
                Some(status) => format!("ended ({status})"),
                None if Instant::now() >= deadline => format!("took over {PATIENCE:?}"),
                None => {
                    sleep(Duration::from_millis(10)).await;
                    continue;
                }
            };
            bail!(
                "{} {problem} while waiting for {what}. Its log ends:\n{}",
                self.name,
                self.log_tail()
            );
        }
    }

    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_LINES_IN_ERRORS)..].join("\n")
    }
}

/// A process group whose leader is a shell that waits on a pipe from the harness.
///
/// However the harness ends, even by SIGKILL, the kernel closes the pipe and the shell kills the
/// group. Unlike a parent-death signal, this needs no unsafe code and reaches grandchildren.
struct Group(process::Child);

impl Group {
    fn new() -> std::io::Result<Self> {
        // The kernel sends SIGHUP to an orphaned group that has a stopped member: a frozen Redis.
        Command::new("/bin/sh")
            .args(["-c", "trap '' HUP; read _; kill -s KILL 0"])
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map(Self)
    }

    fn id(&self) -> Pid {
        Pid::from_child(&self.0)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // The id is still ours, because the leader is only reaped afterwards.
        let _ = kill_process_group(self.id(), Signal::KILL);
        let _ = self.0.wait();
    }
}
