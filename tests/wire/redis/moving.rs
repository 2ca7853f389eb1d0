//! GitLab leaves a node that goes on answering: its name moves, or it is demoted.

use std::{mem, time::Duration};

use paddock_bench::{Token, net::Port, process::Redis, wait};
use tokio::task::JoinSet;

use super::{
    names::{Way, open},
    rig::{
        FAULTS, UP, assert_parks_and_wakes, channel, channels, connected, demote, documented_acl,
        forwarded, replicate, run, wait_for_complaint,
    },
    sentinel::{PASSWORD, Sentinel},
};
use crate::support::{Names, Site};

const QUICK: &str = "redis.ping_interval = '50ms'\nredis.max_gap = '1h'\n";
const BY_NAME: &str = "redis.url = 'redis://redis.test'\n";

/// Two primaries, which 127.0.0.2 and 127.0.0.3 lead to while the tasks are held.
async fn two_nodes() -> (Redis, Redis, JoinSet<()>) {
    let (old, new) = (Redis::start().await.unwrap(), Redis::start().await.unwrap());
    let mut tasks = JoinSet::new();
    open(([127, 0, 0, 2], 6379), Way::To(old.addr()), &mut tasks).await;
    open(([127, 0, 0, 3], 6379), Way::To(new.addr()), &mut tasks).await;
    (old, new, tasks)
}

async fn by_address(redis: Redis, config: &str) -> Site {
    let url = redis.url();
    connected(redis, &format!("{QUICK}redis.url = '{url}'\n{config}")).await
}

#[tokio::test]
async fn a_name_that_moves_is_followed_though_the_old_node_stays_a_primary() {
    Names::private(async |names| {
        let (old, new, _ways) = two_nodes().await;
        names.set("127.0.0.2 redis.test");
        let mut site = connected(old, &[QUICK, BY_NAME].concat()).await;
        let token = Token::numbered(1);
        let mut runner = site.park(&token).await;

        // The job comes before Paddock can know of the move.
        let _old = mem::replace(&mut site.redis, new);
        site.tick(&token).await;
        names.set("127.0.0.3 redis.test");
        runner.read().await.assert_released();
        assert_parks_and_wakes(&site).await;
        wait_for_complaint(&site, "has moved from 127.0.0.2:6379 to 127.0.0.3:6379").await;
        assert_eq!(site.metric(FAULTS, &[("cause", "failover")]).await, 1);
    })
    .await;
}

#[tokio::test]
async fn a_name_that_moves_only_after_the_demotion_is_followed() {
    Names::private(async |names| {
        let ((old, new, _ways), nowhere) = (two_nodes().await, Port::reserve().unwrap());
        names.set("127.0.0.2 redis.test");
        let mut site = connected(old, &[QUICK, BY_NAME].concat()).await;
        let token = Token::numbered(1);
        let mut runner = site.park(&token).await;

        let old = mem::replace(&mut site.redis, new);
        demote(&old, &nowhere).await;
        site.wait_for_metric(UP, &[], 0).await;
        site.tick(&token).await;
        names.set("127.0.0.3 redis.test");
        runner.read().await.assert_released();
        assert_parks_and_wakes(&site).await;
    })
    .await;
}

#[tokio::test]
async fn a_name_that_stops_resolving_or_gains_an_address_has_not_moved() {
    Names::private(async |names| {
        let (old, _new, _ways) = two_nodes().await;
        names.set("127.0.0.2 redis.test");
        let site = connected(old, &[QUICK, BY_NAME].concat()).await;

        names.set("");
        site.wait_for_log("keeping the last answer").await;
        assert_eq!(site.metric(FAULTS, &[]).await, 0);

        run::<()>(&site.redis, "CLIENT KILL TYPE normal").await;
        site.wait_for_metric(FAULTS, &[], 1).await;
        site.wait_for_metric(UP, &[], 1).await;

        names.set("127.0.0.3 redis.test\n127.0.0.2 redis.test");
        let mut runner = site.park(&Token::numbered(1)).await;
        runner.assert_quiet(Duration::from_millis(300)).await;
        assert_eq!(site.metric(FAULTS, &[]).await, 1);
    })
    .await;
}

#[tokio::test]
async fn under_a_name_for_all_nodes_the_primary_is_followed() {
    Names::private(async |names| {
        let (old, new, _ways) = two_nodes().await;
        replicate(&new, &old).await;
        names.set("127.0.0.2 redis.test\n127.0.0.3 redis.test");
        let mut site = connected(old, &[QUICK, BY_NAME].concat()).await;
        let token = Token::numbered(1);
        let mut runner = site.park(&token).await;

        let old = mem::replace(&mut site.redis, new);
        run::<()>(&site.redis, "REPLICAOF NO ONE").await;
        site.know(&token).await;
        replicate(&old, &site.redis).await;
        let has_moved = async || channels(&site.redis).await.contains(&channel(&token));
        wait::until("the move", has_moved).await.unwrap();
        site.tick(&token).await;
        runner.read().await.assert_released();
    })
    .await;
}

#[tokio::test]
async fn sentinels_whose_name_moves_are_left_though_they_still_answer() {
    Names::private(async |names| {
        let (old, new) = (Redis::start().await.unwrap(), Redis::start().await.unwrap());
        let sentinels = [
            Sentinel::watching(&old).await,
            Sentinel::watching(&new).await,
        ];
        let mut ways = JoinSet::new();
        for (host, sentinel) in (2..).zip(&sentinels) {
            let way = Way::To(sentinel.port.addr());
            open(([127, 0, 0, host], 26379), way, &mut ways).await;
        }
        names.set("127.0.0.2 sentinel.test");
        let url = format!("redis://:{PASSWORD}@sentinel.test");
        let config = format!("{QUICK}redis.sentinel = {{ master = 'gitlab', urls = ['{url}'] }}");
        let mut site = connected(old, &config).await;
        let token = Token::numbered(1);
        let mut runner = site.park(&token).await;

        let _old = mem::replace(&mut site.redis, new);
        site.tick(&token).await;
        names.set("127.0.0.3 sentinel.test");
        runner.read().await.assert_released();
        assert_parks_and_wakes(&site).await;
    })
    .await;
}

#[tokio::test]
async fn a_replica_is_used_only_while_it_hears_from_its_primary() {
    let mut site = by_address(Redis::start().await.unwrap(), "").await;
    let replica = mem::replace(&mut site.redis, Redis::start().await.unwrap());
    replicate(&replica, &site.redis).await;
    wait_for_complaint(&site, &format!("replica of {}", site.redis.addr())).await;
    site.wait_for_metric(UP, &[], 1).await;

    // GitLab writes to the primary, and the notification comes through the replica.
    let token = Token::numbered(1);
    site.know(&token).await;
    let has_key = async || run(&replica, &format!("EXISTS {}", token.queue_key())).await;
    wait::until("the key", has_key).await.unwrap();
    let mut runner = site.park(&token).await;
    site.tick(&token).await;
    runner.read().await.assert_released();

    site.redis.stop().await.unwrap();
    site.wait_for_metric(UP, &[], 0).await;
    site.redis = replica;
    run::<()>(&site.redis, "REPLICAOF NO ONE").await;
    site.wait_for_metric(UP, &[], 1).await;
    assert_parks_and_wakes(&site).await;
}

#[tokio::test]
async fn nothing_parks_on_the_keys_of_a_node_that_was_demoted() {
    let least = "redis.username = 'paddock'\nredis.password = 'PASSWORD'";
    for (login, cause) in [("", "with no link to its primary"), (least, "+role")] {
        let (redis, nowhere) = (Redis::start().await.unwrap(), Port::reserve().unwrap());
        run::<()>(&redis, documented_acl()).await;
        let site = by_address(redis, login).await;
        let token = Token::numbered(1);
        site.know(&token).await;

        demote(&site.redis, &nowhere).await;
        wait_for_complaint(&site, cause).await;
        forwarded(&site, &token).await;
    }
}
