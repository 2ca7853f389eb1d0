//! Redis as people run it.

use std::fs;

use paddock_bench::{Token, net::Port, process::Redis};
use redis::{AsyncTypedCommands, aio::MultiplexedConnection};
use tempfile::TempDir;

use super::rig::{
    FAULTS, UP, assert_parks_and_wakes, channel, connected, documented_acl, launch, run, tls_redis,
    wait_for_at_least, wait_for_complaint,
};
use crate::support::{Pki, Site, poll_request};

/// For a Redis in which the site's own connections would not reach the keys.
async fn assert_parks_and_wakes_by(site: &Site, gitlab: &mut MultiplexedConnection) {
    let token = Token::numbered(1);
    gitlab.set(token.queue_key(), "current").await.unwrap();
    let mut runner = site.send(poll_request(&token)).await;
    site.wait_for_parked(1).await;
    gitlab.set(token.queue_key(), "new").await.unwrap();
    gitlab.publish(channel(&token), "new").await.unwrap();
    runner.read().await.assert_released();
}

#[tokio::test]
async fn over_a_unix_socket() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("redis.socket").display().to_string();
    let redis = Redis::start_with(["--unixsocket", &path]).await.unwrap();
    let site = connected(redis, &format!("redis.url = 'unix:{path}'")).await;
    assert_parks_and_wakes(&site).await;
}

#[tokio::test]
async fn over_tls_with_a_private_ca_and_a_client_certificate() {
    let (pki, port) = (Pki::new(), Port::reserve().unwrap());
    let client = pki.issue("client");
    let config = format!(
        "redis.url = 'rediss://{}'\nredis.tls = {{ ca_file = {:?}, cert_file = {:?}, key_file = {:?} }}",
        port.addr(),
        pki.ca_file(),
        client.cert,
        client.key
    );
    let site = connected(tls_redis(&pki, &port).await, &config).await;
    assert_parks_and_wakes(&site).await;
}

#[tokio::test]
async fn a_certificate_that_is_missing_or_from_a_stranger_is_named() {
    for (trusts_server, cause) in [
        (true, "client certificate"),
        (false, "invalid peer certificate"),
    ] {
        let (pki, stranger, port) = (Pki::new(), Pki::new(), Port::reserve().unwrap());
        let ca_file = if trusts_server { &pki } else { &stranger }.ca_file();
        let url = format!("rediss://{}", port.addr());
        let config = format!("redis.url = '{url}'\nredis.tls.ca_file = {ca_file:?}");
        let site = launch(tls_redis(&pki, &port).await, &config).await;
        wait_for_complaint(&site, cause).await;
        assert_eq!(site.metric(UP, &[]).await, 0);
    }
}

#[tokio::test]
async fn tls_to_a_redis_that_has_none_is_named() {
    let (redis, pki) = (Redis::start().await.unwrap(), Pki::new());
    let config = format!(
        "redis.url = 'rediss://{}'\nredis.tls.ca_file = {:?}",
        redis.addr(),
        pki.ca_file()
    );
    wait_for_complaint(&launch(redis, &config).await, "expects TLS").await;
}

#[tokio::test]
async fn with_the_documented_acl_nothing_is_refused() {
    let redis = Redis::start().await.unwrap();
    run::<()>(&redis, documented_acl()).await;
    let config = format!("redis.url = 'redis://paddock:PASSWORD@{}'", redis.addr());
    let site = connected(redis, &config).await;
    assert_parks_and_wakes(&site).await;

    let clients: String = run(&site.redis, "CLIENT LIST").await;
    assert_eq!(clients.matches(" user=paddock ").count(), 2, "{clients}");
    let refusals: Vec<redis::Value> = run(&site.redis, "ACL LOG").await;
    assert_eq!(refusals, []);
}

#[tokio::test]
async fn in_another_database() {
    let redis = Redis::start().await.unwrap();
    run::<()>(&redis, &format!("{} +select", documented_acl())).await;
    let mut gitlab = redis.connect().await.unwrap();
    redis::cmd("SELECT")
        .arg(3)
        .exec_async(&mut gitlab)
        .await
        .unwrap();
    let config = format!("redis.url = 'redis://paddock:PASSWORD@{}/3'", redis.addr());
    assert_parks_and_wakes_by(&connected(redis, &config).await, &mut gitlab).await;
}

#[tokio::test]
async fn with_a_password_file_that_is_put_right_without_a_restart() {
    let redis = Redis::start().await.unwrap();
    let mut gitlab = redis.connect().await.unwrap();
    run::<()>(&redis, "CONFIG SET requirepass new-secret").await;
    let file = redis.process().dir().join("password");
    fs::write(&file, "old-secret\n").unwrap();
    let config = format!(
        "redis.url = '{}'\nredis.password_file = {file:?}\nlog.level = 'debug'",
        redis.url()
    );
    let site = launch(redis, &config).await;
    wait_for_at_least(&site, FAULTS, &[("cause", "auth")], 1).await;
    wait_for_complaint(&site, "password is wrong").await;

    fs::write(&file, "new-secret\r\n").unwrap();
    site.wait_for_metric(UP, &[], 1).await;
    assert_parks_and_wakes_by(&site, &mut gitlab).await;
    site.terminate().await;
    assert!(!site.pod.process().log().contains("-secret"));
}
