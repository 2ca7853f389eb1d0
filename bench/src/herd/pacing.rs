//! Keeps a load on its schedule while others run beside it.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::time::{Instant, Interval, interval, sleep_until};

/// Late jobs come in a bunch, which costs one search where each would have cost its own.
const LATEST: Duration = Duration::from_secs(5);

/// Runs all at once, in turns. Under `try_join_all`, an early one that is always ready would use up
/// the task's budget and starve the rest.
pub async fn side_by_side<T>(
    runs: impl IntoIterator<Item = impl Future<Output = Result<T>>>,
) -> Result<Vec<T>> {
    FuturesOrdered::from_iter(runs).try_collect().await
}

/// Waits for the moment of a job.
pub async fn on_schedule(moment: Instant) -> Result<()> {
    sleep_until(moment).await;
    let late = moment.elapsed();
    ensure!(
        late <= LATEST,
        "the load fell {late:.1?} behind, so its searches cannot be compared. \
         Use a release build on an idle machine, or a smaller load"
    );
    Ok(())
}

/// How long this program's threads have together waited for a CPU. Zero if Linux does not say.
pub fn time_without_a_cpu() -> Duration {
    let threads = fs::read_dir("/proc/self/task").into_iter().flatten();
    let nanos = threads
        .filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("schedstat")).ok())
        .filter_map(|stat| stat.split(' ').nth(1)?.parse().ok());
    nanos.map(Duration::from_nanos).sum()
}

/// The moments at which jobs are queued, evenly.
pub struct Arrivals(Interval);

impl Arrivals {
    pub fn every(period: Duration) -> Self {
        Self(interval(period))
    }

    pub async fn next(&mut self) -> Result<()> {
        on_schedule(self.0.tick().await).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_load_that_falls_behind_is_an_error() {
        let mut arrivals = Arrivals::every(Duration::from_secs(1));
        assert!(arrivals.next().await.is_ok());
        arrivals.0.reset_at(Instant::now() - LATEST * 2);
        assert!(arrivals.next().await.is_err());
    }
}
