//! Changes that are easy to miss.

use paddock_bench::{Token, process::Redis};
use tokio::select;

use super::{
    relay::Relay,
    rig::{channel, connected, forwarded, run},
};
use crate::support::{Site, poll_request};

#[tokio::test]
async fn a_tick_at_any_point_on_the_way_to_parking_is_noticed() {
    let redis = Redis::start().await.unwrap();
    let relay = Relay::start(redis.addr()).await;
    // With no routine traffic, every message belongs to the poll, and no re-read covers for a loss.
    let config = "redis.ping_interval = '1h'\nredis.reread_interval = '1h'\nredis.timeout = '1h'\n\
                  poll.outage_hold = '0s'\n";
    let site = connected(redis, &(relay.config() + config)).await;

    // A read, the subscription and a second read, each with its answer.
    for passing in 0..6 {
        let token = Token::numbered(passing);
        site.know(&token).await;
        relay.hold_after(passing);
        let mut runner = site.send(poll_request(&token)).await;
        relay.wait_until_holding().await;
        site.tick(&token).await;
        relay.heal();

        let gitlab = async {
            site.puma.next().await.no_job().await;
            std::future::pending().await
        };
        let answer = select! { answer = runner.read() => answer, never = gitlab => never };
        answer.assert_poll_answer(204);
    }
}

#[tokio::test]
async fn the_re_read_finds_expiry_and_deletion_and_the_next_poll_reaches_gitlab() {
    let config = "redis.reread_interval = '20ms'";
    let site = Site::setup().config(config).start().await;
    let _untouched = site.park(&Token::numbered(0)).await;
    for (token, command) in [(1, "PEXPIRE KEY 1"), (2, "DEL KEY")] {
        let token = Token::numbered(token);
        let mut runner = site.park(&token).await;
        run::<()>(&site.redis, &command.replace("KEY", &token.queue_key())).await;
        runner.read().await.assert_released();
        forwarded(&site, &token)
            .await
            .read()
            .await
            .assert_poll_answer(204);
        site.wait_for_parked(1).await;
    }
}

#[tokio::test]
async fn a_late_notification_is_not_taken_for_the_keys_value() {
    let (site, token) = (Site::start().await, Token::numbered(1));
    let mut runner = site.park(&token).await;
    // GitLab has stored a newer value by the time it publishes the one that the runner has.
    let current: String = run(&site.redis, &format!("GET {}", token.queue_key())).await;
    run::<()>(&site.redis, &format!("SET {} newer", token.queue_key())).await;
    run::<()>(
        &site.redis,
        &format!("PUBLISH {} {current}", channel(&token)),
    )
    .await;
    runner.read().await.assert_released();

    forwarded(&site, &token)
        .await
        .read()
        .await
        .assert_poll_answer(204);
}
