//! Waiting for a condition rather than for a fixed time.

use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep};

/// Long enough for a debug build on a busy machine. Only a failure ever waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

const RETRY: Duration = Duration::from_millis(10);

/// Waits up to [`PATIENCE`] for `holds` to return true. `what` completes "waiting for ...".
pub async fn until(what: &str, holds: impl AsyncFnMut() -> bool) -> Result<()> {
    within(PATIENCE, what, holds).await
}

/// Like [`until`], with a limit of the caller's choice.
pub async fn within(
    limit: Duration,
    what: &str,
    mut holds: impl AsyncFnMut() -> bool,
) -> Result<()> {
    let deadline = Instant::now() + limit;
    while !holds().await {
        if Instant::now() >= deadline {
            bail!("gave up waiting for {what} after {limit:?}");
        }
        sleep(RETRY).await;
    }
    Ok(())
}
