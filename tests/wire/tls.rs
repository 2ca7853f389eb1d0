//! TLS towards clients.

use std::fs;

use paddock_bench::Token;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::support::{Mount, Pair, Pki, Site, Socket, get, poll_request};

async fn connect(site: &Site, pki: &Pki) -> Socket {
    Socket::new(pki.connect(site.pod.addr(), &["http/1.1"]).await)
}

#[tokio::test]
async fn a_poll_parks_and_the_next_gets_a_job_over_tls() {
    let (pki, token) = (Pki::new(), Token::numbered(1));
    let setup = Site::setup().tls(&pki.issue("server"));
    let site = setup.start().await;
    let mut runner = connect(&site, &pki).await;
    let pipelined = poll_request(&token).repeat(2) + &get("/next", &[]);
    site.park_with(&mut runner, &token, pipelined).await;
    site.tick(&token).await;
    runner.read().await.assert_released();
    let forwarded = site.puma.next().await.job(1).await;
    assert_eq!(forwarded.header("x-forwarded-proto"), Some("https"));
    runner.read().await.assert_poll_answer(201);
    site.pass(&mut runner, "").await;
}

#[tokio::test]
async fn close_notify_alone_unparks_a_poll() {
    let (pki, token) = (Pki::new(), Token::numbered(1));
    let site = Site::setup().tls(&pki.issue("server")).start().await;
    site.know(&token).await;
    let mut runner = pki.connect(site.pod.addr(), &[]).await;
    runner
        .write_all(poll_request(&token).as_bytes())
        .await
        .unwrap();
    runner.flush().await.unwrap();
    site.wait_for_parked(1).await;

    runner.get_mut().1.send_close_notify();
    runner.flush().await.unwrap();
    site.wait_for_parked(0).await;
}

#[tokio::test]
async fn a_drain_serves_connections_at_every_stage_of_their_start() {
    let (pki, token) = (Pki::new(), Token::numbered(1));
    let delay = ["--drain-delay", "5m", "--drain-timeout", "10m"];
    let site = Site::setup()
        .tls(&pki.issue("server"))
        .args(delay)
        .start()
        .await;
    let mut parked = connect(&site, &pki).await;
    site.park_with(&mut parked, &token, poll_request(&token))
        .await;
    let shaken = connect(&site, &pki).await;
    let connected = TcpStream::connect(site.pod.addr()).await.unwrap();
    let _half_a_hello = site.send(b"\x16\x03\x01\x02").await;

    site.terminate().await;
    parked.read().await.assert_released();
    // Without a `close_notify` this read would fail.
    let end = tokio::io::AsyncReadExt::read(parked.io(), &mut [0]).await;
    assert_eq!(end.unwrap(), 0);
    let late = pki
        .connector(&[])
        .connect("localhost".try_into().unwrap(), connected);
    for mut runner in [shaken, Socket::new(late.await.unwrap())] {
        runner.ask(poll_request(&token)).await.assert_released();
    }
    site.terminate().await;
    assert!(site.exited().await.success());
}

#[tokio::test]
async fn a_handshake_that_stalls_or_is_not_tls_is_dropped() {
    let pki = Pki::new();
    let setup = Site::setup().config("timeouts.handshake = '1s'");
    let site = setup.tls(&pki.issue("server")).start().await;
    site.send(get("/", &[])).await.rest().await;
    site.wait_for_refusals("tls-handshake", 1).await;
    site.send(b"\x16\x03\x01\x02").await.assert_closed().await;
    site.wait_for_refusals("handshake-timeout", 1).await;
}

#[tokio::test]
async fn a_renewal_is_picked_up_and_a_bad_one_leaves_the_old_pair_serving() {
    let (pki, mount) = (Pki::new(), Mount::new());
    let (first, second, broken) = (pki.issue("first"), pki.issue("second"), pki.issue("broken"));
    fs::copy(&first.key, &broken.key).unwrap();
    let publish = |pair: &Pair| mount.publish_tls(&pki.ca_file(), pair);
    publish(&first);
    let mounted = Pair {
        cert: mount.path("tls.crt"),
        key: mount.path("tls.key"),
    };
    let site = Site::setup().tls(&mounted).start().await;
    let served = async || {
        let stream = pki.connect(site.pod.addr(), &[]).await;
        stream.get_ref().1.peer_certificates().unwrap()[0].clone()
    };
    let mut earlier = connect(&site, &pki).await;
    assert_eq!(served().await, first.certificate());

    publish(&broken);
    site.wait_for_log("keeping the old one").await;
    assert_eq!(served().await, first.certificate());

    publish(&second);
    site.wait_for_log("using a renewed certificate").await;
    assert_eq!(served().await, second.certificate());
    site.pass(&mut earlier, get("/", &[])).await;
}
