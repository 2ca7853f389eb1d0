//! Names that are slow to resolve, that move, or that do not resolve yet.

use std::time::Duration;

use paddock_bench::{
    Token,
    process::{Pod, Redis},
    wait,
};
use tokio::{join, process::Command};

use crate::support::{Names, PADDOCK, Site, Socket, Upstream, get, poll_request};

const ENDPOINTS: &str = "paddock_upstream_endpoints";

async fn at(host: u8) -> Upstream {
    Upstream::at(([127, 0, 0, host], 80).into()).await
}

#[tokio::test]
async fn a_lookup_may_take_longer_than_any_timeout() {
    Names::private(async |names| {
        let _silent = names.delay(Duration::from_secs(4));
        names.set("127.0.0.1 redis.test\n127.0.0.2 puma.test\n127.0.0.3 workhorse.test");
        let redis = Redis::start().await.unwrap();
        let (puma, workhorse) = (at(2).await, at(3).await);
        let args = [
            &format!("--redis=redis://redis.test:{}", redis.addr().port()),
            "--upstream=http://workhorse.test",
            "--jobs-upstream=http://puma.test",
        ];
        let mut check = Command::new(PADDOCK);
        let check = check.env_clear().args(["check", "--connect"]).args(args);
        let answer = async { puma.next().await.answer(400, &[], "").await };
        let (pod, check, _) = join!(
            Pod::launch(PADDOCK).args(args).start(),
            check.output(),
            answer
        );
        let check = check.unwrap();
        assert!(check.status.success(), "{check:?}");

        let site = Site {
            pod: pod.unwrap(),
            redis,
            puma,
            workhorse,
        };
        site.pass(&mut site.connect().await, get("/", &[])).await;
        site.wait_for_metric("paddock_redis_up", &[], 1).await;
        let token = Token::numbered(1);
        let mut runner = site.park(&token).await;
        site.tick(&token).await;
        runner.read().await.assert_released();
        runner.send(poll_request(&token)).await;
        site.puma.next().await.job(1).await;
        runner.read().await.assert_poll_answer(201);
        assert_eq!(site.metric("paddock_redis_faults_total", &[]).await, 0);
    })
    .await;
}

#[tokio::test]
async fn a_pool_follows_a_name_that_appears_moves_and_fails() {
    Names::private(async |names| {
        let config = "upstream = { urls = ['http://gitlab.test'], resolve_interval = '20ms' }";
        let pod = Pod::launch(PADDOCK).config(config).start().await.unwrap();
        let mut client = Socket::connect(pod.addr()).await;
        assert_eq!(client.ask(get("/", &[])).await.status(), 503);

        let (old, new) = (at(2).await, at(3).await);
        let wait_for_endpoints = async |count: f64| {
            let has_them = async || pod.metrics().await.unwrap().sum(ENDPOINTS, &[]) == count;
            wait::until("the lookup", has_them).await.unwrap();
        };
        names.set("127.0.0.2 gitlab.test");
        wait_for_endpoints(1.0).await;
        client.send(get("/", &[])).await;
        let in_flight = old.next().await;

        names.set("127.0.0.2 gitlab.test\n127.0.0.3 gitlab.test");
        wait_for_endpoints(2.0).await;
        names.set("127.0.0.3 gitlab.test");
        wait_for_endpoints(1.0).await;
        in_flight.ok().await;
        assert_eq!(client.read().await.status(), 200);

        names.set("");
        for _ in 0..4 {
            client.assert_quiet(Duration::from_millis(30)).await;
            client.send(get("/", &[])).await;
            new.next().await.ok().await;
            assert_eq!(client.read().await.status(), 200);
        }
    })
    .await;
}
