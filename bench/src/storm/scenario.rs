//! The cases: how each ends a pod, and what each must show.

use std::time::Duration;

use humantime::format_duration;

use super::Settings;
use crate::report::Observed;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Scenario {
    // The verdict rests on these two, so `--skip` does not offer them.
    #[value(skip)]
    Incident,
    #[value(skip)]
    Paddock,
    Workaround,
    NoDelay,
    #[value(skip)]
    Workhorse,
    Upstream,
}

impl Scenario {
    pub const IN_ORDER: [Self; 6] = [
        Self::Incident,
        Self::Workaround,
        Self::NoDelay,
        Self::Paddock,
        Self::Workhorse,
        Self::Upstream,
    ];

    pub fn id(self) -> &'static str {
        match self {
            Self::Incident => "incident",
            Self::Workaround => "workaround",
            Self::NoDelay => "no-delay",
            Self::Paddock => "paddock",
            Self::Workhorse => "workhorse",
            Self::Upstream => "upstream",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Incident => "The incident",
            Self::Workaround => "A long grace period",
            Self::NoDelay => "No drain delay",
            Self::Paddock => "Paddock",
            Self::Workhorse => "Workhorse",
            Self::Upstream => "GitLab rolls out",
        }
    }

    pub fn description(self, settings: &Settings) -> String {
        let [grace, lag, delay, poll] = [
            self.grace(settings),
            settings.lag,
            settings.drain_delay,
            settings.poll_duration,
        ]
        .map(format_duration);
        match self {
            Self::Incident => {
                format!(
                    "SIGTERM never reaches the pod, and SIGKILL comes after {grace}, while polls last {poll}."
                )
            }
            Self::Workaround => {
                format!(
                    "SIGTERM never reaches the pod, but a grace period of {grace} lets every poll run out."
                )
            }
            Self::NoDelay => {
                format!(
                    "The pod releases its polls and closes its listener at once. The balancer hears {lag} later."
                )
            }
            Self::Paddock => format!(
                "The pod releases its polls and listens for {delay} more. The balancer hears after {lag}, \
                 and the grace period is {grace}."
            ),
            Self::Workhorse => format!(
                "The pods are Workhorse processes, with a pre-stop sleep of {delay} and a shutdown \
                 timeout. The balancer hears after {lag}, and the grace period is {grace}."
            ),
            Self::Upstream => format!(
                "The pods stay. Each GitLab endpoint behind them drains for {delay}, refuses connections \
                 for {lag} and starts again."
            ),
        }
    }

    /// When SIGTERM arrives. In the field, a shell running as PID 1 is what swallows it.
    pub fn sigterm_after(self, settings: &Settings) -> Option<Duration> {
        match self {
            Self::Incident | Self::Workaround => None,
            // As in GitLab's chart, it outwaits the balancer in a pre-stop hook.
            Self::Workhorse => Some(settings.drain_delay),
            _ => Some(Duration::ZERO),
        }
    }

    pub fn grace(self, settings: &Settings) -> Duration {
        match self {
            // The last poll arrives when the lag ends.
            Self::Workaround => settings.lag + settings.poll_duration * 6 / 5,
            _ => settings.grace,
        }
    }

    pub fn drain_delay(self, settings: &Settings) -> Duration {
        if self == Self::NoDelay {
            Duration::ZERO
        } else {
            settings.drain_delay
        }
    }

    /// Failures show in one rollout. Their absence needs many.
    pub fn rollouts(self, settings: &Settings) -> u16 {
        if self == Self::Paddock {
            settings.rollouts
        } else {
            1
        }
    }

    /// Where the outcome is not the one that this case must have.
    pub fn problems(self, observed: &Observed) -> Vec<String> {
        match self {
            Self::Incident if observed.requests().status(502) == 0 => {
                vec!["the incident case produced no 502, so this run shows nothing".to_owned()]
            }
            Self::Paddock | Self::Upstream => observed
                .faults()
                .iter()
                .map(|fault| format!("the {} case had {fault}", self.id()))
                .collect(),
            _ => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::Counts;
    use crate::report::Ledger;

    fn observed(status: u16, jobs: Ledger) -> Observed {
        let polls = Counts {
            statuses: [(status, 3)].into(),
            ..Counts::default()
        };
        Observed {
            polls,
            other_requests: Counts::default(),
            jobs,
            timeline: Vec::new(),
        }
    }

    #[test]
    fn the_incident_must_produce_502s() {
        assert!(
            Scenario::Incident
                .problems(&observed(502, Ledger::default()))
                .is_empty()
        );
        assert_eq!(
            Scenario::Incident
                .problems(&observed(503, Ledger::default()))
                .len(),
            1
        );
    }

    #[test]
    fn paddock_may_fail_no_request_and_mislay_no_job() {
        let problems = |status, jobs| Scenario::Paddock.problems(&observed(status, jobs));
        let none = Ledger::default();
        assert!(problems(204, none).is_empty());
        assert_eq!(
            problems(503, none),
            ["the paddock case had 3 failed requests"]
        );
        for jobs in [
            Ledger { lost: 1, ..none },
            Ledger {
                duplicated: 1,
                ..none
            },
            Ledger { queued: 1, ..none },
        ] {
            assert_eq!(problems(204, jobs).len(), 1, "{jobs:?}");
        }
    }
}
