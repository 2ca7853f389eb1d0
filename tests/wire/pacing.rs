//! While GitLab or Redis fails, answers are held so that runners do not hammer GitLab.

use std::time::Duration;

use paddock_bench::Token;

use crate::support::{Site, Socket, poll_request};

const ENDLESS: &str = "poll = { outage_hold = '1h', duration = '1h' }\n";
const MOMENT: Duration = Duration::from_millis(200);

async fn answered(site: &Site, status: u16, headers: &[&str]) -> Socket {
    let runner = site.send(poll_request(&Token::numbered(1))).await;
    site.puma.next().await.answer(status, headers, "").await;
    runner
}

#[tokio::test]
async fn a_run_of_errors_is_held_until_gitlab_recovers_with_redis_or_without() {
    for is_redis_away in [false, true] {
        let site = Site::setup().config(ENDLESS).start().await;
        if is_redis_away {
            site.redis.stop().await.unwrap();
        }
        for _ in 0..4 {
            answered(&site, 500, &[])
                .await
                .read()
                .await
                .assert_poll_answer(500);
        }
        let mut held = answered(&site, 503, &[]).await;
        held.assert_quiet(MOMENT).await;

        for id in 1..=5 {
            let mut runner = site.send(poll_request(&Token::numbered(2))).await;
            site.puma.next().await.job(id).await;
            runner.read().await.assert_poll_answer(201);
        }
        held.read().await.assert_poll_answer(503);
    }
}

#[tokio::test]
async fn a_429_is_held_unless_the_runner_is_told_to_wait_as_long_itself() {
    let site = Site::start().await;
    let mut held = answered(&site, 429, &["Retry-After: 1"]).await;
    let mut told = answered(&site, 429, &["Retry-After: 60"]).await;
    told.read().await.assert_poll_answer(429);
    held.assert_quiet(MOMENT).await;
    site.terminate().await;
    held.read().await.assert_poll_answer(429);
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
