//! Keeps a fault that strikes every request from filling the log.

use std::{collections::BTreeMap, mem, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

const QUIET: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Throttle(Mutex<BTreeMap<&'static str, Silence>>);

struct Silence {
    until: Instant,
    suppressed: u64,
}

impl Throttle {
    /// Whether to log a line of this kind now, and if so how many were left out before it.
    pub fn admit(&self, kind: &'static str) -> Option<u64> {
        let now = Instant::now();
        let mut kinds = self.0.lock();
        let silence = kinds.entry(kind).or_insert(Silence {
            until: now,
            suppressed: 0,
        });
        if now < silence.until {
            silence.suppressed += 1;
            return None;
        }
        silence.until = now + QUIET;
        Some(mem::take(&mut silence.suppressed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_kind_gets_one_line_a_period_and_a_count_of_the_rest() {
        let throttle = Throttle::default();
        let admitted = ["a", "a", "a", "b"].map(|kind| throttle.admit(kind));
        assert_eq!(admitted, [Some(0), None, None, Some(0)]);
        tokio::time::advance(QUIET).await;
        assert_eq!(throttle.admit("a"), Some(2));
    }
}
