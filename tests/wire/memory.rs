//! Past `limits.memory` new work is turned away, and what is parked or in flight stays.

use futures_util::future::select_all;
use paddock_bench::{
    Token,
    fleet::{POLL_PATH, poll_body},
    runner_tokens, wait,
};

use crate::support::{Site, get, poll_request, post};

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

#[tokio::test]
async fn transfers_get_503_and_leave_room_for_polls_and_job_updates() {
    let site = site("").await;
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
    wait_until_full(&site).await;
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
