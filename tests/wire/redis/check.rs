//! What `paddock check --connect` finds before a deploy.

use paddock_bench::{
    Token,
    gitlab::{GitLab, Store},
    net::{Address, Port},
    process::Redis,
};

use super::{
    findings::Findings,
    rig::{documented_acl, run},
};
use crate::support::Upstream;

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

    let primary = Port::reserve().unwrap();
    run::<()>(
        &redis,
        &format!("REPLICAOF 127.0.0.1 {}", primary.addr().port()),
    )
    .await;
    Findings::of(&redis.url())
        .await
        .assert("warning", "this is a replica");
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
    let (redis, puma) = (Redis::start().await.unwrap(), Upstream::start().await);
    run::<()>(&redis, &format!("SET {} a", Token::numbered(1).queue_key())).await;
    run::<()>(&redis, &format!("{} +select +scan", documented_acl())).await;
    for (database, is_right) in [(0, true), (1, false)] {
        let url = format!("redis://paddock:PASSWORD@{}/{database}", redis.addr());
        let args = ["--strict", "--redis", &url, "--jobs-upstream", &puma.url];
        let findings = Findings::with(&args).await;
        assert_eq!(findings.has_passed, is_right, "{}", findings.text);
    }
}
