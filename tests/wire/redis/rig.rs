//! Sites whose way to Redis the test chooses, and questions to put to a Redis.

use std::collections::BTreeMap;

use paddock_bench::{
    Token,
    net::Port,
    process::{Pod, Redis},
    wait,
};
use redis::{FromRedisValue, InfoDict};

use crate::support::{PADDOCK, Pki, Site, Socket, Upstream, poll_request};

pub const UP: &str = "paddock_redis_up";
pub const FAULTS: &str = "paddock_redis_faults_total";
pub const CONNECTIONS: &str = "gitlab_workhorse_redis_total_connections";
pub const SUBSCRIPTIONS: &str = "gitlab_workhorse_keywatcher_redis_subscriptions";
pub const POLLS: &str = "paddock_polls_total";

/// Notices a silent Redis in a second. Any less, and a busy machine would pass for one.
pub const QUICK_TO_NOTICE: &str = "redis.ping_interval = '50ms'\nredis.timeout = '1s'\n";

/// Starts a Paddock whose `config` says how to reach `redis`, whether or not that works.
pub async fn launch(redis: Redis, config: &str) -> Site {
    let (puma, workhorse) = (Upstream::start().await, Upstream::start().await);
    let launch = Pod::launch(PADDOCK)
        .args(["--jobs-upstream", &puma.url, "--upstream", &workhorse.url])
        .config(config);
    Site {
        pod: launch.start().await.unwrap(),
        redis,
        puma,
        workhorse,
    }
}

pub async fn connected(redis: Redis, config: &str) -> Site {
    let site = launch(redis, config).await;
    site.wait_for_metric(UP, &[], 1).await;
    site
}

/// A Redis that, on `port`, speaks TLS and demands a client certificate from `pki`.
pub async fn tls_redis(pki: &Pki, port: &Port) -> Redis {
    let server = pki.issue("server");
    let settings = [
        ["--tls-port".into(), port.addr().port().to_string().into()],
        ["--tls-cert-file".into(), server.cert],
        ["--tls-key-file".into(), server.key],
        ["--tls-ca-cert-file".into(), pki.ca_file()],
    ];
    Redis::start_with(settings.concat()).await.unwrap()
}

/// Makes `redis` a replica that never gets a link.
pub async fn demote(redis: &Redis, nowhere: &Port) {
    run::<()>(
        redis,
        &format!("REPLICAOF 127.0.0.1 {}", nowhere.addr().port()),
    )
    .await;
}

/// Returns once the link is up.
pub async fn replicate(replica: &Redis, primary: &Redis) {
    run::<()>(primary, "CONFIG SET repl-diskless-sync no").await;
    let port = primary.addr().port();
    run::<()>(replica, &format!("REPLICAOF 127.0.0.1 {port}")).await;
    let is_linked = async || info(replica, "master_link_status").await.as_deref() == Some("up");
    wait::until("the replica", is_linked).await.unwrap();
}

/// Runs a command whose words hold no spaces.
pub async fn run<T: FromRedisValue>(redis: &Redis, command: &str) -> T {
    let mut words = redis::Cmd::new();
    words.arg(command.split_whitespace().collect::<Vec<_>>());
    let mut connection = redis.connect().await.unwrap();
    words.query_async(&mut connection).await.unwrap()
}

/// How often each command has run, leaving out those that [`run`] and this function cause.
pub async fn calls(redis: &Redis) -> BTreeMap<String, u64> {
    let stats: String = run(redis, "INFO commandstats").await;
    let entry = |line: &str| {
        let (name, rest) = line.strip_prefix("cmdstat_")?.split_once(":calls=")?;
        Some((name.to_owned(), rest.split(',').next()?.parse().ok()?))
    };
    let is_the_tests = |name: &str| {
        ["info", "client", "config"]
            .iter()
            .any(|own| name.starts_with(own))
    };
    let entries = stats.lines().filter_map(entry);
    entries.filter(|(name, _)| !is_the_tests(name)).collect()
}

pub async fn info(redis: &Redis, field: &str) -> Option<String> {
    run::<InfoDict>(redis, "INFO").await.get(field)
}

pub async fn channels(redis: &Redis) -> Vec<String> {
    run(redis, "PUBSUB CHANNELS").await
}

/// A token with no short name, and so no metrics of its own for which its key would stay watched.
pub fn nameless(number: usize) -> Token {
    Token::from(format!("{number}-glrt-x").as_str())
}

pub fn channel(token: &Token) -> String {
    format!("workhorse:notifications:{}", token.queue_key())
}

/// The command with which the manual creates Paddock's user.
pub fn documented_acl() -> &'static str {
    let mut lines = include_str!("../../../docs/redis.md").lines();
    lines.find(|line| line.starts_with("ACL SETUSER")).unwrap()
}

pub async fn assert_parks_and_wakes(site: &Site) {
    let token = Token::numbered(fastrand::usize(..));
    let mut runner = site.park(&token).await;
    site.tick(&token).await;
    runner.read().await.assert_released();
}

/// Sends a poll that would park if Redis were there, and has GitLab answer it.
pub async fn forwarded(site: &Site, token: &Token) -> Socket {
    let runner = site.send(poll_request(token)).await;
    site.puma.next().await.no_job().await;
    runner
}

pub async fn wait_for_at_least(site: &Site, name: &str, labels: &[(&str, &str)], least: u64) {
    let reached = || async { (site.metric(name, labels).await >= least).then_some(()) };
    let what = format!("{name}{labels:?} to reach {least}");
    site.pod.process().wait_for(&what, reached).await.unwrap();
}

/// Waits until the log gives `cause` as the reason for Redis being away.
pub async fn wait_for_complaint(site: &Site, cause: &str) {
    let process = site.pod.process();
    let is_logged = || async { process.log().contains(cause).then_some(()) };
    process.wait_for(cause, is_logged).await.unwrap();
}
