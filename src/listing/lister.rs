//! Lists the runners again and again, and tells the scheduler what came of it.

use std::{future::pending, path::PathBuf, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use tokio::{
    select,
    sync::watch,
    time::{Instant, sleep},
};
use tracing::{info, warn};

use super::{
    error::Error,
    fetch::{in_time, list},
    sets::Listing,
};
use crate::{
    config::{Config, UrlRoot},
    memory::Charge,
    poll::Driver,
    process::Process,
    telemetry::{Metrics, runners::Profiles},
    upstream::Pools,
};

const USUAL_PAUSE: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_secs(5);
/// A runner that may be held by its tag waits for a listing, unless those take longer than this.
const SLOW: Duration = Duration::from_secs(10);
/// The least pause before a listing for such a runner.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5 * 60);

pub struct Lister {
    token_file: watch::Receiver<Option<PathBuf>>,
    root: UrlRoot,
    pools: Arc<ArcSwap<Pools>>,
    driver: Arc<Driver>,
    metrics: Arc<Metrics>,
    last: Listing,
    /// Those of the last listing that worked.
    pub profiles: Arc<ArcSwap<Profiles>>,
    memory: Charge,
    /// How many listings in a row have failed. `None` before the first has ended.
    failures: Option<u32>,
}

impl Lister {
    /// Whenever `token_file` is sent, the runners are listed at once, or forgotten if it is `None`.
    pub fn new(
        config: &Config,
        token_file: watch::Receiver<Option<PathBuf>>,
        pools: Arc<ArcSwap<Pools>>,
        driver: Arc<Driver>,
        process: &Process,
    ) -> Self {
        let last = Listing::default();
        let is_on = token_file.borrow().is_some();
        driver.on_roster(last.roster(is_on.then(Instant::now)));
        Self {
            token_file,
            root: config.relative_url_root.clone(),
            pools,
            driver,
            metrics: process.metrics.clone(),
            last,
            profiles: Arc::default(),
            memory: process.budget.nothing(),
            failures: None,
        }
    }

    /// Runs until dropped. Sets cannot grow old, since each pause and each listing has a limit.
    pub async fn run(mut self) {
        loop {
            let began = Instant::now();
            let driver = self.driver.clone();
            let end_waiting = async {
                sleep(SLOW).await;
                driver.on_slow_listing();
                pending().await
            };
            let listed = select! {
                listed = in_time(self.list()) => listed,
                never = end_waiting => never,
            };
            let took = began.elapsed();
            match listed {
                Ok(Some(listing)) => self.on_listing(listing, (took < SLOW).then_some(began)),
                Err(error) => self.on_failure(&error),
                Ok(None) => {
                    self.forget();
                    self.reloaded().await;
                    continue;
                }
            }
            // Pods that started together drift apart.
            let pause = pause(self.failures.unwrap_or(0), took);
            let is_prompt = self.failures == Some(0) && took < SLOW;
            let stranger = async {
                sleep(took.max(SHORTEST_PAUSE)).await;
                driver.stranger().await;
            };
            select! {
                () = stranger, if is_prompt => {}
                () = sleep(pause.mul_f64(1.0 - fastrand::f64() / 10.0)) => {}
                () = self.reloaded() => {}
            }
        }
    }

    /// Starts over at a reload, which may have changed the pool. `None` without a token file.
    async fn list(&mut self) -> Result<Option<Listing>, Error> {
        loop {
            let Some(file) = self.token_file.borrow_and_update().clone() else {
                return Ok(None);
            };
            let (pool, root) = (self.pools.load().jobs.clone(), self.root.clone());
            select! {
                listing = list(&pool, &root, &file) => return listing.map(Some),
                () = self.reloaded() => {}
            }
        }
    }

    async fn reloaded(&mut self) {
        if self.token_file.changed().await.is_err() {
            pending().await
        }
    }

    fn on_listing(&mut self, listing: Listing, complete_at: Option<Instant>) {
        self.last = listing;
        let (sets, in_sets) = self.publish(complete_at);
        self.metrics.listing.set_up(Some(true));
        if self.failures.replace(0) != Some(0) {
            info!(
                runners = self.last.total,
                sets,
                in_sets,
                ambiguous = self.last.ambiguous,
                of_hidden_groups = self.last.of_hidden_groups,
                "listed GitLab's runners",
            );
        }
    }

    fn on_failure(&mut self, error: &Error) {
        self.last.dissolve_sets();
        self.publish(None);
        self.metrics.listing.set_up(Some(false));
        self.failures = Some(self.failures.unwrap_or(0).saturating_add(1));
        warn!(%error, "cannot list GitLab's runners, so each token searches alone");
    }

    fn forget(&mut self) {
        (self.failures, self.last) = (None, Listing::default());
        self.publish(None);
        self.metrics.listing.set_up(None);
    }

    /// Returns the number of sets, and of the runners in them.
    fn publish(&mut self, complete_at: Option<Instant>) -> (usize, usize) {
        self.driver.on_roster(self.last.roster(complete_at));
        self.profiles.store(self.last.profiles.clone());
        // The next listing is made while this one is in use.
        self.memory.resize(2 * self.last.bytes());
        let (sets, metrics) = (self.last.sets(), &self.metrics.listing);
        let in_sets = sets.values().sum::<usize>();
        metrics.sets.set(sets.len() as i64);
        metrics.in_sets.set(in_sets as i64);
        metrics.alone.set((self.last.total - in_sets) as i64);
        (sets.len(), in_sets)
    }
}

/// A listing that `took` long is followed by a long pause, to leave that Puma thread to others.
fn pause(failures: u32, took: Duration) -> Duration {
    let least = match failures.checked_sub(1) {
        None => USUAL_PAUSE,
        Some(earlier) => USUAL_PAUSE.min(FIRST_RETRY * 2_u32.saturating_pow(earlier)),
    };
    (took * 4).clamp(least, LONGEST_PAUSE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_retried_soon_and_a_slow_listing_repeated_seldom() {
        let seconds = |failures, took| pause(failures, Duration::from_secs(took)).as_secs();
        let after_failures = [0, 1, 2, 3, 4, 5, u32::MAX].map(|failures| seconds(failures, 1));
        assert_eq!(after_failures, [60, 5, 10, 20, 40, 60, 60]);
        assert_eq!([15, 30, 200].map(|took| seconds(0, took)), [60, 120, 300]);
        assert_eq!(seconds(1, 30), 120);
    }
}
