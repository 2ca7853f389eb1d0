//! Where the memory limit comes from.

use std::fs;

use paddock_bench::{process::Pod, wait};
use tempfile::NamedTempFile;

use crate::support::{PADDOCK, Site, Socket, Upstream, frames};

const LIMIT: u64 = 64 << 20;
const GAUGE: &str = "paddock_memory_limit_bytes";

#[tokio::test]
async fn the_limit_is_the_setting_or_else_what_the_process_may_have() {
    let site = Site::setup()
        .config("limits.memory = '64MiB'")
        .start()
        .await;
    assert_eq!(site.metric(GAUGE, &[]).await, LIMIT);
    let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap();
    let machine: u64 = meminfo.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!((LIMIT..=machine * 1024).contains(&Site::start().await.metric(GAUGE, &[]).await));

    for value in ["512", "'512'", "'1MiB'", "'lots'"] {
        let refusal = paddock::Config::from_toml(&format!("limits.memory = {value}")).unwrap_err();
        assert!(
            refusal.to_string().contains(r#"like "512MiB""#),
            "{refusal}"
        );
    }
}

#[tokio::test]
async fn a_pod_that_is_resized_follows_its_cgroup() {
    let (file, upstream) = (NamedTempFile::new().unwrap(), Upstream::start().await);
    let resize = |bytes: u64| fs::write(&file, format!("{bytes}\n")).unwrap();
    resize(2 * LIMIT);
    let wrapper = "/tests/wire/support/with-own-cgroup-files";
    let launch = Pod::launch([env!("CARGO_MANIFEST_DIR"), wrapper].concat())
        .env("PROGRAM", PADDOCK)
        .env("LIMIT_FILE", file.path())
        .args(["--upstream", &upstream.url]);
    let pod = launch.start().await.unwrap();
    let metric = async |name| pod.metrics().await.unwrap().sum(name, &[]) as u64;
    assert_eq!(metric(GAUGE).await, 2 * LIMIT);

    let mut idle = Vec::new();
    for _ in 0..600 {
        let client = idle.push_mut(Socket::connect(pod.addr()).await);
        client.send(frames::settings(&[])).await;
        frames::Frame::read(client).await;
    }
    let fits = async || metric("paddock_memory_used_bytes").await <= LIMIT / 2 * 3 / 4;
    assert!(!fits().await);
    resize(LIMIT / 2);
    wait::until("idle clients to go", fits).await.unwrap();
    assert_eq!(metric(GAUGE).await, LIMIT / 2);

    resize(4 * LIMIT);
    let has_grown = async || metric(GAUGE).await == 4 * LIMIT;
    wait::until("the new limit", has_grown).await.unwrap();
}
