//! The table of answers on the poll routes, row by row. Those that need a failing Redis or a full
//! gate are with the tests of Redis and of the gate, and those of a drain with the drain's.

use std::time::{Duration, Instant};

use paddock_bench::{
    Token,
    fleet::{JOB_ROUTER_POLL_PATH, POLL_PATH, poll_body},
    net::Port,
    process::Pod,
};

use crate::support::{PADDOCK, Site, Socket, Upstream, poll_request, post};

const HANDLER_REQUESTS: &str = "gitlab_workhorse_builds_register_handler_requests";

#[tokio::test]
async fn a_body_over_32_kib_gets_413() {
    let site = Site::start().await;
    let mut fitting = site.send(post(POLL_PATH, &[], &" ".repeat(32768))).await;
    site.puma.next().await.no_job().await;
    fitting.read().await.assert_poll_answer(204);

    let large = " ".repeat(32769);
    let chunked = format!(
        "POST {POLL_PATH} HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n\
         8001\r\n{large}\r\n0\r\n\r\n"
    );
    for request in [post(POLL_PATH, &[], &large), chunked] {
        let mut runner = site.send(request).await;
        runner.read().await.assert_poll_answer(413);
    }
    site.puma.assert_untouched();
    let unreadable = [("status", "body-read-error")];
    assert_eq!(site.metric(HANDLER_REQUESTS, &unreadable).await, 2);
}

#[tokio::test]
async fn a_poll_that_cannot_be_judged_is_forwarded_unchanged() {
    let site = Site::start().await;
    let mut runner = site.connect().await;
    let nested = "[".repeat(30_000);
    for body in [
        "",
        "not json",
        r#"["a", "b"]"#,
        r#"{"token":"a"}"#,
        r#"{"last_update":"b"}"#,
        r#"{"token":"","last_update":"b"}"#,
        r#"{ "token" : "a", "last_update" : "" }"#,
        r#"{"token":7,"last_update":"b"}"#,
        r#"{"token":"a","last_update":{}}"#,
        &format!(r#"{{"info":{nested}"#),
    ] {
        runner.send(post(POLL_PATH, &[], body)).await;
        assert_eq!(site.puma.next().await.no_job().await.text(), body);
        runner.read().await.assert_poll_answer(204);
    }
}

#[tokio::test]
async fn a_poll_whose_key_is_absent_or_different_gets_gitlabs_answer() {
    let (site, token) = (Site::start().await, Token::numbered(1));
    let mut runner = site.send(poll_request(&token)).await;
    site.puma.next().await.no_job().await;
    let answer = runner.read().await;
    answer.assert_poll_answer(204);
    assert_eq!(answer.header("x-gitlab-last-update"), Some("from-gitlab"));

    site.tick(&token).await;
    runner.send(poll_request(&token)).await;
    site.puma.next().await.job(7).await;
    let answer = runner.read().await;
    answer.assert_poll_answer(201);
    assert_eq!(answer.header("content-type"), Some("application/json"));
    assert_eq!(answer.text(), r#"{"id":7,"token":"job-token"}"#);

    let changed = [("status", "already-changed")];
    assert_eq!(site.metric(HANDLER_REQUESTS, &changed).await, 2);
    site.workhorse.assert_untouched();
}

#[tokio::test]
async fn a_tick_releases_the_polls_of_that_runner_alone() {
    let site = Site::start().await;
    let (ticked, other) = (Token::numbered(1), Token::numbered(2));
    let managers = [site.park(&ticked).await, site.park(&ticked).await];
    let _bystander = site.park(&other).await;

    site.tick(&ticked).await;
    for mut manager in managers {
        manager.read().await.assert_released();
    }
    site.wait_for_parked(1).await;
    site.puma.assert_untouched();
    let woken = [("status", "seen-change")];
    assert_eq!(site.metric(HANDLER_REQUESTS, &woken).await, 2);
}

#[tokio::test]
async fn a_poll_that_nothing_wakes_gets_204_after_the_poll_duration() {
    let site = Site::setup()
        .args(["--poll-duration", "300ms"])
        .start()
        .await;
    let token = Token::numbered(1);
    site.know(&token).await;
    let mut runner = site.connect().await;
    for _ in 0..2 {
        let sent = Instant::now();
        runner.ask(poll_request(&token)).await.assert_released();
        assert!(sent.elapsed() >= Duration::from_millis(300));
    }
    site.puma.assert_untouched();
    let expired = [("status", "timeout")];
    assert_eq!(site.metric(HANDLER_REQUESTS, &expired).await, 2);
}

#[tokio::test]
async fn past_the_limit_of_parked_polls_a_poll_gets_204_at_once() {
    let site = Site::setup()
        .config("limits.parked_polls = 1")
        .start()
        .await;
    let token = Token::numbered(1);
    let parked = site.park(&token).await;
    let mut turned_away = site.send(poll_request(&token)).await;
    turned_away.read().await.assert_released();
    let refused = [("reason", "parked-polls")];
    assert_eq!(site.metric("paddock_refusals_total", &refused).await, 1);

    drop(parked);
    site.wait_for_parked(0).await;
    site.park(&token).await;
}

#[tokio::test]
async fn with_no_endpoint_to_connect_to_a_poll_gets_503_and_readiness_holds() {
    let closed = Port::reserve().unwrap();
    let url = format!("http://{}", closed.addr());
    let site = Site::setup().args(["--jobs-upstream", &url]).start().await;
    let mut runner = site.send(poll_request(&Token::numbered(1))).await;
    let answer = runner.read().await;
    answer.assert_poll_answer(503);
    assert_eq!(answer.header("retry-after"), Some("1"));
    assert!(site.pod.is_ready().await);
}

#[tokio::test]
async fn a_written_poll_gets_502_or_504_and_is_never_replayed() {
    let setup = Site::setup().config("jobs_upstream.header_timeout = '1s'");
    let (site, token) = (setup.start().await, Token::numbered(1));
    let mut runner = site.send(poll_request(&token)).await;
    drop(site.puma.next().await);
    runner.read().await.assert_poll_answer(502);

    runner.send(poll_request(&token)).await;
    let _unanswered = site.puma.next().await;
    runner.read().await.assert_poll_answer(504);
    site.puma.assert_untouched();
}

#[tokio::test]
async fn gitlabs_own_refusals_pass_through() {
    let site = Site::start().await;
    let mut runner = site.connect().await;
    for status in [403, 409, 429, 500] {
        runner.send(poll_request(&Token::numbered(1))).await;
        let call = site.puma.next().await;
        call.answer(status, &["Retry-After: 60"], "{}").await;
        let answer = runner.read().await;
        answer.assert_poll_answer(status);
        assert_eq!(answer.header("retry-after"), Some("60"));
    }
}

#[tokio::test]
async fn both_poll_routes_park_under_a_relative_url_root() {
    let setup = Site::setup().config("relative_url_root = '/gitlab'");
    let (site, token) = (setup.start().await, Token::numbered(1));
    let body = poll_body(&token, Some("current"));
    let mut runners = Vec::new();
    for path in [POLL_PATH, JOB_ROUTER_POLL_PATH] {
        let mut runner = site.connect().await;
        site.pass(&mut runner, post(path, &[], &body)).await;
        let request = post(&format!("/gitlab{path}?x=1"), &[], &body);
        site.park_with(&mut runner, &token, request).await;
        runners.push(runner);
    }
}

#[tokio::test]
async fn a_jobs_pool_that_long_polls_is_reported() {
    let site = Site::start().await;
    let mut runner = site.send(poll_request(&Token::numbered(1))).await;
    let call = site.puma.next().await;
    call.answer(204, &["Gitlab-Ci-Builds-Polling: yes"], "")
        .await;
    runner.read().await.assert_poll_answer(204);
    site.wait_for_log("point --jobs-upstream at Puma").await;
    let reported = site.metric("paddock_upstream_long_polls_total", &[]);
    assert_eq!(reported.await, 1);
}

#[tokio::test]
async fn without_redis_or_a_default_pool_polls_are_forwarded_and_the_rest_gets_404() {
    let puma = Upstream::start().await;
    let pod = Pod::launch(PADDOCK).args(["--jobs-upstream", &puma.url]);
    let pod = pod.start().await.unwrap();
    assert!(pod.process().log().contains("polls are only forwarded"));

    let mut runner = Socket::connect(pod.addr()).await;
    runner.send(poll_request(&Token::numbered(1))).await;
    puma.next().await.no_job().await;
    runner.read().await.assert_poll_answer(204);
    let other = runner.ask(post("/api/v4/jobs/1", &[], "")).await;
    assert_eq!(other.status(), 404);
    puma.assert_untouched();
}

#[tokio::test]
async fn without_a_jobs_pool_polls_use_the_default_pool() {
    let workhorse = Upstream::start().await;
    let pod = Pod::launch(PADDOCK).args(["--upstream", &workhorse.url]);
    let pod = pod.start().await.unwrap();
    let mut runner = Socket::connect(pod.addr()).await;
    runner.send(poll_request(&Token::numbered(1))).await;
    workhorse.next().await.job(1).await;
    runner.read().await.assert_poll_answer(201);
}
