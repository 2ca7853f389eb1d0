//! The simulated GitLab and runners behave as the real ones do, with no proxy between them.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::StreamExt;
use hyper::{Method, Response};
use paddock_bench::fleet::{self, Fleet, JOB_ROUTER_POLL_PATH, POLL_PATH, poll_body};
use paddock_bench::gitlab::{self, Endpoint, GitLab, JobState, Store, Tag};
use paddock_bench::net::{self, Address, Client, Failure, Port, Target, full};
use paddock_bench::process::Redis;
use paddock_bench::wait::{PATIENCE, until};
use paddock_bench::{Token, runner_tokens};
use redis::AsyncTypedCommands;

struct Site {
    redis: Redis,
    gitlab: GitLab,
    puma: Endpoint,
    token: Token,
}

impl Site {
    async fn start(options: gitlab::Options) -> Result<Self> {
        let redis = Redis::start().await?;
        let gitlab = GitLab::new(Store::redis(&redis.url())?.with_single_channel(), options);
        gitlab.register(runner_tokens(5), Tag::default());
        let puma = gitlab.listen(&Address::ANY_PORT)?;
        Ok(Self {
            redis,
            gitlab,
            puma,
            token: Token::numbered(0),
        })
    }

    fn target(&self) -> Target {
        self.puma.address().clone().into()
    }

    async fn poll(&self, path: &str, last_update: Option<&str>) -> Result<Response<Bytes>> {
        let mut client = Client::new(self.target(), PATIENCE);
        let request = client
            .request(Method::POST, path)
            .body(full(poll_body(&self.token, last_update)))?;
        Ok(client.send(request).await?)
    }
}

fn eager() -> fleet::Options {
    fleet::Options {
        check_interval: Duration::from_millis(20),
        job_duration: Duration::ZERO,
    }
}

#[tokio::test]
async fn runners_take_and_finish_each_job_once() -> Result<()> {
    let site = Site::start(Default::default()).await?;
    let fleet = Fleet::start(site.target(), runner_tokens(5), eager());
    for _ in 0..20 {
        site.gitlab.queue_job(Tag::default()).await;
    }
    until("success", async || {
        site.gitlab
            .jobs()
            .iter()
            .all(|job| job.state == JobState::Success)
    })
    .await?;

    assert_eq!(fleet.receipts().len(), 20);
    assert!(
        site.gitlab
            .jobs()
            .iter()
            .all(|job| job.trace.ends_with(b"succeeded\n"))
    );
    assert_eq!(
        fleet.tally().polls.failed() + fleet.tally().job_calls.failed(),
        0
    );
    Ok(())
}

/// gitlab-runner 14.8 sends no `Job-Token` header with an update.
#[tokio::test]
async fn a_job_update_may_carry_its_token_in_the_body_alone() -> Result<()> {
    let site = Site::start(Default::default()).await?;
    let id = site.gitlab.queue_job(Tag::default()).await;
    assert_eq!(site.poll(POLL_PATH, None).await?.status(), 201);

    let mut client = Client::new(site.target(), PATIENCE);
    let own_token = site.gitlab.job(id).unwrap().token();
    for (token, status) in [("another", 403), (&own_token, 200)] {
        let update = serde_json::json!({ "token": token, "state": "success" });
        let request = client
            .request(Method::PUT, &format!("/api/v4/jobs/{id}"))
            .body(full(update.to_string()))?;
        assert_eq!(client.send(request).await?.status(), status);
    }
    assert_eq!(site.gitlab.job(id).unwrap().state, JobState::Success);
    Ok(())
}

#[tokio::test]
async fn a_current_last_update_skips_the_queue_on_both_routes_under_a_root() -> Result<()> {
    let site = Site::start(gitlab::Options {
        root: "/gitlab".into(),
        ..Default::default()
    })
    .await?;
    let first = site.poll(&format!("/gitlab{POLL_PATH}"), None).await?;
    let value = first.headers()["x-gitlab-last-update"].to_str()?;
    let second = site
        .poll(&format!("/gitlab{JOB_ROUTER_POLL_PATH}"), Some(value))
        .await?;

    assert_eq!(second.status(), 204);
    assert_eq!(second.headers()["x-gitlab-last-update"], value);
    assert_eq!(
        (site.gitlab.stats().polls, site.gitlab.stats().queue_queries),
        (2, 1)
    );
    assert_eq!(site.poll(POLL_PATH, None).await?.status(), 404);
    Ok(())
}

#[tokio::test]
async fn a_poll_never_extends_the_key_and_a_job_replaces_and_publishes_it() -> Result<()> {
    let site = Site::start(Default::default()).await?;
    let (mut redis, key) = (site.redis.connect().await?, site.token.queue_key());
    redis.set_ex(&key, "old", 100).await?;
    assert_eq!(
        site.poll(POLL_PATH, None).await?.headers()["x-gitlab-last-update"],
        "old"
    );
    assert!(redis.ttl(&key).await?.raw() <= 100);

    let mut subscriber = redis::Client::open(site.redis.url())?
        .get_async_pubsub()
        .await?;
    subscriber
        .subscribe(format!("workhorse:notifications:{key}"))
        .await?;
    subscriber.subscribe("workhorse:notifications").await?;
    site.gitlab.queue_job(Tag::default()).await;

    let value = redis.get(&key).await?.unwrap();
    let heard: Vec<String> = subscriber
        .on_message()
        .take(2)
        .map(|m| m.get_payload().unwrap())
        .collect()
        .await;
    assert_eq!(heard, [value.clone(), format!("{key}={value}")]);
    assert!(redis.ttl(&key).await?.raw() > 100);
    Ok(())
}

#[tokio::test]
async fn polls_fail_without_redis_and_a_job_queued_meanwhile_is_ticked_when_it_returns()
-> Result<()> {
    let mut site = Site::start(Default::default()).await?;
    let value = site.gitlab.last_update(&site.token).await;
    site.redis.stop().await?;
    assert_eq!(site.poll(POLL_PATH, Some(&value)).await?.status(), 500);
    site.gitlab.queue_job(Tag::default()).await;

    site.redis.restart().await?;
    let mut redis = site.redis.connect().await?;
    until("the retried tick", async || {
        redis.exists(site.token.queue_key()).await == Ok(true)
    })
    .await?;
    assert_eq!(site.poll(POLL_PATH, Some(&value)).await?.status(), 201);
    Ok(())
}

#[tokio::test]
async fn three_403s_stop_a_runner() -> Result<()> {
    let site = Site::start(Default::default()).await?;
    let fleet = Fleet::start(site.target(), [Token::from("unknown")], eager());
    until("the runner to give up", async || {
        fleet.tally().disabled_runners == 1
    })
    .await?;
    assert_eq!(fleet.tally().polls.to_string(), "403: 3");
    Ok(())
}

#[tokio::test]
async fn a_crash_after_the_assignment_loses_the_job_and_shows_at_the_socket() -> Result<()> {
    let site = Site::start(gitlab::Options {
        query_latency: PATIENCE,
        ..Default::default()
    })
    .await?;
    let job = site.gitlab.queue_job(Tag::default()).await;
    let port = Port::reserve()?;
    let doomed = site.gitlab.listen(&port.addr().into())?;
    let fleet = Fleet::start(port.addr().into(), runner_tokens(1), eager());
    until("the assignment", async || {
        site.gitlab.job(job).unwrap().state == JobState::Running
    })
    .await?;

    drop(doomed);
    until("a refusal", async || {
        fleet
            .tally()
            .polls
            .transport_errors
            .contains_key(&Failure::Connect)
    })
    .await?;
    assert!(fleet.tally().polls.transport_errors[&Failure::Closed] >= 1);
    assert!(fleet.receipts().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_draining_endpoint_fails_readiness_and_serves_on() -> Result<()> {
    let site = Site::start(Default::default()).await?;
    let dir = tempfile::tempdir()?;
    let address = Address::Unix(dir.path().join("puma.sock"));
    let puma = site.gitlab.listen(&address)?;
    assert_eq!(
        net::get(address.clone(), Endpoint::READINESS)
            .await?
            .status(),
        200
    );

    tokio::spawn(puma.drain(PATIENCE));
    until("readiness to fail", async || {
        net::get(address.clone(), Endpoint::READINESS)
            .await
            .unwrap()
            .status()
            == 503
    })
    .await?;
    let response = net::get(address, "/api/v4/version").await?;
    assert_eq!(response.status(), 200);
    assert_eq!(response.headers()["connection"], "close");
    Ok(())
}
