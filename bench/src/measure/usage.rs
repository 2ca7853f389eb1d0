//! What a process costs, as Linux accounts for it.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::sleep;

use crate::process::Process;
use crate::wait;

const IDLE_WINDOW: Duration = Duration::from_millis(50);
/// Timers and pings keep an idle proxy slightly busy.
const IDLE_CPU: Duration = Duration::from_millis(1);

pub struct Usage(PathBuf);

impl Usage {
    pub fn of(process: &Process) -> Self {
        Self(format!("/proc/{}", process.pid()).into())
    }

    /// User and kernel time of the live threads. `/proc/PID/stat` would round it to 10 ms.
    pub fn cpu(&self) -> Result<Duration> {
        let threads = fs::read_dir(self.0.join("task")).context("the process has ended")?;
        let nanos = threads
            .filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("schedstat")).ok())
            .filter_map(|stat| stat.split(' ').next()?.parse::<u64>().ok())
            .reduce(|sum, nanos| sum + nanos);
        nanos
            .map(Duration::from_nanos)
            .context("this kernel has no /proc/PID/schedstat")
    }

    pub fn cpu_since(&self, earlier: Duration) -> Result<Duration> {
        Ok(self.cpu()?.saturating_sub(earlier))
    }

    pub fn resident_kib(&self) -> Result<f64> {
        self.kib("smaps_rollup", "Rss:")
    }

    pub fn resident_mib(&self) -> Result<f64> {
        Ok(self.resident_kib()? / 1024.0)
    }

    pub fn peak_resident_mib(&self) -> Result<f64> {
        Ok(self.kib("status", "VmHWM:")? / 1024.0)
    }

    pub fn descriptors(&self) -> Result<usize> {
        let open = fs::read_dir(self.0.join("fd")).context("the process has ended")?;
        Ok(open.count())
    }

    /// Waits until the process has nothing left to do. Asking it would add to its CPU time.
    pub async fn settle(&self) -> Result<()> {
        wait::until("the process to fall idle", async || {
            let before = self.cpu().unwrap_or_default();
            sleep(IDLE_WINDOW).await;
            self.cpu_since(before).unwrap_or_default() < IDLE_CPU
        })
        .await
    }

    fn kib(&self, file: &str, field: &str) -> Result<f64> {
        let text = fs::read_to_string(self.0.join(file)).context("the process has ended")?;
        text.lines()
            .find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"))
            .and_then(|kib| kib.trim().parse().ok())
            .with_context(|| format!("/proc/PID/{file} has no {field}"))
    }
}
