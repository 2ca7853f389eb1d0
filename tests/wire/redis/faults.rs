//! A Redis that dies, freezes, restarts, drops out of reach, refuses, or is the wrong one.

use std::time::{Duration, Instant};

use paddock_bench::{
    Token,
    fleet::{POLL_PATH, poll_body},
    process::Redis,
    wait,
};

use super::{
    relay::{Fault, Relay},
    rig::{
        CONNECTIONS, FAULTS, POLLS, QUICK_TO_NOTICE, SUBSCRIPTIONS, UP, assert_parks_and_wakes,
        calls, channel, connected, forwarded, run, wait_for_at_least, wait_for_complaint,
    },
};
use crate::support::{Site, poll_request, post};

const ENDLESS_GAP: &str = "redis.max_gap = '1h'\n";
const MOMENT: Duration = Duration::from_millis(100);

/// Parks two polls, changes one's key while `fault` lasts, and expects only that one to wake.
async fn sits_out(fault: Fault, cause: &str) {
    let redis = Redis::start().await.unwrap();
    let relay = Relay::start(redis.addr()).await;
    let site = connected(redis, &(relay.config() + QUICK_TO_NOTICE + ENDLESS_GAP)).await;
    let (changed, unchanged) = (Token::numbered(1), Token::numbered(2));
    let (mut wakes, mut stays) = (site.park(&changed).await, site.park(&unchanged).await);

    relay.fail(fault);
    wait_for_at_least(&site, FAULTS, &[("cause", cause)], 1).await;
    site.tick(&changed).await;
    assert_eq!(site.metric(UP, &[]).await, 0);
    assert_eq!(site.pod.metrics().await.unwrap().parked(), 2);

    relay.heal();
    wakes.read().await.assert_released();
    stays.assert_quiet(MOMENT).await;
    site.tick(&unchanged).await;
    stays.read().await.assert_released();
    site.puma.assert_untouched();
}

#[tokio::test]
async fn after_a_short_gap_only_the_polls_whose_key_changed_are_released() {
    sits_out(Fault::Cut, "closed").await;
}

#[tokio::test]
async fn a_parked_poll_is_watched_again_even_if_gitlab_last_refused_its_token() {
    let redis = Redis::start().await.unwrap();
    let relay = Relay::start(redis.addr()).await;
    let site = connected(redis, &(relay.config() + QUICK_TO_NOTICE + ENDLESS_GAP)).await;
    let token = Token::numbered(1);
    let mut parked = site.park(&token).await;
    let first = post(POLL_PATH, &[], &poll_body(&token, None));
    let mut refused = site.send(first).await;
    site.puma.next().await.answer(403, &[], "").await;
    refused.read().await.assert_poll_answer(403);

    relay.fail(Fault::Cut);
    wait_for_at_least(&site, FAULTS, &[("cause", "closed")], 1).await;
    site.tick(&token).await;
    relay.heal();
    parked.read().await.assert_released();
}

#[tokio::test]
async fn a_network_that_silently_drops_everything_is_noticed() {
    sits_out(Fault::Silent, "timeout").await;
}

#[tokio::test]
async fn a_frozen_redis_is_noticed_and_used_again_once_it_thaws() {
    let config = format!("{QUICK_TO_NOTICE}{ENDLESS_GAP}");
    let (site, token) = (
        Site::setup().config(config).start().await,
        Token::numbered(1),
    );
    let mut runner = site.park(&token).await;

    site.redis.freeze();
    site.wait_for_metric(UP, &[], 0).await;
    wait_for_complaint(&site, "frozen").await;
    assert!(site.pod.is_ready().await);

    site.redis.thaw();
    site.wait_for_metric(SUBSCRIPTIONS, &[], 1).await;
    site.tick(&token).await;
    runner.read().await.assert_released();
}

#[tokio::test]
async fn a_redis_that_restarts_empty_releases_the_polls_and_is_used_again() {
    let mut site = Site::setup().config(ENDLESS_GAP).start().await;
    let mut runner = site.park(&Token::numbered(1)).await;
    site.redis.restart().await.unwrap();
    runner.read().await.assert_released();
    assert_parks_and_wakes(&site).await;
}

#[tokio::test]
async fn in_a_long_outage_parked_polls_get_204_a_few_at_a_time() {
    let site = Site::setup().config("redis.max_gap = '50ms'").start().await;
    let token = Token::numbered(1);
    site.know(&token).await;
    let mut runners = Vec::new();
    for _ in 0..50 {
        runners.push(site.send(poll_request(&token)).await);
    }
    site.wait_for_parked(50).await;

    let killed = Instant::now();
    site.redis.stop().await.unwrap();
    for runner in &mut runners {
        runner.read().await.assert_released();
    }
    // All 50 would fall in the first third of the spread once in 10^23 runs.
    assert!(killed.elapsed() > Duration::from_secs(1));
    site.wait_for_metric(POLLS, &[("outcome", "redis-lost")], 50)
        .await;
    site.puma.assert_untouched();
}

async fn without_redis(config: &str) -> Site {
    let site = Site::setup().config(config).start().await;
    site.redis.stop().await.unwrap();
    site.wait_for_metric(UP, &[], 0).await;
    site
}

#[tokio::test]
async fn while_redis_is_away_gitlabs_204_is_held_for_a_time() {
    let site = without_redis("poll.outage_hold = '400ms'").await;
    let sent = Instant::now();
    let answer = forwarded(&site, &Token::numbered(1)).await.read().await;
    assert!(sent.elapsed() >= Duration::from_millis(300));
    answer.assert_poll_answer(204);
    assert_eq!(answer.header("x-gitlab-last-update"), Some("from-gitlab"));
    assert_eq!(site.metric(POLLS, &[("outcome", "paced")]).await, 1);
}

#[tokio::test]
async fn a_held_204_blocks_neither_the_gate_nor_a_job_nor_the_drain() {
    let config = "poll = { outage_hold = '1h', duration = '1h' }\ngate.concurrency = 1\n\
                  drain.delay = '0s'";
    let site = without_redis(config).await;
    let mut held = forwarded(&site, &Token::numbered(1)).await;

    let mut lucky = site.send(poll_request(&Token::numbered(2))).await;
    site.puma.next().await.job(7).await;
    lucky.read().await.assert_poll_answer(201);
    held.assert_quiet(MOMENT).await;

    site.terminate().await;
    held.read().await.assert_poll_answer(204);
    assert!(site.exited().await.success());
}

#[tokio::test]
async fn a_poll_does_not_wait_for_a_silent_redis_and_nor_does_the_exit() {
    let config = "redis.timeout = '1h'\npoll.outage_hold = '0s'\n\
                  drain = { delay = '0s', timeout = '1h' }";
    let (site, token) = (
        Site::setup().config(config).start().await,
        Token::numbered(1),
    );
    let mut parked = site.park(&Token::numbered(2)).await;
    site.know(&token).await;
    site.redis.freeze();

    let sent = Instant::now();
    forwarded(&site, &token)
        .await
        .read()
        .await
        .assert_poll_answer(204);
    assert!(sent.elapsed() >= Duration::from_secs(1));

    site.terminate().await;
    parked.read().await.assert_released();
    assert!(site.exited().await.success());
}

#[tokio::test]
async fn a_subscriber_that_redis_evicts_misses_no_change() {
    let site = Site::setup().config(ENDLESS_GAP).start().await;
    let (noisy, changed) = (Token::numbered(1), Token::numbered(2));
    let (_stays, mut wakes) = (site.park(&noisy).await, site.park(&changed).await);

    // The first message passes the limit, so Redis closes the subscriber and sends neither.
    let mut burst = redis::pipe();
    let limit = ["SET", "client-output-buffer-limit", "pubsub 64kb 0 0"];
    burst.cmd("CONFIG").arg(&limit);
    burst.publish(channel(&noisy), "x".repeat(1 << 20));
    burst.set(changed.queue_key(), "new");
    burst.publish(channel(&changed), "new");
    let mut redis = site.redis.connect().await.unwrap();
    burst.atomic().exec_async(&mut redis).await.unwrap();

    wakes.read().await.assert_released();
    assert_eq!(site.metric(FAULTS, &[("cause", "closed")]).await, 1);
    site.wait_for_parked(1).await;
}

#[tokio::test]
async fn pings_keep_both_connections_from_being_dropped_as_idle() {
    let redis = Redis::start().await.unwrap();
    let relay = Relay::with_idle_limit(redis.addr(), Duration::from_secs(1)).await;
    let site = connected(redis, &(relay.config() + "redis.ping_interval = '100ms'")).await;

    // Twelve rounds on two connections outlast the limit.
    let has_outlasted = async || calls(&site.redis).await["ping"] > 2 * 12;
    wait::until("pings", has_outlasted).await.unwrap();
    assert_eq!(site.metric(CONNECTIONS, &[]).await, 2);
    assert_eq!(site.metric(FAULTS, &[]).await, 0);
}

#[tokio::test]
async fn no_poll_parks_on_a_refused_subscription_and_the_log_keeps_the_token_out() {
    let redis = Redis::start().await.unwrap();
    // Lets Paddock's own trial through, so that the refusal falls on a runner's channel.
    let acl = "ACL SETUSER narrow on >hush-hush +@all ~* resetchannels &*paddock-check*";
    run::<()>(&redis, acl).await;
    let url = format!("redis://narrow:hush-hush@{}", redis.addr());
    let config = format!("redis.url = '{url}'\npoll.outage_hold = '0s'\nlog.level = 'debug'");
    let (site, token) = (connected(redis, &config).await, Token::numbered(1));
    site.know(&token).await;

    for refusals in 1..=2 {
        site.wait_for_metric(UP, &[], 1).await;
        forwarded(&site, &token)
            .await
            .read()
            .await
            .assert_poll_answer(204);
        site.wait_for_metric(FAULTS, &[("cause", "refused")], refusals)
            .await;
    }
    let metrics = format!("{:?}", site.pod.metrics().await.unwrap());
    site.terminate().await;
    let log = site.pod.process().log();
    assert_eq!(log.matches("SUBSCRIBE was refused with NOPERM").count(), 1);
    for secret in [token.as_str(), "hush-hush"] {
        assert!(!log.contains(secret) && !metrics.contains(secret), "{log}");
    }
}

#[tokio::test]
async fn a_redis_that_lacks_gitlabs_values_is_reported_once() {
    let (site, token) = (Site::start().await, Token::numbered(1));
    let mismatches = "paddock_redis_mismatches_total";
    // A key that merely expired: GitLab answers with a new value.
    forwarded(&site, &token).await.read().await;
    assert_eq!(site.metric(mismatches, &[]).await, 0);

    for count in 1..=3 {
        let mut runner = site.send(poll_request(&token)).await;
        let still_current = ["X-GitLab-Last-Update: current"];
        site.puma.next().await.answer(204, &still_current, "").await;
        runner.read().await.assert_poll_answer(204);
        // The first makes the pod connect again, in case the name now leads elsewhere.
        site.wait_for_metric(CONNECTIONS, &[], 4).await;
        site.wait_for_metric(UP, &[], 1).await;
        assert_eq!(site.metric(mismatches, &[]).await, count);
    }
    site.terminate().await;
    assert_eq!(site.pod.process().log().matches("wrong Redis").count(), 1);
}

#[tokio::test]
async fn once_gitlab_is_known_to_have_left_nothing_parks_until_redis_shows_life() {
    let (site, moved, idle) = (Site::start().await, Token::numbered(1), Token::numbered(2));
    let mut parked = site.park(&idle).await;
    site.tick(&moved).await;
    let mut runner = site.send(poll_request(&moved)).await;
    let still_current = ["X-GitLab-Last-Update: current"];
    site.puma.next().await.answer(204, &still_current, "").await;
    runner.read().await.assert_poll_answer(204);

    parked.read().await.assert_released();
    site.wait_for_metric(CONNECTIONS, &[], 4).await;
    site.wait_for_metric(UP, &[], 1).await;
    parked.send(poll_request(&idle)).await;
    site.puma.next().await.job(7).await;
    parked.read().await.assert_poll_answer(201);

    // The key now holds what GitLab says.
    site.park(&moved).await;
}
