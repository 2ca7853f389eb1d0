//! Tells the damage that the faults had to do from the damage that Paddock let happen.

use std::fmt::Write;
use std::time::Duration;

use clap::ValueEnum;

use super::faults::Fault;
use super::journal::{Entry, Record};
use crate::fleet::Counts;
use crate::gitlab::Job;
use crate::ledger::Loss;
use crate::report::{Ending, Observed, Readings, Replacement};

/// How long after Rails' answer a job may still be in a pod's hands, on its way out or back.
const IN_TRANSIT: Duration = Duration::from_secs(1);

pub struct Verdict<'a> {
    pub record: &'a Record,
    pub observed: &'a Observed,
    pub replacements: &'a [Replacement],
    pub losses: Vec<(&'a Job, Loss)>,
    pub hang_ups: usize,
}

/// Nothing in the rig but Rails answers 500.
fn not_gitlabs(requests: &Counts) -> u64 {
    requests.failed() - requests.status(500)
}

impl Verdict<'_> {
    fn was_cut_off(&self, job: &Job) -> bool {
        let overlaps = |entry: &Entry| {
            job.assigned_at <= Some(*entry.during.end())
                && job
                    .answered_at
                    .is_none_or(|at| at + IN_TRANSIT >= *entry.during.start())
        };
        let mut entries = self.record.entries.iter();
        entries.any(|entry| entry.fault.is_destructive() && overlaps(entry))
    }

    /// The lost jobs that were lost in one of these ways, and not to a destructive fault.
    fn lost(&self, ways: &[Loss]) -> Vec<&Job> {
        let losses = self.losses.iter();
        let losses = losses.filter(|(job, loss)| ways.contains(loss) && !self.was_cut_off(job));
        losses.map(|(job, _)| *job).collect()
    }

    fn stranded(&self) -> Vec<&Job> {
        self.lost(&[Loss::RunnerHadLeft, Loss::Unexplained])
    }

    /// Each must be zero.
    fn failures(&self) -> [(&'static str, u64); 5] {
        let jobs = self.observed.jobs;
        let failed = not_gitlabs(&self.observed.requests()) - not_gitlabs(&self.record.excused);
        let unclean = self
            .replacements
            .iter()
            .filter(|pod| pod.ending != Ending::Clean);
        [
            ("Failed requests that no fault explains", failed),
            (
                "Lost jobs that no fault explains",
                self.stranded().len() as u64,
            ),
            ("Jobs run twice", jobs.duplicated),
            ("Jobs left waiting", jobs.queued - jobs.assigned),
            ("Drains that did not end cleanly", unclean.count() as u64),
        ]
    }

    pub fn problems(&self) -> Vec<String> {
        let failures = self.failures().into_iter().filter(|(_, count)| *count > 0);
        failures
            .map(|(what, count)| format!("{}: {count}", what.to_lowercase()))
            .collect()
    }

    pub fn damage(&self) -> Readings {
        let cut_off = self.losses.iter().filter(|(job, _)| self.was_cut_off(job));
        let lost = |way| self.lost(&[way]).len() as u64;
        let excused = [
            (
                "Requests that Rails answered with 500",
                self.observed.requests().status(500),
            ),
            (
                "Requests failed at a kill or a Puma's crash",
                not_gitlabs(&self.record.excused),
            ),
            (
                "Jobs lost at a kill or a Puma's crash",
                cut_off.count() as u64,
            ),
            (
                "Jobs whose runner left as the 201 was passing",
                lost(Loss::RunnerLeftWithIt),
            ),
            ("Jobs handed back three times", lost(Loss::OutOfRetries)),
        ];
        let mut readings = Readings::new("The damage, by its cause", "What");
        for (what, count) in excused.into_iter().chain(self.failures()) {
            readings.record(what, &[("Count", count as f64)]);
        }
        readings
    }

    pub fn faults(&self) -> Readings {
        let mut readings = Readings::new("The faults", "Fault");
        for &fault in Fault::value_variants() {
            let count = match fault {
                Fault::HangUp => self.hang_ups,
                _ => self
                    .record
                    .entries
                    .iter()
                    .filter(|entry| entry.fault == fault)
                    .count(),
            };
            readings.record(fault, &[("Times", count as f64)]);
        }
        readings
    }

    /// Each fault and each stranded job by its second on the timeline, for finding a cause.
    pub fn log(&self) -> String {
        let mut log = String::new();
        for Entry { fault, at, during } in &self.record.entries {
            let lasted = *during.end() - *during.start();
            let _ = writeln!(log, "{:.3} {fault} for {lasted:.0?}", at.as_secs_f64());
        }
        let Some(first) = self.record.entries.first() else {
            return log;
        };
        let zero = *first.during.start() - first.at;
        for job in self.stranded() {
            let at = job.assigned_at.map_or(0.0, |at| (at - zero).as_secs_f64());
            let _ = writeln!(log, "{at:.3} job {} was assigned, and then lost", job.id);
        }
        log
    }
}
