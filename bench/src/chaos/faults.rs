//! What goes wrong, and in which order.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Fault {
    /// A pod drains on SIGTERM, once its successor is ready
    Replace,
    /// A pod gets SIGKILL
    Kill,
    /// A pod is stopped for a moment
    Pause,
    /// Redis dies, and comes back empty
    RedisRestart,
    /// Redis is stopped for a moment
    RedisPause,
    /// Redis dies, and Sentinel promotes its replica
    RedisFailover,
    /// A Puma answers everything with 500
    PumaErrors,
    /// A Puma dies, and comes back
    PumaCrash,
    /// Runners hang up on one poll in ten
    HangUp,
}

impl Fault {
    pub const OF_PODS: [Self; 6] = [
        Self::Replace,
        Self::Replace,
        Self::Replace,
        Self::Replace,
        Self::Kill,
        Self::Pause,
    ];
    pub const OF_BACKEND: [Self; 5] = [
        Self::RedisRestart,
        Self::RedisPause,
        Self::RedisFailover,
        Self::PumaErrors,
        Self::PumaCrash,
    ];
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().ok_or(fmt::Error)?;
        f.write_str(value.get_name())
    }
}

/// One fault, with all that is random about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub fault: Fault,
    pub lasts: Duration,
    /// Picks the victim, or the mode of its successor.
    draw: usize,
}

impl Step {
    pub fn pick(&self, among: usize) -> usize {
        self.draw % among
    }
}

/// Deals `faults` again and again, shuffled each time, so that even a short run meets them all.
pub fn schedule(faults: &[Fault], skip: &[Fault], seed: u64) -> impl Iterator<Item = Step> + use<> {
    let mut deck: Vec<_> = faults
        .iter()
        .filter(|fault| !skip.contains(fault))
        .copied()
        .collect();
    let mut rng = fastrand::Rng::with_seed(seed);
    let deal = move || {
        rng.shuffle(&mut deck);
        let step = |&fault| Step {
            fault,
            lasts: Duration::from_millis(rng.u64(200..1_500)),
            draw: rng.usize(..),
        };
        (!deck.is_empty()).then(|| deck.iter().map(step).collect::<Vec<_>>())
    };
    std::iter::from_fn(deal).flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_decides_the_schedule() {
        let steps = |seed| Vec::from_iter(schedule(&Fault::OF_PODS, &[Fault::Kill], seed).take(50));
        assert_eq!(steps(1), steps(1));
        assert_ne!(steps(1), steps(2));
        assert!(steps(1).iter().all(|step| step.fault != Fault::Kill));
        assert_eq!(schedule(&[Fault::Kill], &[Fault::Kill], 1).next(), None);
    }
}
