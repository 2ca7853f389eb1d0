//! Past a limit a client gets a quick, clear refusal, and others are still served.

use std::{fs, time::Duration};

use paddock_bench::{Token, runner_tokens, wait};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use tokio::io::AsyncWriteExt;

use crate::support::{Site, get, poll_request, post};

#[tokio::test]
async fn oversized_headers_get_431() {
    let setup = Site::setup().config("limits.header_bytes = 16384");
    let site = setup.start().await;
    let request = |size| get("/", &[&format!("Cookie: {}", "x".repeat(size))]);
    let mut client = site.connect().await;
    site.pass(&mut client, request(16_000)).await;
    assert_eq!(client.ask(request(17_000)).await.status(), 431);
    site.wait_for_refusals("header-size", 1).await;
}

#[tokio::test]
async fn the_header_timeout_spares_idle_connections_and_parked_polls() {
    let site = Site::setup().config("timeouts.header = '1s'").start().await;
    let mut parked = site.park(&Token::numbered(1)).await;
    let mut idle = site.connect().await;
    site.pass(&mut idle, get("/", &[])).await;

    let mut silent = site.connect().await;
    let mut half_a_preface = site.send("PRI * HTTP/2.0\r\n").await;
    let mut dribbling = site.send("GET / HTTP/1.1\r\nSlow: ").await;
    let is_cut = async || {
        let _ = dribbling.io().write_all(b"x").await;
        let timed_out = [("reason", "header-timeout")];
        site.metric("paddock_refusals_total", &timed_out).await == 3
    };
    wait::until("three timeouts", is_cut).await.unwrap();
    assert_eq!(dribbling.read().await.status(), 408);
    half_a_preface.rest().await;
    silent.assert_closed().await;

    parked.assert_quiet(Duration::from_millis(200)).await;
    site.pass(&mut idle, get("/", &[])).await;
}

#[tokio::test]
async fn the_idle_timeout_closes_idle_connections_and_spares_parked_polls() {
    let site = Site::setup()
        .config("timeouts.idle = '500ms'")
        .start()
        .await;
    let mut parked = site.park(&Token::numbered(1)).await;
    let mut idle = site.connect().await;
    site.pass(&mut idle, get("/", &[])).await;
    idle.assert_closed().await;
    parked.assert_quiet(Duration::from_millis(100)).await;
    site.wait_for_refusals("idle-timeout", 1).await;
}

#[tokio::test]
async fn a_body_that_stops_gets_408() {
    let config = "timeouts = { poll_body = '300ms', stall = '300ms' }";
    let site = Site::setup().config(config).start().await;
    for request in [poll_request(&Token::numbered(1)), post("/", &[], "body")] {
        let mut client = site.send(&request[..request.len() - 1]).await;
        assert_eq!(client.read().await.status(), 408);
    }
    site.wait_for_refusals("poll-body-timeout", 1).await;
    site.wait_for_refusals("stall-timeout", 1).await;
}

#[tokio::test]
async fn a_download_that_is_not_taken_frees_its_upstream_connection() {
    let site = Site::setup()
        .config("timeouts.stall = '300ms'")
        .start()
        .await;
    let _client = site.send(get("/", &[])).await;
    let mut call = site.workhorse.next().await;
    call.socket.send("HTTP/1.1 200 OK\r\n\r\n").await;
    call.flood_until_closed().await;
    site.wait_for_refusals("stall-timeout", 1).await;
}

#[tokio::test]
async fn at_the_connection_limit_the_longest_idle_connection_makes_way() {
    let site = Site::setup().config("limits.connections = 3").start().await;
    let _parked = site.park(&Token::numbered(1)).await;
    let (mut oldest, mut newer) = (site.connect().await, site.connect().await);
    for client in [&mut oldest, &mut newer] {
        site.pass(client, get("/", &[])).await;
        client.assert_quiet(Duration::from_millis(600)).await;
    }
    let _newcomer = site.park(&Token::numbered(2)).await;
    oldest.assert_closed().await;
    site.pass(&mut newer, get("/", &[])).await;
    site.wait_for_refusals("evicted", 1).await;
}

#[tokio::test]
async fn with_no_idle_connection_a_poll_gets_204_and_another_request_503() {
    let site = Site::setup().config("limits.connections = 2").start().await;
    let token = Token::numbered(1);
    let _parked = [site.park(&token).await, site.park(&token).await];

    let answer = site.send(poll_request(&token)).await.read().await;
    answer.assert_released();
    assert!(answer.closes());
    let answer = site.send(get("/", &[])).await.read().await;
    assert!(answer.status() == 503 && answer.closes());
    site.wait_for_refusals("connections", 2).await;
    assert!(site.pod.is_ready().await);
    site.wait_for_parked(2).await;
}

#[tokio::test]
async fn silent_and_slow_clients_cannot_keep_an_honest_poll_out() {
    let config = "limits.connections = 50\ntimeouts = { header = '10m', poll_body = '10m' }";
    let (site, token) = (
        Site::setup().config(config).start().await,
        Token::numbered(1),
    );
    let request = poll_request(&token);
    let mut idlers = Vec::new();
    for sent in [0, 10, request.len() - 1].into_iter().cycle().take(150) {
        idlers.push(site.send(&request[..sent]).await);
    }
    let settled = async || site.metric("paddock_connections", &[]).await <= 50;
    wait::until("the surplus to go", settled).await.unwrap();

    let mut runner = site.park(&token).await;
    site.tick(&token).await;
    runner.read().await.assert_released();
}

#[tokio::test]
async fn running_out_of_descriptors_is_outlasted() {
    let (site, token) = (Site::start().await, Token::numbered(0));
    let mut parked = site.park(&token).await;
    let pid = site.pod.process().pid();
    let limit = |current| {
        let maximum = rustix::process::getrlimit(Resource::Nofile).maximum;
        let limit = Rlimit { current, maximum };
        prlimit(Pid::from_raw(pid as i32), Resource::Nofile, limit).unwrap()
    };
    let open = fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
    let before = limit(Some(open as u64));
    let mut queued = Vec::new();
    for token in runner_tokens(11).skip(1) {
        site.know(&token).await;
        queued.push(site.send(poll_request(&token)).await);
    }
    site.wait_for_log("cannot accept").await;
    site.tick(&token).await;
    parked.read().await.assert_released();

    limit(before.current);
    site.wait_for_parked(10).await;
}
