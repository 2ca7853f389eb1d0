//! A recalled poll, on its way out through the snippets and back in.

use hyper::Method;
use paddock_bench::{
    Token,
    fleet::{POLL_PATH, poll_body},
    gitlab::{self, GitLab, Store},
    net::{Client, Target, full},
    process::Redis,
    wait::{PATIENCE, until},
};
use tokio::join;

use crate::{
    balancers::start_paddock,
    instance::Ports,
    snippets::{Backends, Balancer, Front, under},
    witness::Witness,
};

async fn a_recall_passes_unchanged_and_the_poll_returns_to_paddock(kind: Balancer) {
    let redis = Redis::start().await.unwrap();
    let store = Store::redis(&redis.url()).unwrap();
    let gitlab = GitLab::new(store, gitlab::Options::default());
    let (puma, workhorse) = (Witness::start().await, Witness::start().await);
    let ports = Ports::reserve();
    let _paddock = start_paddock(&ports, &puma, &["--redis", &redis.url()]).await;
    let front = Front::start(kind, Backends::new(&ports, workhorse.addr)).await;
    let connected = async || ports.metrics().await.sum("paddock_redis_up", &[]) == 1.0;
    until("Paddock to reach Redis", connected).await.unwrap();

    let tokens = [Token::numbered(0)];
    let poll = async |target: Target, path: &str, last_update: &str| {
        let mut client = Client::new(target, PATIENCE);
        let request = client
            .request(Method::POST, path)
            .header("user-agent", "gitlab-runner 19.4.0")
            .header("content-type", "application/json")
            .header("runner-token", tokens[0].as_str())
            .body(full(poll_body(&tokens[0], Some(last_update))));
        client.send(request.unwrap()).await.unwrap()
    };
    let recall = async |target: Target| {
        let last_update = gitlab.last_update(&tokens[0]).await;
        let wake = async {
            let parked = async || ports.metrics().await.parked() == 1;
            until("the poll to park", parked).await.unwrap();
            gitlab.tick(&tokens).await.unwrap();
        };
        let (answer, ()) = join!(poll(target, POLL_PATH, &last_update), wake);
        assert_eq!(answer.status(), 307);
        let location = answer.headers()["location"].to_str().unwrap();
        (location.to_owned(), last_update)
    };

    let (direct, _) = recall(ports.proxy().into()).await;
    let (location, stale) = recall(front.addr().into()).await;
    assert_eq!(location, direct);
    assert!(location.starts_with("?recall="), "{location}");

    let answer = poll(
        front.addr().into(),
        &format!("{POLL_PATH}{location}"),
        &stale,
    )
    .await;
    assert_eq!(answer.status(), 204);
    assert_eq!((puma.count(), workhorse.count()), (1, 0));
}

under!([nginx, haproxy, traefik]: a_recall_passes_unchanged_and_the_poll_returns_to_paddock);
