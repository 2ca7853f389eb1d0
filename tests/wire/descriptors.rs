//! With few descriptors, proxied requests leave those of Redis, probes and polls alone.

use futures_util::future::join_all;
use paddock_bench::{
    Token,
    process::{Pod, Redis, raise_descriptor_limit},
    runner_tokens,
};

use crate::support::{PADDOCK, Site, Upstream, get, poll_request};

/// What 1,024 descriptors leave for the default pool.
const PROXIED: usize = 38;
const OPEN: &str = "paddock_upstream_open_connections";

/// `other` is a second endpoint of the default pool.
async fn small_site(other: Option<&Upstream>) -> Site {
    raise_descriptor_limit().unwrap();
    let redis = Redis::start().await.unwrap();
    let (puma, workhorse) = (Upstream::start().await, Upstream::start().await);
    let pool = [Some(&workhorse), other].into_iter().flatten();
    let pool: Vec<_> = pool.map(|upstream| &*upstream.url).collect();
    let wrapper = "/tests/wire/support/with-1024-descriptors";
    let launch = Pod::launch([env!("CARGO_MANIFEST_DIR"), wrapper].concat())
        .env("PROGRAM", PADDOCK)
        .args(["--redis", &redis.url(), "--jobs-upstream", &puma.url])
        .args(["--upstream", &pool.join(",")]);
    let site = Site {
        pod: launch.start().await.unwrap(),
        redis,
        puma,
        workhorse,
    };
    site.wait_for_metric("paddock_redis_up", &[], 1).await;
    site
}

#[tokio::test]
async fn slow_requests_take_no_descriptor_from_redis_probes_or_polls() {
    let site = small_site(None).await;
    let mut parked = Vec::new();
    for token in runner_tokens(200) {
        site.know(&token).await;
        parked.push(site.send(poll_request(&token)).await);
    }
    site.wait_for_parked(200).await;
    let (mut slow, mut unanswered) = (Vec::new(), Vec::new());
    for _ in 0..PROXIED {
        slow.push(site.send(get("/", &[])).await);
        unanswered.push(site.workhorse.next().await);
    }
    let mut surplus = join_all((PROXIED..500).map(|_| site.send(get("/", &[])))).await;

    let mut redis = site.redis.connect().await.unwrap();
    let mut kill = redis::cmd("CLIENT");
    kill.arg(&["KILL", "TYPE", "pubsub"]);
    kill.exec_async(&mut redis).await.unwrap();
    site.tick(&Token::numbered(0)).await;
    parked[0].read().await.assert_released();
    let (mut runners, mut searches) = (Vec::new(), Vec::new());
    for token in runner_tokens(208).skip(200) {
        runners.push(site.send(poll_request(&token)).await);
        searches.push(site.puma.next().await);
    }
    assert!(site.pod.is_ready().await);

    for client in &mut surplus {
        assert_eq!(client.read().await.status(), 503);
    }
    site.wait_for_refusals("proxied-requests", surplus.len() as u64)
        .await;
    site.workhorse.assert_untouched();
    site.wait_for_refusals("descriptors", 0).await;

    surplus[0].send(get("/", &[])).await;
    unanswered.pop().unwrap().ok().await;
    site.workhorse.next().await.ok().await;
    assert_eq!(surplus[0].read().await.status(), 200);
}

#[tokio::test]
async fn idle_connections_to_one_endpoint_make_way_for_those_to_another() {
    let other = Upstream::start().await;
    let site = small_site(Some(&other)).await;
    let fill = async || {
        let (mut clients, mut calls) = (Vec::new(), Vec::new());
        for _ in 0..PROXIED {
            clients.push(site.send(get("/", &[])).await);
            calls.push(tokio::select! {
                call = site.workhorse.next_head() => (200, call),
                call = other.next_head() => (502, call),
            });
        }
        (clients, calls)
    };
    // The errors send the whole second wave to one endpoint.
    let (mut clients, calls) = fill().await;
    for (status, call) in calls {
        call.answer(status, &[], "").await;
    }
    join_all(clients.iter_mut().map(|client| client.read())).await;
    let (_clients, calls) = fill().await;
    assert!(calls.iter().all(|(status, _)| *status == 200));

    // Long before the idle timeout, and with a margin for health checks and for closes under way.
    let open = site.metric(OPEN, &[("pool", "default")]).await as usize;
    assert!((PROXIED..PROXIED + 5).contains(&open), "{open} are open");
}
