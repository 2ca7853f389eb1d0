//! Keeps a load on its schedule while others run beside it.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::time::{Interval, interval};

/// Runs all at once, in turns. Under `try_join_all`, an early one that is always ready would use up
/// the task's budget and starve the rest.
pub async fn side_by_side<T>(
    runs: impl IntoIterator<Item = impl Future<Output = Result<T>>>,
) -> Result<Vec<T>> {
    FuturesOrdered::from_iter(runs).try_collect().await
}

/// The moments at which jobs are queued.
pub struct Arrivals(Interval);

impl Arrivals {
    /// Late jobs come in a bunch, which costs one search where each would have cost its own.
    const LATEST: Duration = Duration::from_secs(5);

    pub fn every(period: Duration) -> Self {
        Self(interval(period))
    }

    pub async fn next(&mut self) -> Result<()> {
        let late = self.0.tick().await.elapsed();
        ensure!(
            late <= Self::LATEST,
            "the load fell {late:.1?} behind, so its searches cannot be compared. \
             Use a release build on an idle machine, or choose less with --only or --runners"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test]
    async fn a_load_that_falls_behind_is_an_error() {
        let mut arrivals = Arrivals::every(Duration::from_secs(1));
        assert!(arrivals.next().await.is_ok());
        arrivals.0.reset_at(Instant::now() - Arrivals::LATEST * 2);
        assert!(arrivals.next().await.is_err());
    }
}
