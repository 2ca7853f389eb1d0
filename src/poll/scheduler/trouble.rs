//! Probing a GitLab that fails, for one runner or for all, in place of stampeding it.
//!
//! *Recovers* is kept here and in the [gate](super::gate): a probe goes every second or two, and the
//! first that succeeds lets the others go.

use std::time::Duration;

use tokio::time::Instant;

use super::events::Finding;

pub const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// A lone error is passed on and no more, since the runner's retry may well get a job. Every pod
/// probes for itself, and often for a search that Workhorse would have made before the fault.
pub type RunnerTrouble = Trouble<2, 2>;
/// This also holds up runners that GitLab has not failed, so it begins later and probes more often.
pub type PodTrouble = Trouble<5, 1>;

/// It begins with a `RUN` of failures. After the first probe, `BACK_OFF` intervals pass between two.
#[derive(Default)]
pub struct Trouble<const RUN: u8, const BACK_OFF: u32> {
    /// In a row.
    failures: u8,
    /// One of them was a 429.
    pub is_throttled: bool,
    next_probe: Option<Instant>,
}

impl<const RUN: u8, const BACK_OFF: u32> Trouble<RUN, BACK_OFF> {
    pub fn is_on(&self) -> bool {
        self.next_probe.is_some()
    }

    pub fn has_failures(&self) -> bool {
        self.failures > 0
    }

    /// `None` if there is no trouble.
    pub fn next_probe(&self) -> Option<Instant> {
        self.next_probe
    }

    pub fn begin(&mut self, now: Instant) {
        self.next_probe.get_or_insert(now + PROBE_INTERVAL);
    }

    pub fn on_forward(&mut self, now: Instant) {
        if let Some(next_probe) = &mut self.next_probe {
            *next_probe = now + PROBE_INTERVAL * BACK_OFF;
        }
    }

    pub fn on_answer(&mut self, finding: &Finding, now: Instant) {
        match finding {
            Finding::Job { .. } | Finding::Empty(_) | Finding::Conflict => *self = Self::default(),
            Finding::Throttled | Finding::Failed => {
                self.is_throttled |= *finding == Finding::Throttled;
                self.failures = self.failures.saturating_add(1);
                if self.failures >= RUN {
                    self.begin(now);
                }
            }
            // These say nothing of whether a search would succeed, so they use up no probe.
            Finding::Refused | Finding::Unsent => self.next_probe = self.next_probe.map(|_| now),
        }
    }
}
