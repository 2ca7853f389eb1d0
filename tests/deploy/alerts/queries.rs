//! The queries of the dashboard, the manual and the example for KEDA, asked of the drills' Prometheus.

use serde_json::Value;

use super::{
    drills::BACKLOG,
    prometheus::{Prometheus, Sample},
};
use crate::{
    deploy_file,
    monitoring::{dashboard_panels, dashboard_queries},
    replaced,
};

/// The one set of the site `full` that gets jobs, which two managers on three pods have filled.
const FULL_SET: &str = "00000000";

/// As Grafana sends it, with "All" in each picker but that for the namespace.
fn as_sent(query: &str, namespace: &str, interval: &str) -> String {
    let variables = [
        ("$job", "paddock"),
        ("$namespace", namespace),
        ("$instance", ".*"),
        ("$set", ".*"),
        ("$__rate_interval", interval),
        ("$__range", "1h"),
    ];
    let fill = |query: String, (name, value)| query.replace(name, value);
    variables.into_iter().fold(query.to_owned(), fill)
}

pub async fn assert_the_dashboard_has_data(prometheus: &Prometheus) {
    for query in dashboard_queries() {
        let samples = prometheus.query(&as_sent(&query, ".*", "1m")).await;
        let is_drawn = samples.iter().any(|sample| sample.value().is_finite());
        assert!(is_drawn, "{query} gave {samples:?}");
    }
}

pub async fn assert_the_dashboard_shows_rails_failing(prometheus: &Prometheus) {
    let is_it = |panel: &Value| panel["title"] == "Polls that fail";
    let panel = dashboard_panels().into_iter().find(is_it).unwrap();
    let steps = &panel["fieldConfig"]["defaults"]["thresholds"]["steps"];
    assert_eq!(steps[1]["color"], "red");
    let query = panel["targets"][0]["expr"].as_str().unwrap();
    for (site, is_red) in [
        ("rails-fails", true),
        ("puma-dies", true),
        ("healthy", false),
    ] {
        let share = prometheus.until(&as_sent(query, site, "1m")).await[0].value();
        let red = steps[1]["value"].as_f64().unwrap();
        assert_eq!(share >= red, is_red, "{site} shows {share}");
    }
}

pub async fn assert_pods_are_combined(prometheus: &Prometheus) {
    let manual = deploy_file("../docs/metrics.md");
    let block = manual.split("```promql\n").nth(1).unwrap();
    let lines = block.split("```").next().unwrap().lines();
    let mut values = Vec::new();
    for query in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let query = replaced(query, r#"job="paddock""#, "namespace='full'");
        let samples = prometheus.query(&query).await;
        let is_full = |sample: &&Sample| sample.labels["set"] == FULL_SET;
        values.push(samples.iter().find(is_full).expect(&query).value());
    }
    let [idle, jobs, wait, backlog] = values[..] else {
        panic!("the manual's queries gave {values:?}");
    };
    assert_eq!((idle, backlog), (0.0, BACKLOG as f64));
    assert!(jobs > 0.0 && wait.is_finite(), "{values:?}");

    let example = deploy_file("keda/runners.yaml");
    let query = example.split_once("query: |\n").unwrap().1;
    let query = replaced(query, r#"job="paddock""#, "namespace='full'");
    let query = replaced(&query, "instance [docker, linux] untagged", FULL_SET);
    // KEDA takes exactly one sample.
    let demand: Vec<_> = (prometheus.query(&query).await.iter())
        .map(Sample::value)
        .collect();
    assert_eq!(demand, [BACKLOG as f64]);
}
