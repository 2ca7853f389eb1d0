//! The alert rules and the dashboard, held against what the binary exports.

use std::{fs, process::Command};

use paddock_bench::{
    gitlab::{self, GitLab, Store},
    metrics::{Metrics, Series},
    net::Address,
    process::{Pod, Redis},
};
use serde_json::Value;

use crate::{PADDOCK, deploy_file, deploy_path, stdout_of};

const ALERTS: &str = "helm/paddock/files/alerts.yaml";
/// Labels that Prometheus adds to every series of a target.
const TARGET_LABELS: [&str; 3] = ["job", "namespace", "instance"];
/// A set has one only once a runner of it has polled. The drills in `alerts` see it.
const BACKLOG: &str = "paddock_set_backlog";

/// A fresh process, because `increase` misses the first event of a counter that starts absent.
async fn exported() -> Metrics {
    let redis = Redis::start().await.unwrap();
    let gitlab = GitLab::new(
        Store::redis(&redis.url()).unwrap(),
        gitlab::Options::default(),
    );
    let puma = gitlab.listen(&Address::ANY_PORT).unwrap();
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let pem = tempfile::NamedTempFile::new().unwrap();
    fs::write(
        &pem,
        identity.cert.pem() + &identity.signing_key.serialize_pem(),
    )
    .unwrap();
    let pem_path = pem.path().to_str().unwrap();
    let api_token = tempfile::NamedTempFile::new().unwrap();
    fs::write(&api_token, "unknown").unwrap();
    let launch = Pod::launch(PADDOCK)
        .config(format!("gitlab.api_token_file = {:?}", api_token.path()))
        .args(["--jobs-upstream", &puma.url(), "--redis", &redis.url()])
        .args(["--tls-cert", pem_path, "--tls-key", pem_path]);
    let pod = launch.start().await.unwrap();
    let is_listing = |series: &Series| series.name == "paddock_listing_up";
    let listed = || async {
        let metrics = pod.metrics().await.unwrap();
        metrics.series().iter().any(is_listing).then_some(metrics)
    };
    pod.process().wait_for("a listing", listed).await.unwrap()
}

fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// Requires each `name{label="a|b"}` in `query` to match a series for every alternative.
fn assert_exported(query: &str, metrics: &Metrics) {
    let mut selectors = query.match_indices('{').peekable();
    assert!(selectors.peek().is_some(), "{query} selects nothing");
    for (brace, _) in selectors {
        let name = query[..brace]
            .rsplit(|letter| !is_in_name(letter))
            .next()
            .unwrap();
        let series: Vec<&Series> = metrics
            .series()
            .iter()
            .filter(|series| series.name == name)
            .collect();
        assert!(
            ["up", BACKLOG].contains(&name) || !series.is_empty(),
            "{name} is not exported, in {query}"
        );

        for matcher in query[brace + 1..].split('}').next().unwrap().split(", ") {
            let (label, values) = matcher.split_once('=').unwrap();
            let label = label.trim_end_matches('!');
            for value in values.trim_matches(['~', '"']).split('|') {
                let found = series
                    .iter()
                    .any(|series| series.labels.get(label).is_some_and(|it| it == value));
                assert!(
                    found || TARGET_LABELS.contains(&label) || value == "$set",
                    "{name} has no {label}={value}"
                );
            }
        }
    }
    // A name without braces would have escaped the check above.
    let words = query.split_inclusive(|letter| !is_in_name(letter));
    for word in words.filter(|word| {
        ["paddock_", "gitlab_", "process_"]
            .iter()
            .any(|it| word.starts_with(it))
    }) {
        assert!(
            word.ends_with('{'),
            "{word} is not narrowed to a job, in {query}"
        );
    }
}

fn dashboard() -> Value {
    serde_json::from_str(&deploy_file("helm/paddock/files/dashboard.json")).unwrap()
}

/// Those that it opens on, and then those of each row.
pub fn dashboard_panels() -> Vec<Value> {
    let unfolded = |panel: &Value| match panel["panels"].as_array() {
        Some(row) => row.clone(),
        None => vec![panel.clone()],
    };
    let dashboard = dashboard();
    let panels = dashboard["panels"].as_array().unwrap();
    panels.iter().flat_map(unfolded).collect()
}

pub fn dashboard_queries() -> Vec<String> {
    let panels = dashboard_panels();
    let targets = panels
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    targets
        .map(|target| target["expr"].as_str().unwrap().into())
        .collect()
}

#[tokio::test]
async fn every_dashboard_query_and_alert_names_series_that_are_exported() {
    let metrics = exported().await;
    let alerts = deploy_file(ALERTS);
    let expressions = alerts
        .split("expr:")
        .skip(1)
        .map(|rest| rest.split("labels:").next().unwrap());
    let queries: Vec<_> = expressions
        .map(Into::into)
        .chain(dashboard_queries())
        .collect();
    assert!(
        queries.len() > 25,
        "only {} queries were found",
        queries.len()
    );
    for query in queries {
        assert_exported(&query, &metrics);
    }

    // The pickers for job, namespace, instance and set, without which every panel is empty.
    for picker in &dashboard()["templating"]["list"].as_array().unwrap()[1..] {
        let query = picker["query"].as_str().unwrap();
        let name = query.split(|letter| !is_in_name(letter)).nth(1).unwrap();
        assert!(
            metrics.series().iter().any(|series| series.name == name),
            "{query}"
        );
    }
}

#[test]
fn the_dashboard_opens_on_jobs_their_wait_their_cost_and_rails() {
    let dashboard = dashboard();
    let panels = dashboard["panels"].as_array().unwrap();
    let graphs = panels.iter().filter(|panel| panel["type"] == "timeseries");
    assert_eq!(
        graphs.map(|graph| &graph["title"]).collect::<Vec<_>>(),
        [
            "Jobs",
            "Wait for a runner",
            "Searches for each job",
            "Rails' answers"
        ]
    );
}

#[test]
fn every_alert_passes_a_unit_test_and_links_to_a_command_in_the_manual() {
    let tests = "checks/alerts.test.yaml";
    stdout_of(
        Command::new("promtool")
            .args(["test", "rules"])
            .arg(deploy_path(tests)),
    );
    for name in deploy_file(ALERTS)
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- alert: "))
    {
        assert!(
            deploy_file(tests).contains(&format!("- alertname: {name}\n")),
            "{name} is untested"
        );
        let link = format!("runbook_url: docs/alerts.md#{}\n", name.to_lowercase());
        assert!(deploy_file(ALERTS).contains(&link), "{name} has no link");
        let manual = deploy_file("../docs/alerts.md");
        let section = manual
            .split("\n## ")
            .find(|it| it.lines().next() == Some(name));
        assert!(
            section.is_some_and(|text| text.contains("\n\n    ")),
            "{name} has no section with a command"
        );
    }
}

#[test]
fn the_manual_gives_the_defaults_that_each_alert_has() {
    let manual = deploy_file("../docs/alerts.md");
    for rule in deploy_file(ALERTS).split("- alert: ").skip(1) {
        let name = rule.lines().next().unwrap();
        let after = |mark: &str| rule.split_once(mark).map_or("", |(_, rest)| rest);
        let marked = rule
            .split_once(" # threshold")
            .map_or("", |(start, _)| start);
        let defaults = [
            match name {
                "PaddockPodsLost" => "`replicas`",
                _ => marked.rsplit(' ').next().unwrap(),
            },
            after("[").split([']', ':']).next().unwrap(),
            after(" for: ").split('\n').next().unwrap(),
        ];
        let start = format!("| [{name}]");
        let row = manual.lines().find(|line| line.starts_with(&start));
        let cells: Vec<_> = row.expect(name).split('|').map(str::trim).collect();
        assert_eq!(cells[3..6], defaults, "{name}");
    }
}
