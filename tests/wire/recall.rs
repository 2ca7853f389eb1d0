//! `--on-wake recall` and `--share-searches`, from the runners' sockets.

use std::time::Duration;

use futures_util::future::select_all;
use paddock_bench::{
    Token,
    fleet::{JOB_ROUTER_POLL_PATH, POLL_PATH, poll_body},
};

use crate::support::{Call, Site, Socket, post};

const RUNNER: &str = "User-Agent: gitlab-runner 19.4.0 (main; go1.24; linux/amd64)";
const RECALL: [&str; 2] = ["--on-wake", "recall"];
const MOMENT: Duration = Duration::from_millis(100);
const SPARED: &str = "paddock_searches_spared_total";

fn token() -> Token {
    Token::numbered(1)
}

fn poll(target: &str, last_update: &str) -> String {
    post(target, &[RUNNER], &poll_body(&token(), Some(last_update)))
}

async fn park(site: &Site, request: String) -> Socket {
    let mut socket = site.connect().await;
    site.park_with(&mut socket, &token(), request).await;
    socket
}

#[tokio::test]
async fn a_woken_runner_is_sent_back_to_the_same_route_and_its_new_poll_takes_the_job() {
    let setup = Site::setup().args(RECALL);
    let site = setup.config("relative_url_root = '/gitlab'").start().await;
    let mut runner = park(&site, poll("//gitlab/api/v4/jobs/request", "current")).await;
    site.tick(&token()).await;
    let recall = runner.read().await;
    recall.assert_poll_answer(307);
    assert_eq!(recall.header("x-gitlab-last-update"), None);
    let location = recall.header("location").unwrap();
    assert_eq!(location, "/gitlab/api/v4/jobs/request?recall=1");
    site.puma.assert_untouched();

    runner.send(poll(location, "current")).await;
    let forwarded = site.puma.next().await.job(7).await;
    runner.read().await.assert_poll_answer(201);
    let started: u128 = forwarded
        .header("gitlab-workhorse-proxy-start")
        .unwrap()
        .parse()
        .unwrap();
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos();
    assert!((now - 60_000_000_000..=now).contains(&started));
    assert_eq!(
        site.metric("paddock_polls_total", &[("outcome", "recalled")])
            .await,
        1
    );
}

#[tokio::test]
async fn other_clients_the_job_router_and_the_end_of_a_chain_get_204() {
    let site = Site::setup().args(RECALL).start().await;
    let mut runners = Vec::new();
    for request in [
        poll(POLL_PATH, "current").replace("gitlab-runner 19.4.0 (", "curl/8 ("),
        poll(JOB_ROUTER_POLL_PATH, "current"),
        poll(&format!("{POLL_PATH}?recall=5"), "current"),
    ] {
        runners.push(park(&site, request).await);
    }
    site.tick(&token()).await;
    for mut runner in runners {
        runner.read().await.assert_released();
    }
}

#[tokio::test]
async fn a_drain_and_the_default_setting_answer_204() {
    let site = Site::setup().args(RECALL).start().await;
    let mut runner = park(&site, poll(POLL_PATH, "current")).await;
    site.terminate().await;
    runner.read().await.assert_released();

    let site = Site::start().await;
    let mut runner = park(&site, poll(POLL_PATH, "current")).await;
    site.tick(&token()).await;
    runner.read().await.assert_released();
}

/// Managers of one token that follow each recall, as Go does, and end at any other answer.
struct Managers {
    site: Site,
    answers: Vec<tokio::task::JoinHandle<u16>>,
}

impl Managers {
    async fn park(share: &str, count: usize) -> Self {
        let setup = Site::setup().args(RECALL).args(["--share-searches", share]);
        let mut managers = Self {
            site: setup.start().await,
            answers: Vec::new(),
        };
        for _ in 0..count {
            managers.add().await;
        }
        managers
    }

    async fn add(&mut self) {
        let mut socket = park(&self.site, poll(POLL_PATH, "current")).await;
        self.answers.push(tokio::spawn(async move {
            loop {
                let answer = socket.read().await;
                match answer.header("location") {
                    Some(location) => socket.send(poll(location, "current")).await,
                    None => return answer.status(),
                }
            }
        }));
    }

    async fn next_status(&mut self) -> u16 {
        let (status, index, _) = select_all(&mut self.answers).await;
        self.answers.remove(index);
        status.unwrap()
    }

    async fn revision(&self) -> String {
        let mut redis = self.site.redis.connect().await.unwrap();
        let mut get = redis::cmd("GET");
        get.arg(token().queue_key())
            .query_async(&mut redis)
            .await
            .unwrap()
    }

    async fn say_empty(&self, search: Call) {
        let header = format!("X-GitLab-Last-Update: {}", self.revision().await);
        search.answer(204, &[&header], "").await;
    }
}

#[tokio::test]
async fn one_empty_search_spares_the_other_managers_which_stay_stale() {
    let mut managers = Managers::park("5m", 30).await;
    managers.site.tick(&token()).await;
    managers.site.puma.next().await.job(7).await;
    assert_eq!(managers.next_status().await, 201);
    managers.say_empty(managers.site.puma.next().await).await;
    assert_eq!(managers.next_status().await, 204);

    // On a busy machine a search may be slow enough for another to start beside it.
    let site = &managers.site;
    let searches = site.metric("paddock_searches_total", &[]).await;
    assert!(
        searches < 10 && site.metric(SPARED, &[]).await > 10,
        "{searches}"
    );
    let mut returning = site.send(poll(POLL_PATH, "current")).await;
    returning.assert_quiet(MOMENT).await;
    let at_the_end_of_its_chain = poll(&format!("{POLL_PATH}?recall=5"), "current");
    site.send(at_the_end_of_its_chain)
        .await
        .read()
        .await
        .assert_released();
    site.terminate().await;
    returning.read().await.assert_released();
}

#[tokio::test]
async fn no_other_answer_and_no_slow_search_holds_the_others_up() {
    let managers = Managers::park("5m", 8).await;
    let puma = &managers.site.puma;
    managers.site.tick(&token()).await;
    for status in [409, 429, 500, 204] {
        puma.next().await.answer(status, &[], "").await;
    }
    puma.next()
        .await
        .answer(204, &["X-GitLab-Last-Update: older"], "")
        .await;
    let _slow = puma.next().await;
    puma.next().await.job(7).await;
    assert_eq!(managers.site.metric(SPARED, &[]).await, 0);
}

#[tokio::test]
async fn a_job_does_not_wait_for_recalled_runners_that_never_return() {
    let mut managers = Managers::park("5m", 0).await;
    let mut vanished = Vec::new();
    for _ in 0..20 {
        vanished.push(park(&managers.site, poll(POLL_PATH, "current")).await);
    }
    managers.add().await;
    managers.site.tick(&token()).await;
    managers.site.puma.next().await.job(7).await;
    assert_eq!(managers.next_status().await, 201);
}

#[tokio::test]
async fn a_manager_that_is_stale_for_too_long_or_is_a_stranger_searches_itself() {
    let managers = Managers::park("1s", 2).await;
    let site = &managers.site;
    site.tick(&token()).await;
    managers.say_empty(site.puma.next().await).await;

    let mut stranger = site.send(poll(POLL_PATH, "never seen here")).await;
    managers.say_empty(site.puma.next().await).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    stranger.read().await;
    stranger.send(poll(POLL_PATH, "current")).await;
    site.puma.next().await.job(7).await;
}

#[tokio::test]
async fn with_sharing_off_the_searches_that_it_would_spare_are_counted() {
    let mut managers = Managers::park("0s", 10).await;
    managers.site.tick(&token()).await;
    for _ in 0..10 {
        managers.say_empty(managers.site.puma.next().await).await;
        assert_eq!(managers.next_status().await, 204);
    }
    let site = &managers.site;
    assert_eq!(site.metric("paddock_searches_sparable_total", &[]).await, 9);
    assert_eq!(site.metric(SPARED, &[]).await, 0);
}

#[test]
fn sharing_without_recall_or_for_too_long_is_refused_with_the_cure() {
    for (poll, cure) in [
        ("share_searches = '5m'", "add --on-wake recall"),
        (
            "share_searches = '5m', on_wake = 'dispatch'",
            "add --on-wake recall",
        ),
        ("share_searches = '1h', on_wake = 'recall'", "30m or less"),
        (
            "share_searches = '5m', on_wake = 'recall', duration = '0s'",
            "--poll-duration",
        ),
        ("share_searches = true", r#"like "500ms""#),
    ] {
        let refusal = paddock::Config::from_toml(&format!("poll = {{ {poll} }}")).unwrap_err();
        assert!(refusal.to_string().contains(cure), "{refusal}");
    }
}
