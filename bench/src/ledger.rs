//! The judge of every run: what GitLab believes of each job, against what the runners received.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use crate::fleet::Receipt;
use crate::gitlab::{Job, JobId, JobState, JobSummary};
use crate::report::{Ledger, Percentiles};

impl Ledger {
    /// Accounts for every job. One that GitLab retried counts once, with all its attempts.
    pub fn of(jobs: &[Job], receipts: &[Receipt]) -> Self {
        let first_attempts = jobs.iter().filter(|job| job.retries == 0);
        let queued: Vec<_> = first_attempts.map(|job| (job.id, job.queued_at)).collect();
        let jobs: Vec<_> = jobs.iter().map(Job::summary).collect();
        account(&queued, &jobs, receipts)
    }
}

/// Accounts for the `queued` jobs alone, since GitLab may hold others' too.
pub(crate) fn account(
    queued: &[(JobId, Instant)],
    jobs: &[JobSummary],
    receipts: &[Receipt],
) -> Ledger {
    let jobs: HashMap<_, _> = jobs.iter().map(|job| (job.id, job)).collect();
    let mut arrivals: HashMap<JobId, Vec<Instant>> = HashMap::new();
    for receipt in receipts {
        arrivals.entry(receipt.job).or_default().push(receipt.at);
    }

    let mut ledger = Ledger::default();
    let mut waits = Vec::new();
    for (id, queued_at) in queued {
        let retry = |job: &&JobSummary| {
            jobs.get(&job.retried_as.filter(|id| *id > job.id)?)
                .copied()
        };
        let attempts: Vec<_> = std::iter::successors(jobs.get(id).copied(), retry).collect();
        let state = attempts.last().map_or(JobState::Pending, |job| job.state);
        let received = attempts.iter().filter_map(|job| arrivals.get(&job.id));
        let received: Vec<_> = received.flatten().collect();

        ledger.queued += 1;
        ledger.assigned += u64::from(state != JobState::Pending);
        ledger.finished += u64::from(state == JobState::Success);
        if let Some(first) = received.first() {
            ledger.received += 1;
            ledger.recovered += u64::from(attempts.len() > 1 && received.len() == 1);
            ledger.duplicated += u64::from(received.len() > 1);
            waits.push(first.saturating_duration_since(*queued_at));
        } else {
            ledger.lost += u64::from(state != JobState::Pending);
        }
    }
    Ledger {
        pick_up: Percentiles::of(waits),
        ..ledger
    }
}

/// The last attempt of each job that GitLab assigned and no runner received.
pub fn lost<'a>(jobs: &'a [Job], receipts: &[Receipt]) -> Vec<&'a Job> {
    let received: HashSet<_> = receipts.iter().map(|receipt| receipt.job).collect();
    let assigned = jobs.iter().filter(|job| job.assigned_at.is_some());
    assigned
        .filter(|job| job.retried_as.is_none() && !received.contains(&job.id))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn job(id: JobId, state: JobState, retried_as: Option<JobId>) -> JobSummary {
        JobSummary {
            id,
            state,
            retried_as,
        }
    }

    #[test]
    fn the_ledger_tells_lost_from_duplicated_from_waiting() {
        let start = Instant::now();
        let [waiting, lost, twice, done, foreign] = [1, 2, 3, 4, 5].map(JobId);
        let queued = [waiting, lost, twice, done].map(|id| (id, start));
        let jobs = [
            job(waiting, JobState::Pending, None),
            job(lost, JobState::Running, None),
            job(twice, JobState::Running, None),
            job(done, JobState::Success, None),
            job(foreign, JobState::Success, None),
        ];
        let receipts =
            [(twice, 1), (done, 2), (twice, 9), (foreign, 9)].map(|(job, seconds)| Receipt {
                job,
                at: start + Duration::from_secs(seconds),
            });

        let pick_up = Percentiles::of([1, 2].map(Duration::from_secs).into());
        assert_eq!(
            account(&queued, &jobs, &receipts),
            Ledger {
                queued: 4,
                assigned: 3,
                received: 2,
                finished: 1,
                lost: 1,
                duplicated: 1,
                recovered: 0,
                pick_up
            }
        );
    }

    #[test]
    fn a_retried_job_is_recovered_unless_a_runner_had_it_already() {
        let at = Instant::now();
        let [first, retry] = [1, 2].map(JobId);
        let jobs = [
            job(first, JobState::Failed, Some(retry)),
            job(retry, JobState::Running, None),
        ];
        let verdict = |received: &[JobId]| {
            let receipts: Vec<_> = received.iter().map(|&job| Receipt { job, at }).collect();
            let ledger = account(&[(first, at)], &jobs, &receipts);
            [ledger.recovered, ledger.duplicated, ledger.lost]
        };
        assert_eq!(verdict(&[retry]), [1, 0, 0]);
        assert_eq!(verdict(&[first, retry]), [0, 1, 0]);
        assert_eq!(verdict(&[]), [0, 0, 1]);
    }
}
