//! While GitLab fails it is probed, and while Redis is away its answers are held.

use std::time::{Duration, Instant};

use paddock_bench::{Token, runner_tokens};

use crate::support::{Site, Socket, poll_request};

const ENDLESS: &str = "poll = { outage_hold = '1h', duration = '1h' }\n";

async fn answered(site: &Site, status: u16, headers: &[&str]) -> Socket {
    let runner = site.send(poll_request(&Token::numbered(1))).await;
    site.puma.next().await.answer(status, headers, "").await;
    runner
}

/// Counts the polls that wait there and those that have gone through.
async fn wait_until_at_the_gate(site: &Site, polls: u32) {
    let are_there = || async {
        let metrics = site.pod.metrics().await.unwrap();
        let count = |state| metrics.sum(&format!("gitlab_workhorse_queueing_{state}"), &[]);
        (count("waiting") + count("busy") == f64::from(polls)).then_some(())
    };
    let wait = site.pod.process().wait_for("polls at the gate", are_there);
    wait.await.unwrap();
}

#[tokio::test]
async fn after_a_run_of_errors_one_poll_probes_and_its_success_lets_the_others_go() {
    let site = Site::setup().config("gate.wait = '1h'").start().await;
    for token in runner_tokens(5) {
        let mut runner = site.send(poll_request(&token)).await;
        site.puma.next().await.answer(500, &[], "").await;
        runner.read().await.assert_poll_answer(500);
    }
    let mut runners = Vec::new();
    for token in runner_tokens(45).skip(5) {
        runners.push(site.send(poll_request(&token)).await);
    }
    let began = Instant::now();
    for _ in 0..3 {
        site.puma.next().await.answer(503, &[], "").await;
    }
    assert!(
        began.elapsed() > Duration::from_secs(1),
        "they were not probes"
    );

    site.puma.next().await.no_job().await;
    site.wait_for_metric("gitlab_workhorse_queueing_waiting", &[], 0)
        .await;
}

#[tokio::test]
async fn runners_that_gitlab_always_fails_do_not_hold_up_the_others() {
    let (site, healthy) = (Site::start().await, Token::from("healthy"));
    let mut failing = Vec::new();
    for token in runner_tokens(45) {
        site.tick(&token).await;
        failing.push(site.send(poll_request(&token)).await);
        if failing.len() <= 5 {
            site.puma.next().await.answer(500, &[], "").await;
            failing.last_mut().unwrap().read().await;
        }
    }
    wait_until_at_the_gate(&site, 40).await;
    site.tick(&healthy).await;
    let _runner = site.send(poll_request(&healthy)).await;
    wait_until_at_the_gate(&site, 41).await;
    let mut ahead = 0;
    while !(site.puma.next().await.answer(500, &[], "").await.text()).contains(healthy.as_str()) {
        ahead += 1;
    }
    assert!(ahead < 10, "{ahead}");
}

#[tokio::test]
async fn a_429_holds_back_the_polls_of_its_token_and_no_others() {
    let site = Site::start().await;
    let mut told = answered(&site, 429, &["Retry-After: 60"]).await;
    let began = Instant::now();
    told.read().await.assert_poll_answer(429);
    let mut runners = Vec::new();
    for _ in 0..20 {
        runners.push(site.send(poll_request(&Token::numbered(1))).await);
    }
    let _other = site.send(poll_request(&Token::numbered(2))).await;

    let mut probes = 0;
    loop {
        let call = site.puma.next().await;
        if call.request.text().contains(Token::numbered(2).as_str()) {
            break;
        }
        call.answer(429, &["Retry-After: 60"], "").await;
        probes += 1;
    }
    assert!(probes <= began.elapsed().as_secs() + 1, "{probes}");
}

#[tokio::test]
async fn a_poll_that_was_held_while_redis_stalled_is_released_by_a_tick() {
    let config = format!("{ENDLESS}redis.timeout = '1h'");
    let (site, token) = (
        Site::setup().config(config).start().await,
        Token::numbered(1),
    );
    site.know(&token).await;
    site.redis.freeze();
    let mut held = answered(&site, 204, &["X-GitLab-Last-Update: current"]).await;
    site.redis.thaw();
    held.assert_quiet(Duration::from_secs(1)).await;

    site.tick(&token).await;
    held.read().await.assert_poll_answer(204);
}
