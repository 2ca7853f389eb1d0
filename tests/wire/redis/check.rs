//! What `paddock check --connect` finds before a deploy.

use std::{fs, process::Command};

use paddock_bench::{
    Token,
    gitlab::{GitLab, Store},
    net::{Address, Port},
    process::{Process, Program, Redis},
};
use tokio::net::TcpStream;

use super::{
    findings::Findings,
    rig::{demote, documented_acl, replicate, run},
};
use crate::support::{PADDOCK, Upstream};

#[tokio::test]
async fn a_redis_without_runner_keys_or_a_replica_gets_a_warning() {
    let redis = Redis::start().await.unwrap();
    Findings::of(&redis.url())
        .await
        .assert("warning", "found no runner:build_queue");

    run::<()>(&redis, &format!("SET {} a", Token::numbered(1).queue_key())).await;
    let sound = Findings::of(&redis.url()).await;
    sound.assert("ok", "logs in, reads and subscribes");
    assert!(
        sound.has_passed && !sound.text.contains("warning"),
        "{}",
        sound.text
    );

    let replica = Redis::start().await.unwrap();
    replicate(&replica, &redis).await;
    Findings::of(&replica.url())
        .await
        .assert("warning", "this is a replica");
    demote(&replica, &Port::reserve().unwrap()).await;
    Findings::of(&replica.url())
        .await
        .assert("failed", "no link to its primary");
}

#[tokio::test]
async fn the_documented_acl_passes_and_has_no_grant_to_spare() {
    let redis = Redis::start().await.unwrap();
    let url = format!("redis://paddock:PASSWORD@{}", redis.addr());
    run::<()>(&redis, documented_acl()).await;
    let findings = Findings::of(&url).await;
    findings.assert("ok", "logs in, reads and subscribes");
    findings.assert("warning", "could not look for runner keys");
    Findings::of(&format!("{url}/1"))
        .await
        .assert("failed", "+select");

    let words = documented_acl().split(' ');
    for grant in words.filter(|word| word.starts_with(['+', '~', '&'])) {
        run::<()>(&redis, &documented_acl().replace(&format!(" {grant}"), "")).await;
        Findings::of(&url).await.assert("failed", grant);
    }
}

#[tokio::test]
async fn each_way_of_naming_the_wrong_server_fails_with_its_cause() {
    let redis = Redis::start().await.unwrap();
    let with_password = format!("redis://:PASSWORD@{}", redis.addr());
    Findings::of(&format!("{}/99", redis.url()))
        .await
        .assert("failed", "may not exist");
    Findings::of(&with_password)
        .await
        .assert("failed", "may have no password");

    run::<()>(&redis, "CONFIG SET requirepass other").await;
    Findings::of(&redis.url())
        .await
        .assert("failed", "wants a password");
    Findings::of(&with_password)
        .await
        .assert("failed", "password is wrong");

    let gitlab = GitLab::new(Store::redis(&redis.url()).unwrap(), Default::default());
    let web = gitlab.listen(&Address::ANY_PORT).unwrap();
    let not_redis = Findings::of(&web.url().replace("http", "redis")).await;
    not_redis.assert("failed", "not in Redis's protocol");

    redis.stop().await.unwrap();
    Findings::of(&redis.url())
        .await
        .assert("failed", "cannot connect");
}

#[tokio::test]
async fn every_upstream_is_tried() {
    let (alive, dead) = (Upstream::start().await, Port::reserve().unwrap());
    let dead_url = Address::from(dead.addr()).url();
    let findings = Findings::with(&["--upstream", &alive.url, "--jobs-upstream", &dead_url]).await;
    findings.assert("ok", alive.url.trim_start_matches("http://"));
    findings.assert("failed", &dead.addr().to_string());
}

#[tokio::test]
async fn a_strict_check_fails_on_the_wrong_database() {
    let redis = Redis::start().await.unwrap();
    let gitlab = GitLab::new(Store::redis(&redis.url()).unwrap(), Default::default());
    let puma = gitlab.listen(&Address::ANY_PORT).unwrap();
    let puma_url = puma.url();
    run::<()>(&redis, &format!("SET {} a", Token::numbered(1).queue_key())).await;
    run::<()>(&redis, &format!("{} +select +scan", documented_acl())).await;
    for (database, is_right) in [(0, true), (1, false)] {
        let url = format!("redis://paddock:PASSWORD@{}/{database}", redis.addr());
        let args = ["--strict", "--redis", &url, "--jobs-upstream", &puma_url];
        let findings = Findings::with(&args).await;
        assert_eq!(findings.has_passed, is_right, "{}", findings.text);
    }
}

#[tokio::test]
async fn a_proxy_that_passes_on_no_notifications_is_named() {
    let (redis, ports) = (
        Redis::start().await.unwrap(),
        [(); 2].map(|()| Port::reserve().unwrap()),
    );
    let ([addr, stats], dir) = (
        ports.each_ref().map(Port::addr),
        Process::scratch_dir().unwrap(),
    );
    let pool = format!(
        "pool:\n  listen: {addr}\n  redis: true\n  servers:\n    - {}:1\n",
        redis.addr()
    );
    fs::write(dir.path().join("pool.yml"), pool).unwrap();
    let twemproxy = Program {
        name: "nutcracker",
        debian_package: "nutcracker",
    };
    let mut command = twemproxy.command().unwrap();
    command
        .current_dir(&dir)
        .args(["-c", "pool.yml", "-a", "127.0.0.1"]);
    command.args(["-s", &stats.port().to_string()]);
    let proxy = Process::spawn_in(dir, command).unwrap();
    let listens = || async { TcpStream::connect(addr).await.ok() };
    proxy.wait_for("it to listen", listens).await.unwrap();

    Findings::of(&format!("redis://{addr}"))
        .await
        .assert("failed", "such as twemproxy");
}

#[tokio::test]
async fn a_start_up_probe_needs_only_one_endpoint_for_polls_wherever_redis_is_set() {
    let (puma, dead) = (Upstream::start().await, Port::reserve().unwrap());
    let dead_url = Address::from(dead.addr()).url();
    for (jobs_url, status) in [(&format!("{dead_url},{}", puma.url), 0), (&dead_url, 1)] {
        let mut probe = Command::new(PADDOCK);
        probe
            .env_clear()
            .env("PADDOCK_REDIS", format!("redis://{}", dead.addr()))
            .args(["check", "--connect=jobs-pool", "--upstream", &dead_url])
            .args(["--jobs-upstream", jobs_url]);
        let output = tokio::process::Command::from(probe).output().await.unwrap();
        assert_eq!(output.status.code(), Some(status), "{output:?}");
    }
}
