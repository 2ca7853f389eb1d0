//! Ticks the runners that could take a new job, as GitLab's background workers do.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::{Demand, GitLab, Shared};
use crate::Token;

/// Sidekiq's default concurrency. Each worker ticks for one job at a time.
pub(super) const WORKERS: usize = 20;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

impl GitLab {
    /// With no `tick_time`, returns after the ticks. Otherwise it leaves them to a worker.
    pub(super) async fn announce(&self, job: &Demand) {
        let mut tokens = self.0.database.lock().runners.that_take(job);
        let (gitlab, tick_time) = (Arc::downgrade(&self.0), self.0.tick_time);
        if tick_time.is_zero() {
            if self.tick(&tokens).await.is_err() {
                tokio::spawn(async move { tick_at_last(&gitlab, &tokens).await });
            }
            return;
        }

        fastrand::shuffle(&mut tokens);
        let workers = self.0.sidekiq.clone();
        tokio::spawn(async move {
            let _worker = workers.acquire().await;
            let (mut left, mut due) = (tokens.as_slice(), Instant::now());
            while !left.is_empty() {
                sleep_until(due).await;
                // A worker that woke late catches up, so a busy harness does not lighten the load.
                let overdue = due.elapsed().div_duration_f64(tick_time) as usize;
                let (now, later) = left.split_at(left.len().min(1 + overdue));
                tick_at_last(&gitlab, now).await;
                (left, due) = (later, due + tick_time * now.len() as u32);
            }
        });
    }
}

/// Tries until Redis is back, or GitLab is gone.
async fn tick_at_last(gitlab: &Weak<Shared>, tokens: &[Token]) {
    while let Some(gitlab) = gitlab.upgrade().map(GitLab)
        && gitlab.tick(tokens).await.is_err()
    {
        sleep(RETRY_PAUSE).await;
    }
}
