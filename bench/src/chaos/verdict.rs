//! Tells the damage that the faults had to do from the damage that Paddock let happen.

use std::time::{Duration, Instant};

use clap::ValueEnum;

use super::evidence::{Evidence, Excuse};
use super::faults::Fault;
use super::journal::Entry;
use crate::gitlab::Job;
use crate::net::{Failure, Mishap, Outcome, RequestId};
use crate::report::{Ending, Observed, Readings, Replacement};

/// What Paddock allows itself to recover from a fault. The clock stops while one is in force.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

pub struct Verdict<'a> {
    evidence: &'a Evidence,
    observed: &'a Observed,
    replacements: &'a [Replacement],
    failed: Vec<(&'a Mishap, Option<Excuse>)>,
    lost: Vec<(&'a Job, Option<Excuse>)>,
    waits: Vec<(&'a Job, Duration)>,
}

fn with<T: Copy>(
    judged: &[(T, Option<Excuse>)],
    wanted: Option<Excuse>,
) -> impl Iterator<Item = T> {
    let chosen = judged.iter().filter(move |(_, excuse)| *excuse == wanted);
    chosen.map(|(item, _)| *item)
}

impl<'a> Verdict<'a> {
    pub fn new(
        evidence: &'a Evidence,
        observed: &'a Observed,
        replacements: &'a [Replacement],
        jobs: &'a [Job],
        lost: &[&'a Job],
    ) -> Self {
        let failed = evidence.failed_requests();
        Self {
            evidence,
            observed,
            replacements,
            failed: failed.map(|it| (it, evidence.excuse_request(it))).collect(),
            lost: lost
                .iter()
                .map(|job| (*job, evidence.excuse_loss(job)))
                .collect(),
            waits: jobs
                .iter()
                .filter_map(|job| Some((job, evidence.wait_of(job)?)))
                .collect(),
        }
    }

    fn late(&self) -> impl Iterator<Item = &(&'a Job, Duration)> {
        self.waits.iter().filter(|(_, wait)| *wait > LONGEST_WAIT)
    }

    /// Each must be zero.
    fn failures(&self) -> [(&'static str, u64); 6] {
        let jobs = self.observed.jobs;
        // No one request of an endless chain of redirects has failed, so it leaves no mishap.
        let errors = self.observed.requests().transport_errors;
        let chains = errors.get(&Failure::Redirect).copied().unwrap_or(0);
        let failed = with(&self.failed, None).count() as u64 + chains;
        let unclean = self
            .replacements
            .iter()
            .filter(|pod| pod.ending != Ending::Clean);
        [
            ("Failed requests that no fault explains", failed),
            (
                "Lost jobs that no fault explains",
                with(&self.lost, None).count() as u64,
            ),
            ("Jobs run twice", jobs.duplicated),
            ("Jobs that waited too long", self.late().count() as u64),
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
        let failed = |excuse| with(&self.failed, Some(excuse)).count() as u64;
        let lost = |excuse| with(&self.lost, Some(excuse)).count() as u64;
        let excused = [
            (
                "Requests that Rails answered with 500",
                failed(Excuse::Rails),
            ),
            ("Requests whose pod was killed", failed(Excuse::Kill)),
            ("Requests whose Puma crashed", failed(Excuse::Crash)),
            (
                "Repeats of those that Rails refused",
                failed(Excuse::Repeat),
            ),
            ("Jobs whose pod was killed", lost(Excuse::Kill)),
            ("Jobs whose Puma crashed", lost(Excuse::Crash)),
            (
                "Jobs whose runner left as the 201 was passing",
                lost(Excuse::RunnerLeftWithIt),
            ),
            ("Jobs handed back three times", lost(Excuse::OutOfRetries)),
        ];
        let mut readings = Readings::new("The damage, by its cause", "What");
        for (what, count) in excused.into_iter().chain(self.failures()) {
            readings.record(what, &[("Count", count as f64)]);
        }
        readings
    }

    pub fn waits(&self) -> Readings {
        let whole = |job: &Job| Some(job.assigned_at? - job.queued_at);
        let longest = [
            (
                "In all",
                self.waits.iter().filter_map(|(job, _)| whole(job)).max(),
            ),
            (
                "Outside outages",
                self.waits.iter().map(|(_, wait)| *wait).max(),
            ),
            ("Allowed outside outages", Some(LONGEST_WAIT)),
        ];
        let mut readings = Readings::new("The longest wait of a job", "Time in the queue");
        for (what, wait) in longest {
            readings.record(what, &[("Seconds", wait.unwrap_or_default().as_secs_f64())]);
        }
        readings
    }

    pub fn faults(&self) -> Readings {
        let Evidence {
            faults, mishaps, ..
        } = self.evidence;
        let mut readings = Readings::new("The faults", "Fault");
        for &fault in Fault::value_variants() {
            let count = match fault {
                Fault::HangUp => mishaps
                    .iter()
                    .filter(|it| it.outcome == Outcome::Abandoned)
                    .count(),
                _ => faults.iter().filter(|entry| entry.fault == fault).count(),
            };
            readings.record(fault, &[("Times", count as f64)]);
        }
        readings
    }

    /// Each fault, and all that has no excuse, by its second on the timeline that starts at `zero`.
    pub fn log(&self, zero: Instant) -> String {
        let on = |pod: Option<_>| pod.map_or_else(String::new, |pod| format!(" on {pod}"));
        let via = |request: Option<RequestId>| on(request.and_then(|id| self.evidence.pod_of(id)));
        let faults = self.evidence.faults.iter().map(|Entry { fault, harm }| {
            let (began, ended) = harm.during.clone().into_inner();
            (
                began,
                format!("{fault}{} for {:.0?}", on(harm.pod), ended - began),
            )
        });
        let failed = with(&self.failed, None).map(|request| {
            let (began, ended) = request.during.clone().into_inner();
            let (path, pod, took) = (&request.path, via(Some(request.id)), ended - began);
            let what = format!("{path}{pod} failed after {took:.0?}: {}", request.outcome);
            (ended, what)
        });
        let lost = with(&self.lost, None).map(|job| {
            let at = job.answered_at.unwrap_or(job.queued_at);
            (at, format!("job {} was lost{}", job.id, via(job.poll)))
        });
        let late = self.late().map(|(job, wait)| {
            (
                job.queued_at,
                format!("job {} began a wait of {wait:.1?} outside outages", job.id),
            )
        });
        let mut events: Vec<_> = faults.chain(failed).chain(lost).chain(late).collect();
        events.sort();
        let line = |(at, what): (Instant, _)| format!("{:.3} {what}\n", (at - zero).as_secs_f64());
        events.into_iter().map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gitlab::{JobId, Tag};

    #[test]
    fn a_job_that_starts_late_fails_the_run() {
        let observed = Observed {
            polls: Default::default(),
            other_requests: Default::default(),
            jobs: Default::default(),
            timeline: Vec::new(),
        };
        let problems = |wait| {
            let mut job = Job::new(JobId(1), Tag::default(), "");
            job.assigned_at = Some(job.queued_at + wait);
            Verdict::new(&Evidence::default(), &observed, &[], &[job], &[]).problems()
        };
        assert!(problems(LONGEST_WAIT).is_empty());
        assert_eq!(problems(LONGEST_WAIT * 2), ["jobs that waited too long: 1"]);
    }
}
