//! Metrics of the poll routes and the gate.

use prometheus::{Gauge, Histogram, IntCounter, IntCounterVec, IntGauge};

use super::catalog::Catalog;
use crate::telemetry::{
    label::Counters,
    outcome::{Outcome, Reply, Unshared, WorkhorseStatus},
};

const QUEUE: &str = "ci_api_job_requests";

pub struct PollMetrics {
    pub statuses: Counters<WorkhorseStatus>,
    pub outcomes: Counters<Outcome>,
    pub reading: IntGauge,
    pub watching: IntGauge,
    pub proxying: IntGauge,
    pub wake_seconds: Histogram,
    pub searches: IntCounter,
    pub searches_spared: IntCounter,
    pub searches_unshared: Counters<Unshared>,
    pub replies: Counters<Reply>,
    pub ruled: IntCounterVec,
    pub exiles: IntCounter,
    pub unanswered: IntCounter,
    pub undelivered_jobs: IntCounter,
    pub handed_back: IntCounter,
    pub hand_back_errors: IntCounter,
    pub redis_mismatches: IntCounter,
    pub upstream_long_polls: IntCounter,
    pub gate: GateMetrics,
}

pub struct GateMetrics {
    pub limit: Gauge,
    pub bound: IntGauge,
    pub queue_limit: Gauge,
    pub queue_timeout: Gauge,
    pub busy: Gauge,
    pub waiting: Gauge,
    pub waiting_seconds: Histogram,
    pub overflows: IntCounter,
    pub timeouts: IntCounter,
}

impl PollMetrics {
    pub(super) fn new(catalog: &Catalog) -> Self {
        let open = catalog.gauges(
            "gitlab_workhorse_builds_register_handler_open",
            "Polls in each state; watching means parked.",
            &["state"],
        );
        let handed_back = catalog.counters(
            "paddock_jobs_handed_back_total",
            "Undelivered jobs that were reported to GitLab for a retry.",
            &["result"],
        );
        Self {
            statuses: Counters::new(catalog.counters(
                "gitlab_workhorse_builds_register_handler_requests",
                "Polls, by what was decided about them.",
                &["status"],
            )),
            outcomes: Counters::new(catalog.counters(
                "paddock_polls_total",
                "Polls, by how they ended.",
                &["outcome"],
            )),
            reading: open.with_label_values(&["reading"]),
            watching: open.with_label_values(&["watching"]),
            proxying: open.with_label_values(&["proxying"]),
            wake_seconds: catalog.histogram(
                "paddock_wake_latency_seconds",
                "Time from learning of a change until a parked poll acts on it.",
                &[0.0001, 0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 2.5],
            ),
            searches: catalog.counter("paddock_searches_total", "Polls written to GitLab."),
            searches_spared: catalog.counter(
                "paddock_searches_spared_total",
                "Searches that Workhorse would have sent and that sharing saved, not counting those put off.",
            ),
            searches_unshared: Counters::new(catalog.counters(
                "paddock_searches_unshared_total",
                "Searches that sharing would have saved, had their managers been able to share.",
                &["cause"],
            )),
            replies: Counters::new(catalog.counters(
                "paddock_gitlab_answers_total",
                "GitLab's answers to polls.",
                &["status"],
            )),
            ruled: catalog.counters(
                "paddock_rule_polls_total",
                "Polls that a rule held back, by the rule's number in the file.",
                &["rule"],
            ),
            exiles: catalog.counter(
                "paddock_set_mismatches_total",
                "Runners taken out of their set, for finding a job that its searches had missed.",
            ),
            unanswered: catalog.counter(
                "paddock_unanswered_polls_total",
                "Polls written to GitLab whose answer is unknown, and may have been a job.",
            ),
            handed_back: handed_back.with_label_values(&["ok"]),
            hand_back_errors: handed_back.with_label_values(&["error"]),
            undelivered_jobs: catalog.counter(
                "paddock_undelivered_jobs_total",
                "Jobs that GitLab assigned and that could not be written to the runner.",
            ),
            redis_mismatches: catalog.counter(
                "paddock_redis_mismatches_total",
                "Polls whose last_update was current in GitLab but not in this Redis.",
            ),
            upstream_long_polls: catalog.counter(
                "paddock_upstream_long_polls_total",
                "Answers from a jobs pool that does long polling itself.",
            ),
            gate: GateMetrics::new(catalog),
        }
    }
}

impl GateMetrics {
    fn new(catalog: &Catalog) -> Self {
        let name = |suffix| format!("gitlab_workhorse_queueing_{suffix}");
        let gauge = |suffix, help| catalog.labelled_gauge(&name(suffix), help, "queue_name", QUEUE);
        let errors = catalog.counters(
            &name("errors"),
            "Polls shed at the gate.",
            &["queue_name", "type"],
        );
        let waits = catalog.histograms(
            &name("waiting_time"),
            "Seconds spent waiting at the gate.",
            &["queue_name"],
            &[0.005, 0.025, 0.1, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0],
        );
        Self {
            limit: gauge(
                "limit",
                "The most polls in flight to the jobs pool; 0 for no bound.",
            ),
            bound: catalog.gauge(
                "paddock_gate_bound",
                "The polls that may be in flight now, as adapted to Puma; 0 for no bound.",
            ),
            queue_limit: gauge("queue_limit", "The most polls that may wait at the gate."),
            queue_timeout: gauge(
                "queue_timeout",
                "The seconds that a poll may wait at the gate.",
            ),
            busy: gauge("busy", "Polls in flight to the jobs pool."),
            waiting: gauge("waiting", "Polls waiting at the gate."),
            waiting_seconds: waits.with_label_values(&[QUEUE]),
            overflows: errors.with_label_values(&[QUEUE, "too_many_requests"]),
            timeouts: errors.with_label_values(&[QUEUE, "queueing_timedout"]),
        }
    }
}
