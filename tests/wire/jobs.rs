//! No job is lost: once a poll is written upstream, only GitLab answers it.

use std::time::Duration;

use paddock_bench::{
    Token,
    fleet::{self, Fleet},
    gitlab::{self, GitLab, Store, Tag},
    net::Address,
    process::{Pod, Redis, Signal},
    runner_tokens, wait,
};

use crate::support::{PADDOCK, Site, poll_request};

const UNDELIVERED: &str = "paddock_undelivered_jobs_total";

#[tokio::test]
async fn neither_the_poll_duration_nor_a_drain_cuts_a_forwarded_poll() {
    let setup = Site::setup().args(["--poll-duration", "100ms", "--drain-delay", "0s"]);
    let site = setup.start().await;
    let mut runner = site.send(poll_request(&Token::numbered(1))).await;
    let call = site.puma.next().await;
    runner.assert_quiet(Duration::from_millis(300)).await;
    site.terminate().await;
    runner.assert_quiet(Duration::from_millis(800)).await;

    call.job(7).await;
    let answer = runner.read().await;
    answer.assert_poll_answer(201);
    assert!(answer.closes() && answer.text().contains(r#""id":7"#));
    assert!(site.exited().await.success());
    assert!(!site.pod.process().log().contains("not delivered"));
}

#[tokio::test]
async fn a_job_whose_runner_left_is_awaited_and_reported_by_id() {
    let site = Site::start().await;
    let runner = site.send(poll_request(&Token::numbered(1))).await;
    let mut call = site.puma.next().await;
    drop(runner);
    site.wait_for_metric("paddock_connections", &[], 0).await;
    call.socket.assert_quiet(Duration::from_millis(100)).await;

    call.job(42).await;
    assert_eq!(site.wait_for_log("not delivered").await["job_id"], 42);
    assert_eq!(site.metric(UNDELIVERED, &[]).await, 1);
    assert!(!site.pod.process().log().contains("job-token"));
}

#[tokio::test]
async fn the_exit_waits_to_report_a_job_whose_runner_left() {
    let site = Site::setup().args(["--drain-delay", "0s"]).start().await;
    let runner = site.send(poll_request(&Token::numbered(1))).await;
    let mut call = site.puma.next().await;
    drop(runner);
    site.terminate().await;
    call.socket.assert_quiet(Duration::from_millis(800)).await;
    call.job(42).await;
    site.expect_hand_back(42).await;
    assert!(site.exited().await.success());
    assert_eq!(site.wait_for_log("not delivered").await["job_id"], 42);
}

#[tokio::test]
async fn a_job_that_gitlab_cuts_short_is_a_502_and_is_reported() {
    let site = Site::start().await;
    let mut runner = site.send(poll_request(&Token::numbered(1))).await;
    let mut call = site.puma.next().await;
    let cut = "HTTP/1.1 201 Created\r\nContent-Length: 99\r\n\r\n{\"id\":42,\"tok";
    call.socket.send(cut).await;
    drop(call);
    runner.read().await.assert_poll_answer(502);
    assert_eq!(site.wait_for_log("not delivered").await["job_id"], 42);
}

#[tokio::test]
async fn a_runner_that_left_as_its_turn_came_is_not_forwarded() {
    let site = Site::setup()
        .args(["--jobs-concurrency", "1"])
        .start()
        .await;
    let _first = site.send(poll_request(&"inside".into())).await;
    let inside = site.puma.next().await;
    let runner = site.send(poll_request(&Token::numbered(1))).await;
    site.wait_for_metric("gitlab_workhorse_queueing_waiting", &[], 1)
        .await;
    // Both pieces of news are waiting when the process next looks.
    site.freeze().await;
    inside.no_job().await;
    runner.hang_up().await;
    site.pod.process().signal(Signal::CONT);

    let left = [("outcome", "runner-left")];
    site.wait_for_metric("paddock_polls_total", &left, 1).await;
    site.puma.assert_untouched();
}

#[tokio::test]
async fn a_fleet_gets_every_job_once_in_either_mode() {
    for mode in ["release", "recall"] {
        let redis = Redis::start().await.unwrap();
        let store = Store::redis(&redis.url()).unwrap();
        let gitlab = GitLab::new(store, gitlab::Options::default());
        gitlab.register(runner_tokens(20), Tag::default());
        let puma = gitlab.listen(&Address::ANY_PORT).unwrap();
        let pod = Pod::launch(PADDOCK)
            .args(["--upstream", &puma.url(), "--redis", &redis.url()])
            .args(["--on-wake", mode]);
        let pod = pod.start().await.unwrap();
        let options = fleet::Options {
            check_interval: Duration::from_millis(50),
            job_duration: Duration::ZERO,
        };
        let fleet = Fleet::start(pod.addr().into(), runner_tokens(20), options);
        pod.wait_for_parked(20).await.unwrap();

        let mut queued = Vec::new();
        for _ in 0..30 {
            queued.push(gitlab.queue_job(Tag::default()).await);
        }
        let taken = async || fleet.receipts().len() >= queued.len();
        wait::until("every job", taken).await.unwrap();
        pod.wait_for_parked(20).await.unwrap();
        let mut received: Vec<_> = fleet.receipts().iter().map(|got| got.job).collect();
        received.sort();
        assert_eq!(received, queued);
        assert_eq!(pod.metrics().await.unwrap().sum(UNDELIVERED, &[]), 0.0);
    }
}
