//! What Paddock asks of Redis, by Redis's own count.

use paddock_bench::{
    Token,
    fleet::{POLL_PATH, poll_body},
    runner_tokens, wait,
};

use super::rig::{SUBSCRIPTIONS, calls, channel, channels, forwarded, nameless, run};
use crate::support::{Site, poll_request, post};

/// Leaves only the commands that polls cause.
const NO_ROUTINE: &str = "redis.ping_interval = '1h'\nredis.reread_interval = '1h'\n";

#[tokio::test]
async fn any_number_of_polls_and_threads_share_two_connections() {
    let config = format!("threads = 4\n{NO_ROUTINE}");
    let site = Site::setup().config(config).start().await;
    let mut runners = Vec::new();
    for token in runner_tokens(50) {
        site.know(&token).await;
        for _ in 0..2 {
            runners.push(site.send(poll_request(&token)).await);
        }
    }
    site.wait_for_parked(100).await;

    // The one that asks is the third, and those that stored the keys take a moment to close.
    let clients = async || run::<String>(&site.redis, "CLIENT LIST").await;
    let are_two = async || clients().await.lines().count() == 3;
    wait::until("two connections", are_two).await.unwrap();
    let clients = clients().await;
    assert_eq!(clients.matches(" sub=50 psub=0 ").count(), 1, "{clients}");
    assert_eq!(clients.matches(" cmd=mget ").count(), 1, "{clients}");
}

#[tokio::test]
async fn a_steady_re_poll_costs_no_command() {
    let config = format!("poll.duration = '10ms'\n{NO_ROUTINE}");
    let (site, token) = (
        Site::setup().config(config).start().await,
        Token::numbered(1),
    );
    site.know(&token).await;
    let mut runner = site.connect().await;
    runner.ask(poll_request(&token)).await.assert_released();

    let before = calls(&site.redis).await;
    for _ in 0..10 {
        runner.ask(poll_request(&token)).await.assert_released();
    }
    assert_eq!(calls(&site.redis).await, before);
}

#[tokio::test]
async fn a_poll_that_a_tick_has_made_stale_costs_no_read_on_its_own_pod_or_after_a_recall() {
    let site = Site::setup().config(NO_ROUTINE).start().await;
    let (woken, recalled) = (nameless(1), nameless(2));
    let mut runner = site.park(&woken).await;
    site.tick(&woken).await;
    runner.read().await.assert_released();

    let before = calls(&site.redis).await;
    let (agent, target) = (
        "User-Agent: gitlab-runner 19.4.0",
        format!("{POLL_PATH}?recall=1"),
    );
    let from_another_pod = post(&target, &[agent], &poll_body(&recalled, Some("current")));
    for (job, request) in [(1, poll_request(&woken)), (2, from_another_pod)] {
        runner.send(request).await;
        site.puma.next().await.job(job).await;
        runner.read().await.assert_poll_answer(201);
    }
    assert_eq!(calls(&site.redis).await, before);
}

#[tokio::test]
async fn a_draining_pod_ends_its_subscriptions_before_it_closes_the_connection() {
    let config = "redis.linger = '1h'\ndrain = { delay = '1h', timeout = '2h' }";
    let site = Site::setup().config(config).start().await;
    let _runner = site.park(&nameless(1)).await;
    site.terminate().await;
    let none = async || channels(&site.redis).await.is_empty();
    wait::until("no subscription", none).await.unwrap();
    assert!(site.pod.process().exit_status().is_none());
}

#[tokio::test]
async fn a_made_up_token_costs_one_read_and_leaves_nothing() {
    let site = Site::setup().config(NO_ROUTINE).start().await;
    run::<()>(&site.redis, "CONFIG RESETSTAT").await;
    let awkward = ["*", "a b\\r\\nFLUSHALL\\r\\n", "é\u{0}"].map(Token::from);
    for token in runner_tokens(7).chain(awkward) {
        forwarded(&site, &token).await.read().await;
    }
    // No real token is this long, so it is not even read.
    let long = Token::from("t".repeat(2000).as_str());
    forwarded(&site, &long).await.read().await;

    assert_eq!(calls(&site.redis).await, [("mget".into(), 10)].into());
    let watchers = "gitlab_workhorse_keywatcher_keywatchers";
    assert_eq!(site.metric(watchers, &[]).await, 0);
    assert_eq!(site.metric(SUBSCRIPTIONS, &[]).await, 0);
}

#[tokio::test]
async fn a_subscription_ends_once_it_has_lingered_but_not_while_a_poll_needs_it() {
    let config = "redis.linger = '50ms'";
    let site = Site::setup().config(config).start().await;
    let (leaves, stays) = (nameless(1), nameless(2));
    let mut staying = site.park(&stays).await;
    drop([site.park(&stays).await, site.park(&leaves).await]);

    let only_one = async || channels(&site.redis).await == [channel(&stays)];
    wait::until("one subscription", only_one).await.unwrap();
    site.tick(&stays).await;
    staying.read().await.assert_released();

    let none = async || channels(&site.redis).await.is_empty();
    wait::until("no subscription", none).await.unwrap();
    assert_eq!(site.metric(SUBSCRIPTIONS, &[]).await, 0);
}

#[tokio::test]
async fn paddock_never_writes_nor_extends_a_keys_life() {
    let config = "redis = { linger = '0s', reread_interval = '20ms', ping_interval = '20ms' }";
    let (site, token) = (Site::setup().config(config).start().await, nameless(1));
    site.know(&token).await;
    run::<()>(&site.redis, "CONFIG RESETSTAT").await;

    forwarded(&site, &Token::numbered(2)).await.read().await;
    let runner = site.send(poll_request(&token)).await;
    site.wait_for_parked(1).await;
    drop(runner);
    let has_run_its_course = async || {
        let calls = calls(&site.redis).await;
        calls.contains_key("unsubscribe") && calls.contains_key("ping")
    };
    wait::until("the subscription to end", has_run_its_course)
        .await
        .unwrap();

    let commands: Vec<_> = calls(&site.redis).await.into_keys().collect();
    assert_eq!(
        commands,
        ["hello", "mget", "ping", "subscribe", "unsubscribe"]
    );
}

#[tokio::test]
async fn notifications_for_other_runners_never_reach_the_pod() {
    let (site, token) = (Site::start().await, Token::numbered(0));
    let mut runner = site.park(&token).await;
    let mut noise = redis::pipe();
    for other in runner_tokens(1000).skip(1) {
        noise.publish(channel(&other), "new");
    }
    let mut redis = site.redis.connect().await.unwrap();
    let receivers: Vec<u64> = noise.query_async(&mut redis).await.unwrap();
    assert_eq!(receivers, [0; 999]);

    site.tick(&token).await;
    runner.read().await.assert_released();
    let messages = "gitlab_workhorse_keywatcher_total_messages";
    site.wait_for_metric(messages, &[], 1).await;
}
