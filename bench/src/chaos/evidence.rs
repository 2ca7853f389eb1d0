//! Traces each failed request and lost job to a fault of the pod or the Puma that held it.
//!
//! Every request has a number. The balancer says which pod got it, and GitLab what became of it in
//! Puma. Nothing here rests on Paddock's own word.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use hyper::StatusCode;

use super::faults::Fault;
use super::journal::Entry;
use crate::fleet::Counts;
use crate::gitlab::{Job, JobState, Visit};
use crate::net::{Mishap, Outcome, RequestId};
use crate::process::Passage;

/// How long after Rails' answer a job may still be in a pod's hands, on its way out or back.
const IN_TRANSIT: Duration = Duration::from_secs(1);

/// Why no proxy could have prevented a failure or a loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excuse {
    /// Rails itself answered 500.
    Rails,
    /// The pod that held it was killed.
    Kill,
    /// The Puma that held it crashed.
    Crash,
    /// Rails refused the repeat of a call that had taken effect, and whose answer was cut off.
    Repeat,
    /// The runner hung up too late for the pod to know before it wrote the 201.
    RunnerLeftWithIt,
    /// The job was handed back once more than GitLab retries it.
    OutOfRetries,
}

#[derive(Default)]
pub struct Evidence {
    /// The earliest first.
    pub faults: Vec<Entry>,
    /// In the order of their ends.
    pub mishaps: Vec<Mishap>,
    pub passages: HashMap<RequestId, Passage>,
    pub visits: HashMap<RequestId, Visit>,
    pub hang_up_lag: Duration,
}

fn overlap(a: &RangeInclusive<Instant>, b: &RangeInclusive<Instant>) -> bool {
    a.start() <= b.end() && b.start() <= a.end()
}

impl Evidence {
    pub fn failed_requests(&self) -> impl Iterator<Item = &Mishap> {
        self.mishaps.iter().filter(|request| match request.outcome {
            Outcome::Status(status) => Counts::is_error(status.as_u16()),
            Outcome::Failure(_) => true,
            Outcome::Abandoned => false,
        })
    }

    pub fn pod_of(&self, request: RequestId) -> Option<SocketAddr> {
        self.passages.get(&request).map(|passage| passage.pod)
    }

    pub fn excuse_request(&self, request: &Mishap) -> Option<Excuse> {
        let visit = self.visits.get(&request.id);
        match visit.and_then(|visit| visit.status) {
            Some(status) if request.outcome == Outcome::Status(status) => match status {
                StatusCode::INTERNAL_SERVER_ERROR => Some(Excuse::Rails),
                StatusCode::FORBIDDEN | StatusCode::RANGE_NOT_SATISFIABLE => {
                    self.is_repeat(request).then_some(Excuse::Repeat)
                }
                _ => None,
            },
            _ => self.cut_off(request),
        }
    }

    fn cut_off(&self, request: &Mishap) -> Option<Excuse> {
        let was_open = |during: &RangeInclusive<Instant>| overlap(during, &request.during);
        if self.kills_of(request.id).any(was_open) {
            return Some(Excuse::Kill);
        }
        // A Puma has not read what is in its listen queue, so a crash also accounts for a 502 that
        // was open at that moment and that no Puma saw.
        let is_bad_gateway = request.outcome == Outcome::Status(StatusCode::BAD_GATEWAY);
        let was_held =
            (self.visits.get(&request.id)).map_or(is_bad_gateway, |visit| !visit.is_over);
        let mut crashes = self
            .faults
            .iter()
            .filter(|entry| entry.fault == Fault::PumaCrash);
        (was_held && crashes.any(|crash| was_open(&crash.harm.during))).then_some(Excuse::Crash)
    }

    /// A job's calls have its number in their path, and are made one at a time.
    fn is_repeat(&self, request: &Mishap) -> bool {
        let is_of_a_job = !request.path.ends_with("/request");
        let mut earlier = self
            .failed_requests()
            .take_while(|other| other.id != request.id);
        is_of_a_job
            && earlier.any(|other| other.path == request.path && self.cut_off(other).is_some())
    }

    pub fn excuse_loss(&self, job: &Job) -> Option<Excuse> {
        if job.state == JobState::Failed {
            return job.is_last_attempt().then_some(Excuse::OutOfRetries);
        }
        let (poll, answered_at) = (job.poll?, job.answered_at?);
        let (visit, passage) = (self.visits.get(&poll)?, self.passages.get(&poll)?);
        if !visit.is_over {
            return Some(Excuse::Crash);
        }

        // A hand-back needs the pod to be running, and a Puma to take it.
        let delays_hand_back = |entry: &Entry| match entry.fault {
            Fault::Pause => entry.harm.pod == Some(passage.pod),
            fault => fault == Fault::PumaErrors,
        };
        let was_held = |kill: &RangeInclusive<Instant>| {
            visit.at <= *kill.end()
                && self.time_free_of(answered_at..=*kill.start(), delays_hand_back) <= IN_TRANSIT
        };
        if self.kills_of(poll).any(was_held) {
            return Some(Excuse::Kill);
        }

        let mut mishaps = self.mishaps.iter();
        let hung_up = mishaps.any(|it| it.id == poll && it.outcome == Outcome::Abandoned);
        (hung_up && passage.ended_at + self.hang_up_lag >= answered_at)
            .then_some(Excuse::RunnerLeftWithIt)
    }

    /// How long a job was queued while Redis, every Puma and every pod were working.
    pub fn wait_of(&self, job: &Job) -> Option<Duration> {
        let may_hold_it_up = |entry: &Entry| !matches!(entry.fault, Fault::Replace | Fault::Kill);
        Some(self.time_free_of(job.queued_at..=job.assigned_at?, may_hold_it_up))
    }

    /// The kills at the address that `request` went to, which several pods have in turn.
    fn kills_of(&self, request: RequestId) -> impl Iterator<Item = &RangeInclusive<Instant>> {
        let pod = self.pod_of(request);
        let faults = self.faults.iter();
        let kills = faults.filter(move |entry| entry.fault == Fault::Kill && entry.harm.pod == pod);
        kills.map(|kill| &kill.harm.during)
    }

    /// The part of `span` in which none of the `chosen` faults was in force.
    fn time_free_of(
        &self,
        span: RangeInclusive<Instant>,
        chosen: impl Fn(&Entry) -> bool,
    ) -> Duration {
        let (mut free, mut from) = (Duration::ZERO, *span.start());
        for Entry { harm, .. } in self.faults.iter().filter(|entry| chosen(entry)) {
            if overlap(&harm.during, &span) {
                free += harm.during.start().saturating_duration_since(from);
                from = from.max(*harm.during.end());
            }
        }
        free + span.end().saturating_duration_since(from)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use super::*;
    use crate::chaos::journal::Harm;
    use crate::gitlab::{JobId, Tag};

    const POLL: RequestId = RequestId(1);
    const HOLDER: u16 = 1;
    const OTHER: u16 = 2;

    fn at(millis: u64) -> Instant {
        static ZERO: LazyLock<Instant> = LazyLock::new(Instant::now);
        *ZERO + Duration::from_millis(millis)
    }

    fn pod(port: u16) -> SocketAddr {
        ([127, 0, 0, 1], port).into()
    }

    fn request(outcome: Outcome) -> Mishap {
        Mishap {
            id: POLL,
            path: String::new(),
            during: at(1_000)..=at(1_200),
            outcome,
        }
    }

    /// One poll, which a Puma saw out.
    fn evidence(faults: &[(Fault, u16, u64, u64)]) -> Evidence {
        let entry = |&(fault, port, from, to)| Entry {
            fault,
            harm: Harm {
                pod: Some(pod(port)),
                during: at(from)..=at(to),
            },
        };
        let passage = Passage {
            pod: pod(HOLDER),
            ended_at: at(1_020),
        };
        let visit = Visit {
            at: at(1_000),
            status: None,
            is_over: true,
        };
        Evidence {
            faults: faults.iter().map(entry).collect(),
            passages: [(POLL, passage)].into(),
            visits: [(POLL, visit)].into(),
            ..Default::default()
        }
    }

    fn job() -> Job {
        Job {
            state: JobState::Running,
            queued_at: at(0),
            assigned_at: Some(at(1_000)),
            answered_at: Some(at(1_100)),
            poll: Some(POLL),
            ..Job::new(JobId(1), Tag::default(), "")
        }
    }

    fn excuses(evidence: &Evidence) -> [Option<Excuse>; 2] {
        let request = request(Outcome::Status(StatusCode::BAD_GATEWAY));
        [
            evidence.excuse_request(&request),
            evidence.excuse_loss(&job()),
        ]
    }

    #[test]
    fn a_kill_excuses_only_what_that_pod_held_at_the_time() {
        let kill = |pod, at| excuses(&evidence(&[(Fault::Kill, pod, at, at + 200)]));
        assert_eq!(kill(HOLDER, 1_050), [Some(Excuse::Kill); 2]);
        assert_eq!(kill(OTHER, 1_050), [None; 2]);
        assert_eq!(kill(HOLDER, 500), [None; 2]);
        assert_eq!(kill(HOLDER, 3_000), [None; 2]);
    }

    #[test]
    fn a_crash_excuses_only_what_no_other_puma_held() {
        let mut evidence = evidence(&[(Fault::PumaCrash, OTHER, 1_050, 1_051)]);
        assert_eq!(excuses(&evidence), [None; 2]);
        evidence.visits.get_mut(&POLL).unwrap().is_over = false;
        assert_eq!(excuses(&evidence), [Some(Excuse::Crash); 2]);
    }

    #[test]
    fn a_500_is_excused_only_if_rails_gave_it() {
        let status = StatusCode::INTERNAL_SERVER_ERROR;
        let (mut evidence, request) = (evidence(&[]), request(Outcome::Status(status)));
        assert_eq!(evidence.excuse_request(&request), None);
        evidence.visits.get_mut(&POLL).unwrap().status = Some(status);
        assert_eq!(evidence.excuse_request(&request), Some(Excuse::Rails));
    }

    #[test]
    fn a_hang_up_excuses_a_loss_only_if_it_came_too_late_for_the_pod() {
        let mut evidence = evidence(&[]);
        evidence.mishaps.push(request(Outcome::Abandoned));
        assert_eq!(evidence.excuse_loss(&job()), None);
        evidence.passages.get_mut(&POLL).unwrap().ended_at = at(1_101);
        assert_eq!(evidence.excuse_loss(&job()), Some(Excuse::RunnerLeftWithIt));
    }

    #[test]
    fn a_job_that_failed_for_good_is_excused_only_on_its_last_attempt() {
        let failed = |retries| Job {
            state: JobState::Failed,
            retries,
            ..job()
        };
        let excuses = [0, 2].map(|retries| evidence(&[]).excuse_loss(&failed(retries)));
        assert_eq!(excuses, [None, Some(Excuse::OutOfRetries)]);
    }

    #[test]
    fn a_wait_leaves_out_outages_once_and_rollouts_not_at_all() {
        let evidence = evidence(&[
            (Fault::Replace, OTHER, 0, 1_000),
            (Fault::RedisPause, OTHER, 100, 400),
            (Fault::Pause, OTHER, 200, 300),
            (Fault::PumaErrors, OTHER, 900, 5_000),
        ]);
        assert_eq!(evidence.wait_of(&job()), Some(Duration::from_millis(600)));
    }
}
