//! Past `limits.memory` new work is turned away, and what is parked or in flight stays.

use futures_util::future::select_all;
use paddock_bench::{
    Token,
    fleet::{POLL_PATH, poll_body},
    runner_tokens, wait,
};
use tokio::io::AsyncWriteExt;

use crate::support::{
    Site,
    frames::{self, Frame},
    get, poll_request, post,
};

const LIMIT: u64 = 64 << 20;
const USED: &str = "paddock_memory_used_bytes";

async fn site(config: &str) -> Site {
    let config = format!("limits.memory = '64MiB'\n{config}");
    Site::setup().config(config).start().await
}

async fn wait_until_full(site: &Site) {
    let refusals = async || {
        site.metric("paddock_refusals_total", &[("reason", "memory")])
            .await
    };
    wait::until("a refusal", async || refusals().await > 0)
        .await
        .unwrap();
    assert!(site.metric(USED, &[]).await < LIMIT);
}

#[tokio::test]
async fn the_limit_is_the_setting_or_else_what_the_process_may_have() {
    let name = "paddock_memory_limit_bytes";
    assert_eq!(site("").await.metric(name, &[]).await, LIMIT);
    let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap();
    let machine: u64 = meminfo.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!((LIMIT..=machine * 1024).contains(&Site::start().await.metric(name, &[]).await));

    for value in ["512", "'512'", "'1MiB'", "'lots'"] {
        let refusal = paddock::Config::from_toml(&format!("limits.memory = {value}")).unwrap_err();
        assert!(
            refusal.to_string().contains(r#"like "512MiB""#),
            "{refusal}"
        );
    }
}

#[tokio::test]
async fn outsized_polls_at_the_gate_get_204_and_an_ordinary_one_still_gets_its_job() {
    let site = site("gate = { concurrency = 1, wait = '1h' }").await;
    let (parked_token, stale) = (Token::from("parked"), Token::from("stale"));
    let mut parked = site.park(&parked_token).await;
    let _first = site.send(poll_request(&"inside".into())).await;
    let inside = site.puma.next().await;

    let padding = format!("X-Padding: {}", "x".repeat(60_000));
    let mut outsized = Vec::new();
    for token in runner_tokens(500) {
        let body = poll_body(&token, None) + &" ".repeat(30_000);
        outsized.push(site.send(post(POLL_PATH, &[&padding], &body)).await);
    }
    wait_until_full(&site).await;
    let answers = outsized.iter_mut().map(|runner| Box::pin(runner.read()));
    select_all(answers).await.0.assert_released();

    site.tick(&stale).await;
    let mut ordinary = site.send(poll_request(&stale)).await;
    drop(outsized);
    site.wait_for_metric("gitlab_workhorse_queueing_waiting", &[], 1)
        .await;
    inside.no_job().await;
    site.puma.next().await.job(7).await;
    ordinary.read().await.assert_poll_answer(201);
    site.tick(&parked_token).await;
    parked.read().await.assert_released();
    let is_given_back = async || site.metric(USED, &[]).await < 1 << 20;
    wait::until("the memory to be given back", is_given_back)
        .await
        .unwrap();
}

/// The pod stays full until the result is dropped.
async fn fill_with_downloads(site: &Site) -> impl Sized {
    let mut downloads = Vec::new();
    loop {
        let mut client = site.send(get("/archive", &[])).await;
        let mut call = site.workhorse.next().await;
        call.socket
            .send("HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")
            .await;
        match client.read_head().await.status() {
            200 => downloads.push((client, call)),
            status => break assert_eq!(status, 503),
        }
    }
    wait_until_full(site).await;
    downloads
}

/// 60 KiB of a poll's head, in frames of which none ends it.
fn unfinished_http2_head(stream: u32) -> Vec<u8> {
    // The literal field `x`, with 15,360 bytes.
    let field = [b"\0\x01x\x7f\x81\x77".as_slice(), &[b'a'; 15_360]].concat();
    let more = frames::frame(frames::CONTINUATION, 0, stream, &field);
    let start = frames::frame(frames::HEADERS, 0x01, stream, &frames::poll_fields());
    [start, more.repeat(4)].concat()
}

#[tokio::test]
async fn a_full_pod_keeps_the_http2_connection_that_brings_a_large_head() {
    let site = site("").await;
    let mut balancers = Vec::new();
    for _ in 0..5 {
        Frame::read(balancers.push_mut(site.send(frames::settings(&[])).await)).await;
    }
    let _downloads = fill_with_downloads(&site).await;
    for balancer in &mut balancers {
        balancer.send(unfinished_http2_head(1)).await;
    }
    let is_past_parking = async || site.metric(USED, &[]).await > LIMIT * 65 / 100;
    wait::until("the heads to be counted", is_past_parking)
        .await
        .unwrap();
    for mut balancer in balancers {
        let end = frames::frame(frames::CONTINUATION, 0x04, 1, &[]);
        let ping = frames::frame(frames::PING, 0, 0, &[0; 8]);
        balancer.send([end, ping].concat()).await;
        while Frame::read(&mut balancer).await.kind != frames::PING {}
    }
}

#[tokio::test]
async fn transfers_get_503_and_leave_room_for_polls_and_job_updates() {
    let site = site("").await;
    let _downloads = fill_with_downloads(&site).await;
    let upload = post("/artifacts", &[], &"x".repeat(20_000));
    assert_eq!(site.send(upload).await.read().await.status(), 503);

    site.pass(&mut site.connect().await, post("/api/v4/jobs/1", &[], "{}"))
        .await;
    let mut runner = site.send(poll_request(&Token::numbered(1))).await;
    site.puma.next().await.job(7).await;
    runner.read().await.assert_poll_answer(201);
}

#[tokio::test]
async fn headers_that_never_end_get_503() {
    let site = site("timeouts.header = '1h'").await;
    let endless = format!("GET / HTTP/1.1\r\nX-Padding: {}", "x".repeat(60_000));
    let mut clients = Vec::new();
    for _ in 0..800 {
        clients.push(site.send(&endless).await);
    }
    wait_until_full(&site).await;
}

#[tokio::test]
async fn a_head_counts_while_hyper_holds_it() {
    const HEAD: usize = 60_000;
    let site = site("timeouts.header = '1h'").await;
    let endless = format!("GET / HTTP/1.1\r\nX-Padding: {}", "x".repeat(HEAD));
    let mut client = site.send(endless).await;
    // Each byte puts it back in hyper's hands for a moment.
    let is_counted = async || {
        client.send("x").await;
        site.metric(USED, &[]).await > 2 * HEAD as u64 + 16 * 1024
    };
    wait::until("hyper's buffer to be counted", is_counted)
        .await
        .unwrap();
}

#[tokio::test]
async fn http2_heads_that_never_end_are_refused_but_not_beside_a_parked_poll() {
    let endless = unfinished_http2_head(3);
    let (site, token) = (site("").await, Token::from("parked"));
    let mut balancer = site.send(frames::settings(&[])).await;
    let poll = frames::poll(1, &poll_body(&token, Some("current")));
    site.park_with(&mut balancer, &token, poll).await;
    let mut clients = Vec::new();
    for _ in 0..400 {
        let client = clients.push_mut(site.send(frames::settings(&[])).await);
        Frame::read(client).await;
    }
    for client in &mut clients {
        let _may_be_closed = client.io().write_all(&endless).await;
    }
    wait_until_full(&site).await;

    let before = site.metric(USED, &[]).await;
    balancer.send(&endless).await;
    let is_counted = async || site.metric(USED, &[]).await != before;
    wait::until("the head to be read", is_counted)
        .await
        .unwrap();
    site.tick(&token).await;
    while Frame::read(&mut balancer).await.kind != frames::HEADERS {}
}

#[tokio::test]
async fn a_poll_parked_over_http2_counts_with_its_stream() {
    // Their bodies fit in the window with which a connection begins.
    const POLLS: u64 = 40;
    let (site, token) = (site("").await, Token::from("parked"));
    let mut balancer = site.send(frames::settings(&[])).await;
    let body = poll_body(&token, Some("current"));
    for index in 0..POLLS as u32 {
        let poll = frames::poll(2 * index + 1, &body);
        site.park_with(&mut balancer, &token, poll).await;
    }
    assert!(site.metric(USED, &[]).await > POLLS * 5 * 1024);
}

#[tokio::test]
async fn jobs_that_nobody_reads_stop_further_polls_and_none_is_lost() {
    const JOB: usize = 16 << 20;
    let site = site("").await;
    let mut runners = Vec::new();
    for id in 1..=3 {
        runners.push(site.send(poll_request(&Token::numbered(1))).await);
        site.puma.next().await.large_job(id, JOB).await;
    }
    site.send(poll_request(&Token::numbered(2)))
        .await
        .read()
        .await
        .assert_released();
    wait_until_full(&site).await;
    site.puma.assert_untouched();
    for mut runner in runners {
        assert_eq!(runner.read().await.body.len(), JOB);
    }
}
