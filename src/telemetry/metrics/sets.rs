//! Metrics for each runner set. They are made anew at each scrape, since sets come and go.

use prometheus::proto::{Bucket, Histogram, LabelPair, Metric, MetricFamily, MetricType};

use super::catalog::Catalog;
use crate::telemetry::set_report::{SetReport, WAIT_BOUNDS};

const LABEL: &str = "set";

pub fn gather(sets: &[SetReport]) -> Vec<MetricFamily> {
    let catalog = Catalog::default();
    let idle = catalog.gauges(
        "paddock_set_idle_managers",
        "Managers with a parked poll that no rule matches.",
        &[LABEL],
    );
    let jobs = catalog.counters(
        "paddock_set_jobs_total",
        "Jobs that GitLab gave to the set.",
        &[LABEL],
    );
    let backlog = catalog.gauges(
        "paddock_set_backlog",
        "An upper estimate of the jobs that are queued for the set. Take the least over pods.",
        &[LABEL],
    );
    for set in sets {
        let name = &[&set.name];
        idle.with_label_values(name).set(set.idle_managers.into());
        jobs.with_label_values(name).inc_by(set.jobs);
        if let Some(known) = set.backlog {
            backlog.with_label_values(name).set(known.jobs.into());
        }
    }

    let mut waits = MetricFamily::default();
    waits.set_name("paddock_set_job_wait_seconds".into());
    waits.set_help("How long the set's jobs were queued.".into());
    waits.set_field_type(MetricType::HISTOGRAM);
    waits.set_metric(sets.iter().map(histogram).collect());
    let mut families = catalog.gather();
    families.push(waits);
    families
}

fn histogram(set: &SetReport) -> Metric {
    let bucket = |(count, bound): (u64, u32)| {
        let mut bucket = Bucket::default();
        bucket.set_cumulative_count(count);
        bucket.set_upper_bound(bound.into());
        bucket
    };
    let buckets = set.waits.within.into_iter().zip(WAIT_BOUNDS).map(bucket);
    let mut histogram = Histogram::default();
    histogram.set_bucket(buckets.collect());
    histogram.set_sample_count(set.waits.count);
    histogram.set_sample_sum(set.waits.total_seconds);

    let mut label = LabelPair::default();
    label.set_name(LABEL.into());
    label.set_value(set.name.clone());
    let mut metric = Metric::from_label(vec![label]);
    metric.set_histogram(histogram);
    metric
}
