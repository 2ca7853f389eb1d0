//! The queue for TLS handshakes, and the expiry of what they serve.

use std::fs;

use futures_util::future::join_all;
use paddock_bench::process::Signal;
use rcgen::{CertificateParams, KeyPair, date_time_ymd};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use rustls::{ClientConnection, pki_types::ServerName};
use tempfile::TempDir;
use tokio::io::AsyncReadExt;

use crate::support::{OpenSsl, Pki, Site, Socket, get, soon};

const EXPIRY: &str = "paddock_tls_certificate_expiry_timestamp_seconds";

fn client_hello(pki: &Pki) -> Vec<u8> {
    let (config, mut hello) = (pki.connector(&[]).config().clone(), Vec::new());
    let client = ClientConnection::new(config, ServerName::try_from("localhost").unwrap());
    client.unwrap().write_tls(&mut hello).unwrap();
    hello
}

#[tokio::test]
async fn handshakes_that_wait_too_long_are_refused_and_counted() {
    let openssl = OpenSsl::new();
    openssl
        .run("openssl req -x509 -newkey rsa:3072 -nodes -subj /CN=a -keyout tls.key -out tls.crt");
    // Paddock inherits the one CPU, on which 400 signatures take far longer than 100 ms.
    let mut one_cpu = CpuSet::new();
    one_cpu.set(sched_getcpu());
    sched_setaffinity(None, &one_cpu).unwrap();
    let setup = Site::setup().config("timeouts.handshake = '200ms'");
    let site = setup.tls(&openssl.pair()).start().await;

    let hello = client_hello(&Pki::new());
    site.freeze().await;
    let mut clients = join_all((0..400).map(|_| site.send(&hello))).await;
    site.pod.process().signal(Signal::CONT);
    let answers = clients.iter_mut().map(|client| client.io().read_u8());
    let answers = soon("the answers", join_all(answers)).await;
    let refused = site
        .metric("paddock_refusals_total", &[("reason", "handshakes")])
        .await;
    let unanswered = answers.iter().filter(|answer| answer.is_err()).count();
    assert!(
        refused > 0 && refused <= unanswered as u64,
        "{refused} of {unanswered}"
    );
    site.wait_for_log("queue for TLS handshakes").await;
}

#[tokio::test]
async fn a_client_that_is_asked_for_a_second_hello_is_served() {
    let pki = Pki::new();
    let site = Site::setup().tls(&pki.issue("server")).start().await;
    OpenSsl::new().run(&format!(
        "openssl s_client -connect {} -groups P-521:P-256 -msg </dev/null > log
         test $(grep -c ClientHello log) = 2 && grep -q 'New, TLSv1.3' log",
        site.pod.addr()
    ));
}

#[tokio::test]
async fn the_earliest_expiry_is_exported_and_follows_renewals() {
    let (dir, key) = (TempDir::new().unwrap(), KeyPair::generate().unwrap());
    let key_file = dir.path().join("key");
    fs::write(&key_file, key.serialize_pem()).unwrap();
    let issue = |name: &str, year| {
        let mut params = CertificateParams::default();
        params.not_after = date_time_ymd(year, 1, 1);
        fs::write(
            dir.path().join(name),
            params.self_signed(&key).unwrap().pem(),
        )
        .unwrap();
        params.not_after.unix_timestamp() as u64
    };
    let (sooner, later) = (issue("a", 2040), issue("b", 2060));
    let listener = |name| {
        let cert_file = dir.path().join(name);
        format!(
            "[[listeners]]\naddr = '127.0.0.1:0'\ntls = {{ cert_file = {cert_file:?}, key_file = {key_file:?} }}\n"
        )
    };
    let site = Site::setup()
        .listeners(listener("a") + &listener("b"))
        .start()
        .await;
    site.wait_for_metric(EXPIRY, &[], sooner).await;
    issue("a", 2080);
    site.wait_for_metric(EXPIRY, &[], later).await;

    let plain = Site::start().await;
    let mut admin = Socket::connect(plain.pod.admin_addr()).await;
    let metrics = admin.ask(get("/metrics", &[])).await;
    assert!(metrics.text().contains("paddock_redis_up") && !metrics.text().contains(EXPIRY));
}
