//! Following the primary that a real Sentinel names.

use std::{
    fs,
    time::{Duration, Instant},
};

use paddock_bench::{
    Token,
    net::Port,
    process::{Process, Program, Redis},
    wait,
};
use redis::aio::MultiplexedConnection;
use serde_json::Value;

use super::rig::{
    FAULTS, UP, assert_parks_and_wakes, channels, connected, demote, documented_acl, info, launch,
    replicate, run, wait_for_at_least, wait_for_complaint,
};
use crate::support::Pki;

pub const PASSWORD: &str = "sentinel-secret";

pub struct Sentinel {
    process: Process,
    pub port: Port,
    connection: MultiplexedConnection,
}

impl Sentinel {
    pub async fn watching(primary: &Redis) -> Self {
        let sentinel = Self::start("").await;
        sentinel.monitor(primary).await;
        sentinel
    }

    async fn start(settings: &str) -> Self {
        let (dir, port) = (Process::scratch_dir().unwrap(), Port::reserve().unwrap());
        let number = port.addr().port();
        let config = format!("bind 127.0.0.1\nport {number}\nrequirepass {PASSWORD}\n{settings}");
        fs::write(dir.path().join("sentinel.conf"), config).unwrap();
        let mut command = Program::REDIS.command().unwrap();
        command
            .current_dir(&dir)
            .args(["sentinel.conf", "--sentinel"]);
        let process = Process::spawn_in(dir, command).unwrap();

        let client = redis::Client::open(format!("redis://:{PASSWORD}@{}", port.addr())).unwrap();
        let patient =
            redis::AsyncConnectionConfig::new().set_response_timeout(Some(wait::PATIENCE));
        let connect = || async {
            let connection = client.get_multiplexed_async_connection_with_config(&patient);
            connection.await.ok()
        };
        let connection = process.wait_for("a connection", connect).await.unwrap();
        Self {
            process,
            port,
            connection,
        }
    }

    async fn monitor(&self, primary: &Redis) {
        let port = primary.addr().port().to_string();
        self.tell(&["MONITOR", "gitlab", "127.0.0.1", &port, "1"])
            .await;
    }

    async fn tell(&self, words: &[&str]) {
        let mut connection = self.connection.clone();
        let mut command = redis::cmd("SENTINEL");
        command
            .arg(words)
            .exec_async(&mut connection)
            .await
            .unwrap();
    }
}

/// Settings that list the Sentinels on `ports`.
fn config(ports: &[&Port], password: &str) -> String {
    let url = |port: &&Port| format!("redis://{}", port.addr());
    let urls: Vec<_> = ports.iter().map(url).collect();
    format!(
        "redis.ping_interval = '50ms'\nredis.max_gap = '1h'\n\
         redis.sentinel = {{ master = 'gitlab', urls = {urls:?}, password = '{password}' }}"
    )
}

#[tokio::test]
async fn parked_polls_outlast_a_failover_and_the_log_has_the_new_primary_and_the_gap() {
    let (primary, replica) = (Redis::start().await.unwrap(), Redis::start().await.unwrap());
    replicate(&replica, &primary).await;
    let sentinel = Sentinel::watching(&primary).await;

    let mut site = connected(primary, &config(&[&sentinel.port], PASSWORD)).await;
    let token = Token::numbered(1);
    let mut runner = site.park(&token).await;
    let exists = format!("EXISTS {}", token.queue_key());
    let is_ready =
        async || sentinel.process.log().contains("+slave") && run(&replica, &exists).await;
    wait::until("a replica to promote", is_ready).await.unwrap();

    // A link that fails within a second ends no gap.
    tokio::time::sleep(Duration::from_millis(1100)).await;

    let killed = Instant::now();
    site.redis.stop().await.unwrap();
    site.redis = replica;
    site.wait_for_metric(UP, &[], 0).await;
    let noticed = Instant::now();
    wait_for_at_least(&site, FAULTS, &[], 4).await;
    let least_gap = noticed.elapsed();
    sentinel
        .tell(&["SET", "gitlab", "down-after-milliseconds", "500"])
        .await;
    // Sentinel closes the replica's clients as it promotes it, which would hit this test's too.
    let is_promoted = async || sentinel.process.log().contains("+promoted-slave");
    wait::until("the promotion", is_promoted).await.unwrap();
    let has_moved = async || {
        channels(&site.redis)
            .await
            .iter()
            .any(|name| name.ends_with(token.as_str()))
    };
    wait::until("the subscription to move", has_moved)
        .await
        .unwrap();
    assert_eq!(info(&site.redis, "role").await.unwrap(), "master");
    assert_eq!(site.pod.metrics().await.unwrap().parked(), 1);
    site.tick(&token).await;
    runner.read().await.assert_released();

    let lines = |message: &str| -> Vec<Value> {
        let log = site.pod.process().log();
        let lines = log.lines().filter(|line| line.contains(message));
        lines.flat_map(serde_json::from_str).collect()
    };
    let is_logged = async || lines("connected to Redis").len() >= 2;
    wait::until("the log", is_logged).await.unwrap();
    assert_eq!(
        lines("found Redis")[1]["node"],
        site.redis.addr().to_string()
    );
    let gap = lines("connected to Redis")[1]["away_ms"].as_u64().unwrap();
    let possible = least_gap.as_millis()..=killed.elapsed().as_millis();
    assert!(possible.contains(&gap.into()), "{gap} ms, not {possible:?}");
}

/// The two servers are strangers, so neither replication nor Sentinel's closing of clients helps.
#[tokio::test]
async fn a_failover_is_followed_though_the_old_primary_stays_up() {
    let (old, new) = (Redis::start().await.unwrap(), Redis::start().await.unwrap());
    let sentinel = Sentinel::watching(&old).await;
    let mut site = connected(old, &config(&[&sentinel.port], PASSWORD)).await;
    let token = Token::numbered(1);
    let mut runner = site.park(&token).await;

    let old = std::mem::replace(&mut site.redis, new);
    site.know(&token).await;
    sentinel.tell(&["REMOVE", "gitlab"]).await;
    sentinel.monitor(&site.redis).await;
    site.wait_for_metric(FAULTS, &[("cause", "failover")], 1)
        .await;

    site.tick(&token).await;
    runner.read().await.assert_released();
    // This runner's key is in the new primary alone, so the reads have moved too.
    assert_parks_and_wakes(&site).await;
    assert!(
        !channels(&old)
            .await
            .iter()
            .any(|name| name.ends_with(token.as_str()))
    );
}

#[tokio::test]
async fn a_dead_sentinel_is_skipped_and_losing_them_all_is_no_outage() {
    let redis = Redis::start().await.unwrap();
    let (dead, sentinel) = (Port::reserve().unwrap(), Sentinel::watching(&redis).await);
    let site = connected(redis, &config(&[&dead, &sentinel.port], PASSWORD)).await;

    sentinel.process.kill().await.unwrap();
    let errors = "gitlab_workhorse_redis_errors";
    wait_for_at_least(&site, errors, &[("type", "master")], 1).await;
    assert_parks_and_wakes(&site).await;
    assert_eq!(site.metric(FAULTS, &[]).await, 0);
}

#[tokio::test]
async fn a_refused_login_is_laid_at_the_sentinels_door() {
    let redis = Redis::start().await.unwrap();
    let sentinel = Sentinel::watching(&redis).await;
    let site = launch(redis, &config(&[&sentinel.port], "mistaken")).await;
    let asked = sentinel.port.addr();
    wait_for_complaint(&site, &format!("asked was {asked}: the login failed")).await;
    assert_eq!(site.metric(UP, &[]).await, 0);
    assert!(!site.pod.process().log().contains("mistaken"));
}

#[tokio::test]
async fn a_sentinel_that_names_a_dead_server_or_a_replica_hides_no_other() {
    let (dead, replica) = (Redis::start().await.unwrap(), Redis::start().await.unwrap());
    let (primary, nowhere) = (Redis::start().await.unwrap(), Port::reserve().unwrap());
    let sentinels = [
        Sentinel::watching(&dead).await,
        Sentinel::watching(&replica).await,
        Sentinel::watching(&primary).await,
    ];
    dead.stop().await.unwrap();
    demote(&replica, &nowhere).await;
    let ports = sentinels.each_ref().map(|sentinel| &sentinel.port);
    assert_parks_and_wakes(&connected(primary, &config(&ports, PASSWORD)).await).await;
}

#[tokio::test]
async fn a_primary_that_becomes_a_replica_is_left_even_under_the_least_acl() {
    let (redis, nowhere) = (Redis::start().await.unwrap(), Port::reserve().unwrap());
    run::<()>(&redis, documented_acl()).await;
    let sentinel = Sentinel::watching(&redis).await;
    let login = "\nredis.username = 'paddock'\nredis.password = 'PASSWORD'";
    let site = connected(redis, &(config(&[&sentinel.port], PASSWORD) + login)).await;

    demote(&site.redis, &nowhere).await;
    wait_for_complaint(&site, "it is a replica").await;
    wait_for_at_least(&site, FAULTS, &[("cause", "failover")], 2).await;
    assert_eq!(site.metric(UP, &[]).await, 0);

    run::<()>(&site.redis, "REPLICAOF NO ONE").await;
    site.wait_for_metric(UP, &[], 1).await;
    assert_parks_and_wakes(&site).await;
    let refusals: Vec<redis::Value> = run(&site.redis, "ACL LOG").await;
    assert_eq!(refusals, []);
}

#[tokio::test]
async fn a_replica_that_lacks_hello_is_known_by_its_role() {
    let redis = Redis::start_with(["--rename-command", "HELLO", "GONE"]);
    let (redis, nowhere) = (redis.await.unwrap(), Port::reserve().unwrap());
    let sentinel = Sentinel::watching(&redis).await;
    demote(&redis, &nowhere).await;
    let site = launch(redis, &config(&[&sentinel.port], PASSWORD)).await;
    wait_for_complaint(&site, "it is a replica").await;
}

#[tokio::test]
async fn tls_for_the_sentinels_alone_is_named_when_the_primary_wants_it_too() {
    let (pki, ports) = (Pki::new(), [(); 2].map(|()| Port::reserve().unwrap()));
    let [primary, secure] = ports.each_ref().map(|port| port.addr().port().to_string());
    let (pair, ca) = (pki.issue("server"), pki.ca_file());
    let tls = |port| {
        format!(
            "tls-port {port}\ntls-auth-clients no\ntls-cert-file {}\ntls-key-file {}\n",
            pair.cert.display(),
            pair.key.display()
        )
    };
    let file = ca.with_file_name("tls.conf");
    fs::write(&file, tls(&primary)).unwrap();
    let sentinel = Sentinel::start(&tls(&secure)).await;
    sentinel
        .tell(&["MONITOR", "gitlab", "127.0.0.1", &primary, "1"])
        .await;
    let redis = Redis::start_with(["--include", file.to_str().unwrap()]);
    let config = format!(
        "redis.sentinel = {{ master = 'gitlab', urls = ['redis://127.0.0.1:{secure}'], \
         password = '{PASSWORD}', tls.ca_file = {ca:?} }}\n"
    );
    let site = launch(redis.await.unwrap(), &config).await;
    wait_for_complaint(&site, "add [redis.tls]").await;

    let mended = format!("{config}redis.tls.ca_file = {ca:?}");
    assert_parks_and_wakes(&connected(site.redis, &mended).await).await;
}
