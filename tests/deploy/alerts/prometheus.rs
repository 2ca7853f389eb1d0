//! A real Prometheus, which scrapes each site as a namespace of its own.

use std::{collections::BTreeMap, fs, net::SocketAddr, path::Path, time::Duration};

use paddock_bench::{
    net::{self, Port},
    process::{Process, Program, Signal},
    wait::PATIENCE,
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use url::form_urlencoded::byte_serialize;

const PROGRAM: Program = Program {
    name: "prometheus",
    debian_package: "prometheus",
};
const CONFIG: &str = "
global: {scrape_interval: 2s, evaluation_interval: 2s}
rule_files: ['*.rules']
scrape_configs: [{job_name: paddock, file_sd_configs: [{files: ['*.targets.json']}]}]
";

pub struct Prometheus {
    process: Process,
    port: Port,
}

#[derive(Debug, Deserialize)]
pub struct Sample {
    #[serde(rename = "metric")]
    pub labels: BTreeMap<String, String>,
    value: (f64, String),
}

impl Sample {
    pub fn value(&self) -> f64 {
        self.value.1.parse().unwrap()
    }
}

impl Prometheus {
    pub async fn start(targets: impl Iterator<Item = (&str, Vec<SocketAddr>)>) -> Self {
        let (dir, port) = (Process::scratch_dir().unwrap(), Port::reserve().unwrap());
        fs::write(dir.path().join("prometheus.yml"), CONFIG).unwrap();
        for (namespace, pods) in targets {
            write_targets(dir.path(), namespace, &pods);
        }
        let mut command = PROGRAM.command().unwrap();
        command
            .current_dir(&dir)
            .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
            .arg(format!("--web.listen-address={}", port.addr()));
        let process = Process::spawn_in(dir, command).unwrap();
        let ready = || async {
            let answer = net::get(port.addr(), "/-/ready").await.ok()?;
            answer.status().is_success().then_some(())
        };
        process.wait_for("readiness", ready).await.unwrap();
        Self { process, port }
    }

    /// It takes up to 5 s to notice.
    pub fn set_targets(&self, namespace: &str, pods: &[SocketAddr]) {
        write_targets(self.process.dir(), namespace, pods);
    }

    /// Each file has one group.
    pub async fn load_rules(&self, files: &[String]) {
        for (number, rules) in files.iter().enumerate() {
            fs::write(self.process.dir().join(format!("{number}.rules")), rules).unwrap();
        }
        self.process.signal(Signal::HUP);
        let loaded = || async {
            let rules = self.get("rules").await;
            (rules["groups"].as_array()?.len() == files.len()).then_some(())
        };
        self.process.wait_for("the rules", loaded).await.unwrap();
    }

    /// The `data` of an answer of its API.
    pub async fn get(&self, path: &str) -> Value {
        let answer = net::get(self.port.addr(), &format!("/api/v1/{path}")).await;
        let mut answer: Value = serde_json::from_slice(answer.unwrap().body()).unwrap();
        assert_eq!(answer["status"], "success", "{path}: {answer}");
        answer["data"].take()
    }

    pub async fn query(&self, query: &str) -> Vec<Sample> {
        let encoded: String = byte_serialize(query.as_bytes()).collect();
        let mut data = self.get(&format!("query?query={encoded}")).await;
        serde_json::from_value(data["result"].take()).unwrap()
    }

    /// Waits until `query` selects something.
    pub async fn until(&self, query: &str) -> Vec<Sample> {
        let deadline = Instant::now() + PATIENCE * 3;
        loop {
            let samples = self.query(query).await;
            if !samples.is_empty() {
                return samples;
            }
            assert!(Instant::now() < deadline, "nothing came of {query}");
            sleep(Duration::from_secs(1)).await;
        }
    }
}

fn write_targets(dir: &Path, namespace: &str, pods: &[SocketAddr]) {
    let group = json!([{"targets": pods, "labels": {"namespace": namespace}}]);
    let draft = dir.join(format!("{namespace}.draft"));
    fs::write(&draft, group.to_string()).unwrap();
    fs::rename(draft, dir.join(format!("{namespace}.targets.json"))).unwrap();
}
