//! The faults that happened, and the damage that no proxy could have prevented.

use std::cell::RefCell;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use tokio::time::sleep;

use super::faults::Fault;
use crate::fleet::Counts;
use crate::workload::Workload;

/// How long after a destructive fault its errors may still be reaching the clients.
const AFTERMATH: Duration = Duration::from_millis(500);
/// While GitLab is failing, Paddock holds the 502 of a crash for up to this long, at this speed.
const LONGEST_HOLD: Duration = Duration::from_millis(1250);

pub struct Entry {
    pub fault: Fault,
    /// On the timeline.
    pub at: Duration,
    pub during: RangeInclusive<Instant>,
}

#[derive(Default)]
pub struct Record {
    pub entries: Vec<Entry>,
    /// The requests that ended during a destructive fault.
    pub excused: Counts,
    destructive_now: usize,
    counts_before: Counts,
}

pub struct Journal<'a> {
    pub workload: &'a Workload,
    progress: &'a ProgressBar,
    record: RefCell<Record>,
}

impl<'a> Journal<'a> {
    pub fn new(workload: &'a Workload, progress: &'a ProgressBar) -> Self {
        Self {
            workload,
            progress,
            record: RefCell::default(),
        }
    }

    pub async fn inflict(
        &self,
        fault: Fault,
        harm: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let (at, began) = (self.workload.elapsed(), Instant::now());
        if fault.is_destructive() {
            let mut record = self.record.borrow_mut();
            record.destructive_now += 1;
            if record.destructive_now == 1 {
                record.counts_before = self.workload.requests();
            }
        }
        harm.await.with_context(|| format!("{fault} at {at:.1?}"))?;
        let during = began..=Instant::now();
        if fault.is_destructive() {
            sleep(AFTERMATH + LONGEST_HOLD * u32::from(fault == Fault::PumaCrash)).await;
            let mut record = self.record.borrow_mut();
            record.destructive_now -= 1;
            if record.destructive_now == 0 {
                record.excused =
                    self.workload.requests().since(&record.counts_before) + &record.excused;
            }
        }
        self.progress.inc(u64::from(fault == Fault::Replace));
        self.record
            .borrow_mut()
            .entries
            .push(Entry { fault, at, during });
        Ok(())
    }

    pub fn close(self) -> Record {
        let mut record = self.record.into_inner();
        record.entries.sort_by_key(|entry| entry.at);
        record
    }
}
