//! The simulated Rails refuses, pins and retries as GitLab's source says that the real one does.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use hyper::{Method, Response};
use paddock::MemoryStore;
use paddock_bench::fleet::{POLL_PATH, manager_poll_body};
use paddock_bench::gitlab::{self, Endpoint, GitLab, JobId, JobState, RateLimit, Store, Tag};
use paddock_bench::net::{Address, Client, full};
use paddock_bench::wait::{PATIENCE, until};
use paddock_bench::{Manager, Token, runner_tokens};
use serde_json::{Value, json};
use tokio::time::sleep;

struct Site {
    gitlab: GitLab,
    puma: Endpoint,
}

impl Site {
    fn start(query_latency: Duration) -> Result<Self> {
        Self::with(gitlab::Options {
            query_latency,
            ..Default::default()
        })
    }

    fn with(options: gitlab::Options) -> Result<Self> {
        let gitlab = GitLab::new(Store::memory(MemoryStore::new()), options);
        gitlab.register(runner_tokens(2), Tag::default());
        let puma = gitlab.listen(&Address::ANY_PORT)?;
        Ok(Self { gitlab, puma })
    }

    async fn send(&self, method: Method, path: &str, body: String) -> Result<Response<Bytes>> {
        let mut client = Client::new(self.puma.address().clone().into(), PATIENCE);
        let request = client.request(method, path).body(full(body))?;
        Ok(client.send(request).await?)
    }

    async fn poll(&self, manager: &Manager) -> Result<Response<Bytes>> {
        let body = manager_poll_body(manager, None);
        self.send(Method::POST, POLL_PATH, body).await
    }

    async fn fail(&self, id: JobId, reason: &str) -> Result<Response<Bytes>> {
        let token = self.gitlab.job(id).unwrap().token();
        let update = json!({ "token": token, "state": "failed", "failure_reason": reason });
        let path = format!("/api/v4/jobs/{id}");
        self.send(Method::PUT, &path, update.to_string()).await
    }
}

fn manager(runner: usize, system_id: &str) -> Manager {
    Manager {
        token: Token::numbered(runner),
        system_id: system_id.into(),
    }
}

#[tokio::test]
async fn the_loser_of_a_race_for_a_job_gets_409_and_no_last_update() -> Result<()> {
    let site = Site::start(Duration::from_secs(2))?;
    site.gitlab.queue_job(Tag::default()).await;
    let (a, b) = (manager(0, "a"), manager(1, "b"));
    let mut answers: [_; 2] = tokio::try_join!(site.poll(&a), site.poll(&b))?.into();
    answers.sort_by_key(Response::status);
    assert_eq!(answers.each_ref().map(Response::status), [201, 409]);
    assert!(!answers[1].headers().contains_key("x-gitlab-last-update"));
    Ok(())
}

#[tokio::test]
async fn a_tokens_managers_share_2000_polls_a_minute() -> Result<()> {
    let site = Site::start(Duration::ZERO)?;
    for poll in 0..2_000 {
        let manager = manager(0, ["a", "b"][poll % 2]);
        assert_eq!(site.poll(&manager).await?.status(), 204);
    }
    let refused = site.poll(&manager(0, "c")).await?;
    assert_eq!(refused.status(), 429);
    assert_eq!(refused.headers()["retry-after"], "60");
    assert_eq!(site.gitlab.last_contact(&manager(0, "c")), None);
    assert_eq!(site.poll(&manager(1, "a")).await?.status(), 204);

    site.gitlab.set_rate_limit(RateLimit {
        window: Duration::from_millis(50),
        ..Default::default()
    });
    let is_served = async || site.poll(&manager(0, "c")).await.unwrap().status() == 204;
    until("the next window", is_served).await
}

#[tokio::test]
async fn a_pinned_job_waits_for_its_manager_and_holds_up_no_other() -> Result<()> {
    let site = Site::start(Duration::ZERO)?;
    let (chosen, other) = (manager(0, "chosen"), manager(0, "other"));
    let pinned = site
        .gitlab
        .queue_pinned(Tag::default(), &chosen.system_id)
        .await;
    let free = site.gitlab.queue_job(Tag::default()).await;
    assert_eq!(site.poll(&other).await?.status(), 201);
    assert_eq!(site.poll(&other).await?.status(), 204);
    assert_eq!(site.gitlab.last_contact(&chosen), None);

    assert_eq!(site.poll(&chosen).await?.status(), 201);
    assert!(site.gitlab.last_contact(&chosen) > site.gitlab.last_contact(&other));
    let taker = |id| site.gitlab.job(id).unwrap().assigned_to;
    assert_eq!([taker(pinned), taker(free)], [Some(chosen), Some(other)]);
    Ok(())
}

#[tokio::test]
async fn only_a_scheduler_failure_is_retried_and_twice_at_most() -> Result<()> {
    let site = Site::start(Duration::ZERO)?;
    let runner = manager(0, "a");
    let mut attempt = Some(site.gitlab.queue_job(Tag::default()).await);
    while let Some(id) = attempt {
        assert_eq!(site.poll(&runner).await?.status(), 201);
        let before = site.gitlab.last_update(&runner.token).await;
        assert_eq!(site.fail(id, "scheduler_failure").await?.status(), 200);
        let repeated = site.fail(id, "scheduler_failure").await?;
        assert_eq!(repeated.status(), 403);
        assert_eq!(repeated.headers()["job-status"], "failed");
        attempt = site.gitlab.job(id).unwrap().retried_as;
        let was_ticked = site.gitlab.last_update(&runner.token).await != before;
        assert_eq!(was_ticked, attempt.is_some());
    }

    let other = site.gitlab.queue_job(Tag::default()).await;
    site.poll(&runner).await?;
    site.fail(other, "script_failure").await?;
    let states: Vec<_> = site.gitlab.jobs().iter().map(|job| job.state).collect();
    assert_eq!(states, [JobState::Failed; 4]);
    Ok(())
}

#[tokio::test]
async fn the_retry_limit_is_the_pipelines_and_counts_a_persons_retries() -> Result<()> {
    let site = Site::start(Duration::ZERO)?;
    let is_retried = async |id| {
        assert_eq!(site.poll(&manager(0, "a")).await?.status(), 201);
        assert_eq!(site.fail(id, "scheduler_failure").await?.status(), 200);
        anyhow::Ok(site.gitlab.job(id).unwrap().retried_as.is_some())
    };
    let never = site.gitlab.queue_with_retry_limit(Tag::default(), 0).await;
    assert!(!is_retried(never).await?);

    let once = site.gitlab.queue_with_retry_limit(Tag::default(), 1).await;
    site.poll(&manager(0, "a")).await?;
    site.fail(once, "script_failure").await?;
    let by_a_person = site.gitlab.retry(once).await.unwrap();
    assert!(!is_retried(by_a_person).await?);
    Ok(())
}

#[tokio::test]
async fn until_the_replica_has_a_runners_tick_no_job_means_409() -> Result<()> {
    let site = Site::with(gitlab::Options {
        replica_lag: Duration::from_secs(2),
        ..Default::default()
    })?;
    let status = async |runner| site.poll(&manager(runner, "a")).await.unwrap().status();
    site.gitlab.tick(&[Token::numbered(0)]).await?;
    assert_eq!([status(0).await, status(1).await], [409, 204]);

    site.gitlab.queue_job(Tag::default()).await;
    assert_eq!(status(1).await, 409);
    until("the job to show", async || status(1).await == 201).await?;
    assert_eq!(status(0).await, 409, "the replica still shows the job");
    until("the job to go", async || status(0).await == 204).await
}

#[tokio::test]
async fn a_search_tells_of_its_queue_and_gives_up_after_45_jobs_that_others_took() -> Result<()> {
    const LAG: Duration = Duration::from_secs(3);
    let site = Site::with(gitlab::Options {
        replica_lag: LAG,
        ..Default::default()
    })?;
    for _ in 0..50 {
        site.gitlab.queue_job(Tag::default()).await;
    }
    sleep(LAG).await;
    let runner = manager(0, "a");
    for depth in 1..=45 {
        let job: Value = serde_json::from_slice(site.poll(&runner).await?.body())?;
        let info = |name| job["job_info"][name].as_u64().unwrap();
        assert_eq!([info("queue_size"), info("queue_depth")], [50, depth]);
        assert!(info("time_in_queue_seconds") >= LAG.as_secs());
    }
    assert_eq!(site.poll(&runner).await?.status(), 409);
    let is_served = async || site.poll(&runner).await.unwrap().status() == 201;
    until("the replica to catch up", is_served).await
}
