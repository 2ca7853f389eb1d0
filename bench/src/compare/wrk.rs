//! Runs wrk, so that throughput is not measured by a client of our own making.

use std::fs;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::process::{Process, Program};

const WRK: Program = Program {
    name: "wrk",
    debian_package: "wrk",
};

/// wrk's own summary is rounded, and meant for people.
const REPORT_AS_JSON: &str = r#"
function done(run)
  local e = run.errors
  print(string.format('{"requests":%d,"bytes_read":%d,"errors":%d}',
    run.requests, run.bytes, e.connect + e.read + e.write + e.status + e.timeout))
end
"#;

pub struct Load {
    pub path: String,
    pub connections: usize,
    /// Makes each request a POST with a body of this many bytes.
    pub upload: Option<u64>,
}

#[derive(Deserialize)]
pub struct Summary {
    pub requests: u64,
    pub bytes_read: u64,
    errors: u64,
}

impl Load {
    /// Fails if any request does, since errors are cheaper to serve than answers.
    pub async fn run(&self, addr: SocketAddr, seconds: u64) -> Result<Summary> {
        let upload = self.upload.map_or(String::new(), |bytes| {
            format!("wrk.method = 'POST'\nwrk.body = string.rep('x', {bytes})\n")
        });
        let dir = Process::scratch_dir()?;
        fs::write(dir.path().join("load.lua"), upload + REPORT_AS_JSON)?;
        let mut command = WRK.command()?;
        command
            .current_dir(&dir)
            .args(["--script", "load.lua", "--threads", "1", "--timeout", "30s"])
            .args(["--connections", &self.connections.to_string()])
            .args(["--duration", &seconds.to_string()])
            .arg(format!("http://{addr}{}", self.path));
        let wrk = Process::spawn_in(dir, command)?;
        wrk.exited().await?;

        let output = wrk.log();
        let summary: Summary = (output.lines().last())
            .and_then(|line| serde_json::from_str(line).ok())
            .with_context(|| format!("wrk gave no summary:\n{output}"))?;
        ensure!(
            summary.errors == 0,
            "some of wrk's requests failed:\n{output}"
        );
        Ok(summary)
    }
}
