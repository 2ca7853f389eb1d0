//! Counts the searches of the simulated Rails from afar.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::gitlab;
use crate::net::{self, Target};
use crate::report::Searches;
use crate::workload::Workload;

const PAUSE: Duration = Duration::from_secs(1);
const LAST_ATTEMPTS: usize = 5;
const READ_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Counter {
    control: Target,
    /// GitLab's count once each manager has made the search with which it starts.
    zero: u64,
    timeline: Vec<(Duration, u64)>,
}

impl Counter {
    pub fn new(control: Target, searches_so_far: u64, managers: usize) -> Self {
        Self {
            control,
            zero: searches_so_far + managers as u64,
            timeline: Vec::new(),
        }
    }

    pub async fn run(&mut self, workload: &Workload) -> ! {
        loop {
            self.read(workload).await;
            sleep(PAUSE).await;
        }
    }

    /// Nothing if GitLab cannot be reached any more.
    pub async fn finish(mut self, workload: &Workload) -> Option<Searches> {
        for _ in 0..LAST_ATTEMPTS {
            if let Some(gitlab::Searches { made, put_off }) = self.read(workload).await {
                let timeline = self.timeline.into_iter();
                return Some(Searches {
                    made: made.saturating_sub(self.zero),
                    put_off,
                    timeline: timeline.map(|(at, made)| (at.into(), made)).collect(),
                });
            }
        }
        None
    }

    /// It may go through a pod that is being killed. GitLab's count runs on, so a gap loses nothing.
    async fn read(&mut self, workload: &Workload) -> Option<gitlab::Searches> {
        // The managers of earlier runs have been silent for longer.
        let path = format!("/-/sim/searches/{}", workload.elapsed().as_millis());
        let response = timeout(READ_TIMEOUT, net::get(self.control.clone(), &path)).await;
        let searches: gitlab::Searches =
            serde_json::from_slice(response.ok()?.ok()?.body()).ok()?;
        let made = searches.made.saturating_sub(self.zero);
        self.timeline.push((workload.elapsed(), made));
        Some(searches)
    }
}
