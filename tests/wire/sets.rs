//! The metrics of runner sets, from the runners' sockets.

use paddock_bench::Token;

use crate::support::{Site, poll_request};

const SET: &[(&str, &str)] = &[("set", "00000001")];
const BACKLOG: &str = "paddock_set_backlog";

async fn take_job(site: &Site, token: &Token, description: &str) {
    let mut runner = site.send(poll_request(token)).await;
    let headers = ["Content-Type: application/json"];
    let call = site.puma.next().await;
    call.answer(201, &headers, description).await;
    runner.read().await.assert_poll_answer(201);
}

/// Returns once the set's only manager has been ticked, and has no poll open.
async fn park_and_tick(site: &Site, token: &Token) {
    let mut runner = site.park(token).await;
    assert_eq!(site.metric("paddock_set_idle_managers", SET).await, 1);
    site.tick(token).await;
    runner.read().await;
    site.wait_for_metric(BACKLOG, SET, 1).await;
    assert_eq!(site.metric("paddock_set_idle_managers", SET).await, 0);
}

#[tokio::test]
async fn the_backlog_of_a_set_grows_while_all_its_managers_are_busy() {
    let (site, token) = (Site::start().await, Token::numbered(1));
    park_and_tick(&site, &token).await;
    let job = r#"{"id":1,"job_info":{"queue_size":5,"time_in_queue_seconds":42}}"#;
    take_job(&site, &token, job).await;
    assert_eq!(site.metric(BACKLOG, SET).await, 4);
    assert_eq!(site.metric("paddock_set_jobs_total", SET).await, 1);
    let waited = site.metric("paddock_set_job_wait_seconds_sum", SET).await;
    assert_eq!(waited, 42);

    site.tick(&token).await;
    site.wait_for_metric(BACKLOG, SET, 5).await;
}

#[tokio::test]
async fn without_gitlabs_queue_fields_jobs_are_counted_off() {
    let (site, token) = (Site::start().await, Token::numbered(1));
    park_and_tick(&site, &token).await;
    site.tick(&token).await;
    site.wait_for_metric(BACKLOG, SET, 2).await;
    take_job(&site, &token, r#"{"id":1}"#).await;
    assert_eq!(site.metric(BACKLOG, SET).await, 1);
    let timed = site.metric("paddock_set_job_wait_seconds_count", SET).await;
    assert_eq!(timed, 0, "either tick may have been this job's");
}

#[tokio::test]
async fn without_gitlabs_queue_fields_a_lone_tick_times_its_job() {
    let (site, token) = (Site::start().await, Token::numbered(1));
    park_and_tick(&site, &token).await;
    take_job(&site, &token, r#"{"id":1}"#).await;
    let timed = site.metric("paddock_set_job_wait_seconds_count", SET).await;
    assert_eq!(timed, 1);
}
