//! Certificates for Redis that are renewed while Paddock runs.

use paddock_bench::{net::Port, process::Redis};

use super::rig::{
    FAULTS, UP, assert_parks_and_wakes, connected, run, tls_redis, wait_for_at_least,
};
use crate::support::{Mount, Pki, Site};

fn config(port: &Port, secret: &Mount) -> String {
    let (addr, tls) = (port.addr(), secret.tls_table());
    format!("redis.url = 'rediss://{addr}'\nredis.tls = {tls}")
}

async fn assert_reconnects(site: &Site) {
    let faults = site.metric(FAULTS, &[]).await;
    run::<()>(&site.redis, "CLIENT KILL TYPE normal").await;
    wait_for_at_least(site, FAULTS, &[], faults + 1).await;
    site.wait_for_metric(UP, &[], 1).await;
    assert_parks_and_wakes(site).await;
}

async fn move_to(redis: &Redis, pki: &Pki) {
    let pair = pki.issue("server");
    let [cert, key, ca] = [pair.cert, pair.key, pki.ca_file()];
    let (cert, key, ca) = (cert.display(), key.display(), ca.display());
    let files = format!("tls-cert-file {cert} tls-key-file {key} tls-ca-cert-file {ca}");
    run::<()>(redis, &format!("CONFIG SET {files}")).await;
}

#[tokio::test]
async fn a_swapped_secret_brings_a_new_authority_and_a_new_client_certificate() {
    let (old, new) = (Pki::new(), Pki::new());
    let (port, secret) = (Port::reserve().unwrap(), Mount::new());
    secret.publish_tls(&old.ca_file(), &old.issue("client"));
    let site = connected(tls_redis(&old, &port).await, &config(&port, &secret)).await;

    let mut mismatched = new.issue("mismatched");
    mismatched.key = new.issue("other").key;
    secret.publish_tls(&new.ca_file(), &mismatched);
    site.wait_for_log("keeping the old one").await;
    assert_reconnects(&site).await;

    secret.publish_tls(&new.ca_file(), &new.issue("client"));
    move_to(&site.redis, &new).await;
    assert_reconnects(&site).await;
}

#[tokio::test]
async fn a_redis_that_checks_clients_and_keeps_no_sessions_can_be_used() {
    for version in ["TLSv1.2", "TLSv1.3"] {
        let (pki, port, secret) = (Pki::new(), Port::reserve().unwrap(), Mount::new());
        secret.publish_tls(&pki.ca_file(), &pki.issue("client"));
        let redis = tls_redis(&pki, &port).await;
        let settings = format!("CONFIG SET tls-session-caching no tls-protocols {version}");
        run::<()>(&redis, &settings).await;
        let site = connected(redis, &config(&port, &secret)).await;
        assert_eq!(site.metric(FAULTS, &[]).await, 0);
        assert_reconnects(&site).await;
    }
}
