//! Both balancers follow changes to their set of pods, and hide no failure.

use anyhow::Result;
use hyper::Method;
use paddock_bench::gitlab::{GitLab, Store};
use paddock_bench::net::{Client, Port};
use paddock_bench::process::{Balancer, BalancerKind, BalancerOptions, Redis};
use paddock_bench::wait::PATIENCE;

async fn follows_its_pods(kind: BalancerKind) -> Result<()> {
    let redis = Redis::start().await?;
    let (live, dead) = (Port::reserve()?, Port::reserve()?);
    let _puma =
        GitLab::new(Store::redis(&redis.url())?, Default::default()).listen(&live.addr().into())?;
    let pods = vec![live.addr(), dead.addr()];
    let mut balancer = Balancer::start(BalancerOptions {
        kind,
        pods,
        ..Default::default()
    })
    .await?;
    let mut client = Client::new(balancer.addr().into(), PATIENCE);
    let mut failures_in_fifty = async || {
        let mut failures = 0;
        for _ in 0..50 {
            let response = client.call(Method::GET, "/api/v4/version").await;
            failures += usize::from(!response.is_ok_and(|response| response.status() == 200));
        }
        failures
    };

    balancer.add(live.addr()).await?;
    assert_eq!(failures_in_fifty().await, 0);
    balancer.add(dead.addr()).await?;
    assert!((1..50).contains(&failures_in_fifty().await));
    balancer.remove(dead.addr()).await?;
    assert_eq!(failures_in_fifty().await, 0);
    Ok(())
}

#[tokio::test]
async fn haproxy_follows_its_pods() -> Result<()> {
    follows_its_pods(BalancerKind::Haproxy).await
}

#[tokio::test]
async fn nginx_follows_its_pods() -> Result<()> {
    follows_its_pods(BalancerKind::Nginx).await
}
