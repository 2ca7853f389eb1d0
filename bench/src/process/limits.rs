//! The limit on open files, which bounds every fleet.

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Room for everything but the runners: listeners, logs, upstream pools and probes.
const OVERHEAD: u64 = 512;

/// Raises the soft limit to the hard one and returns it. Children inherit it.
pub fn raise_descriptor_limit() -> Result<u64> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    )
    .context("cannot raise the limit on open files")?;
    Ok(maximum.unwrap_or(u64::MAX))
}

/// Raises the limit, and refuses a fleet that would not fit in it.
///
/// `per_runner` is what one runner costs the hungriest process: 2 if there is a balancer.
pub fn require_descriptors(runners: usize, per_runner: u64) -> Result<()> {
    let limit = raise_descriptor_limit()?;
    let needed = (runners as u64)
        .saturating_mul(per_runner)
        .saturating_add(OVERHEAD);
    ensure!(
        needed <= limit,
        "{runners} runners need {needed} open files in one process, and the hard limit is {limit}; \
         run at most {} runners, or raise the limit (ulimit -Hn)",
        limit.saturating_sub(OVERHEAD) / per_runner
    );
    Ok(())
}
