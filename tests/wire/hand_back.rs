//! A job that certainly reached no runner goes back to GitLab, and no other job does.

use std::time::Duration;

use paddock_bench::{Token, fleet::poll_body};
use tokio::net::TcpSocket;

use crate::support::{Call, Site, Socket, frames, poll_request};

const HANDED_BACK: &str = "paddock_jobs_handed_back_total";

/// A poll that GitLab is working on, and whose runner has hung up.
async fn abandoned(site: &Site) -> Call {
    let runner = site.send(poll_request(&Token::numbered(1))).await;
    let call = site.puma.next().await;
    runner.hang_up().await;
    call
}

#[tokio::test]
async fn gitlab_is_told_in_the_words_that_make_it_retry() {
    let site = Site::start().await;
    abandoned(&site).await.job(42).await;
    let update = site.expect_hand_back(42).await;
    assert_eq!(update.header("host"), Some("gitlab.test"));
    assert_eq!(update.header("job-token"), Some("job-token"));

    let line = site.wait_for_log("handed a job back").await;
    assert_eq!(
        (&line["job_id"], &line["runner"]),
        (&42.into(), &"00000001".into())
    );
    assert_eq!(site.metric(HANDED_BACK, &[("result", "ok")]).await, 1);
    assert!(!site.pod.process().log().contains("job-token"));
    site.workhorse.assert_untouched();
}

#[tokio::test]
async fn a_failure_is_retried_and_a_refusal_is_not() {
    let site = Site::start().await;
    abandoned(&site).await.job(42).await;
    drop(site.puma.next().await);
    site.puma.next().await.answer(503, &[], "").await;
    site.puma.next().await.answer(403, &[], "").await;

    let line = site.wait_for_log("not handed back").await;
    assert_eq!(line["error"], "GitLab answered 403 Forbidden");
    assert_eq!(site.metric(HANDED_BACK, &[("result", "error")]).await, 1);
    site.puma.assert_untouched();
}

#[tokio::test]
async fn a_repeat_after_a_lost_answer_finds_the_job_failed_and_that_settles_it() {
    let site = Site::start().await;
    abandoned(&site).await.job(42).await;
    drop(site.puma.next().await);
    site.puma
        .next()
        .await
        .answer(403, &["Job-Status: failed"], "")
        .await;
    site.wait_for_log("handed a job back").await;
    assert_eq!(site.metric(HANDED_BACK, &[("result", "error")]).await, 0);
}

#[tokio::test]
async fn a_job_that_has_only_begun_to_come_is_handed_back_before_the_drain_runs_out() {
    let setup = Site::setup().args(["--drain-delay", "0s", "--drain-timeout", "4s"]);
    let site = setup.start().await;
    let mut runner = site.send(poll_request(&Token::numbered(1))).await;
    let mut call = site.puma.next().await;
    let start = r#"{"id":42,"token":"job-token","ste"#;
    call.socket
        .send(format!(
            "HTTP/1.1 201 Created\r\nContent-Length: 999\r\n\r\n{start}"
        ))
        .await;
    site.terminate().await;
    site.expect_hand_back(42).await;
    runner.read().await.assert_released();
    assert!(site.exited().await.success());
    let line = site.wait_for_log("access").await;
    assert_eq!(
        (&line["job_id"], &line["poll_outcome"]),
        (&42.into(), &"drained".into())
    );
}

#[tokio::test]
async fn a_drain_waits_for_the_hand_back() {
    let site = Site::setup().args(["--drain-delay", "0s"]).start().await;
    let call = abandoned(&site).await;
    site.terminate().await;
    call.job(42).await;
    let mut update = site.puma.next().await;
    update.socket.assert_quiet(Duration::from_millis(800)).await;
    update.ok().await;
    assert!(site.exited().await.success());
    site.wait_for_log("handed a job back").await;
}

#[tokio::test]
async fn a_job_that_its_runner_takes_only_part_of_is_handed_back() {
    let site = Site::start().await;
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut runner = Socket::new(socket.connect(site.pod.addr()).await.unwrap());
    runner.send(poll_request(&Token::numbered(1))).await;
    site.puma.next().await.large_job(42, 16 << 20).await;
    assert_eq!(runner.read_head().await.status(), 201);
    drop(runner);
    site.expect_hand_back(42).await;
}

#[tokio::test]
async fn a_job_that_was_written_whole_is_not_handed_back_though_its_runner_leaves() {
    let site = Site::setup().args(["--drain-delay", "0s"]).start().await;
    let mut runner = site.send(poll_request(&Token::numbered(1))).await;
    site.puma.next().await.job(42).await;
    runner.read_head().await;
    drop(runner);
    site.terminate().await;
    assert!(site.exited().await.success());
    site.puma.assert_untouched();
}

#[tokio::test]
async fn with_the_setting_off_the_job_is_only_reported() {
    let config = "poll.hand_back = false\ndrain.delay = '0s'";
    let site = Site::setup().config(config).start().await;
    abandoned(&site).await.job(42).await;
    assert_eq!(site.wait_for_log("not delivered").await["level"], "error");
    site.terminate().await;
    assert!(site.exited().await.success());
    site.puma.assert_untouched();
}

#[tokio::test]
async fn a_written_poll_with_no_known_answer_is_counted_and_logged_with_its_runner() {
    let setup = Site::setup().args(["--drain-delay", "0s", "--drain-timeout", "500ms"]);
    let site = setup.start().await;
    let mut runner = site.send(poll_request(&Token::numbered(1))).await;
    site.puma
        .next()
        .await
        .answer_with("HTTP/1.1 201 Created\r\nbroken\r\n\r\n")
        .await;
    runner.read().await.assert_poll_answer(502);
    assert_eq!(
        site.wait_for_log("no usable answer").await["runner"],
        "00000001"
    );
    assert_eq!(site.metric("paddock_unanswered_polls_total", &[]).await, 1);

    runner.send(poll_request(&Token::numbered(1))).await;
    let _cut_by_the_drain = site.puma.next().await;
    site.terminate().await;
    site.exited().await;
    assert_eq!(
        site.pod.process().log().matches("no usable answer").count(),
        2
    );
}

#[tokio::test]
async fn a_job_that_is_still_unsent_is_handed_back_before_the_drain_runs_out() {
    let setup = Site::setup().args(["--drain-delay", "0s", "--drain-timeout", "4s"]);
    let site = setup.start().await;
    let poll = frames::poll(1, &poll_body(&Token::numbered(1), None));
    let mut runners = Vec::new();
    for request in [
        poll_request(&Token::numbered(1)).into(),
        [frames::settings(&[]), poll].concat(),
    ] {
        runners.push(site.send(request).await);
        site.puma.next().await.large_job(42, 16 << 20).await;
    }
    site.terminate().await;
    site.expect_hand_back(42).await;
    let _unanswered = site.puma.next().await;
    assert_eq!(site.exited().await.code(), Some(1));
    assert_eq!(
        site.wait_for_log("not handed back").await["error"],
        "the process is exiting"
    );
}
