//! The chart's rules, with their times cut from minutes to seconds by the values that users have.

use std::{env, fs, path::Path};

use serde_json::{Map, Value, json};

use crate::{deploy_file, deploy_path, isolated, replaced, stdout_of};

const NAMESPACE: &str = "each-site";

/// Each alert's name, with the text of its rule.
pub fn shipped() -> Vec<(String, String)> {
    let file = deploy_file("helm/paddock/files/alerts.yaml");
    let rules = file.split("- alert: ").skip(1);
    rules
        .map(|rule| rule.split_once('\n').unwrap())
        .map(|(name, rule)| (name.to_owned(), rule.to_owned()))
        .collect()
}

fn hurried(name: &str, rule: &str) -> Value {
    let mut change = json!({
        "window": rule.contains('[').then_some("8s"),
        "for": rule.contains(" for: ").then_some("6s"),
    });
    match name {
        // A pod that has left stays a target until Prometheus next reads the list.
        "PaddockPodsLost" => change["for"] = "10s".into(),
        "PaddockJobsWaitWhileIdle" => change["threshold"] = 5.into(),
        "PaddockJobsHandedBack" => change["threshold"] = 0.into(),
        _ => {}
    }
    change
}

/// One file serves the releases of several namespaces, since a file for each takes seconds to load.
pub fn render(replicas: usize, namespaces: &[&str]) -> String {
    let changes: Map<_, _> = (shipped().iter())
        .map(|(name, rule)| (name.clone(), hurried(name, rule)))
        .collect();
    let values = json!({
        "replicas": replicas,
        "route": {"kind": "none"},
        "monitoring": {"alerts": true, "scrapeInterval": "2s", "alertRules": changes},
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, values.to_string()).unwrap();

    // `tests/run` fetches it into the target directory, unless it is on the path.
    let fetched = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("helm-3/bin");
    let path = format!("{}:{}", fetched.display(), env::var("PATH").unwrap());
    let object = stdout_of(
        isolated("helm")
            .env("PATH", path)
            .args(["template", "paddock", "--namespace", NAMESPACE])
            .args(["--show-only", "templates/prometheusrule.yaml"])
            .arg(deploy_path("helm/paddock"))
            .arg("--values")
            .arg(file.path()),
    );
    let rules = object.split_once("\nspec:\n").unwrap().1;
    replaced(
        rules,
        &format!("={NAMESPACE:?}"),
        format!("=~{:?}", namespaces.join("|")),
    )
}
