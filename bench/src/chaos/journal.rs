//! The faults that happened: when, and to which pod.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::ProgressBar;

use super::faults::Fault;

/// What a fault came to.
#[derive(Clone, Debug)]
pub struct Harm {
    /// The victim, if it was a pod.
    pub pod: Option<SocketAddr>,
    /// When the fault was in force. For a crash, that is the moment when Puma died.
    pub during: RangeInclusive<Instant>,
}

impl Harm {
    pub fn since(began: Instant, pod: Option<SocketAddr>) -> Self {
        Self {
            pod,
            during: began..=Instant::now(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub fault: Fault,
    pub harm: Harm,
}

pub struct Journal<'a> {
    /// The start of the timeline.
    zero: Instant,
    progress: &'a ProgressBar,
    entries: RefCell<Vec<Entry>>,
}

impl<'a> Journal<'a> {
    pub fn new(zero: Instant, progress: &'a ProgressBar) -> Self {
        Self {
            zero,
            progress,
            entries: RefCell::default(),
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.zero.elapsed()
    }

    pub async fn record(
        &self,
        fault: Fault,
        inflict: impl Future<Output = Result<Harm>>,
    ) -> Result<()> {
        let at = self.elapsed();
        let harm = inflict
            .await
            .with_context(|| format!("{fault} at {at:.1?}"))?;
        self.progress.inc(u64::from(fault == Fault::Replace));
        self.entries.borrow_mut().push(Entry { fault, harm });
        Ok(())
    }

    /// The earliest first.
    pub fn close(self) -> Vec<Entry> {
        let mut entries = self.entries.into_inner();
        entries.sort_by_key(|entry| *entry.harm.during.start());
        entries
    }
}
