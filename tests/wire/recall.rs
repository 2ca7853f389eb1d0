//! Recall and shared searches, from the runners' sockets.

use std::time::Duration;

use futures_util::future::join_all;
use paddock_bench::{
    Token,
    fleet::{JOB_ROUTER_POLL_PATH, POLL_PATH, poll_body},
    runner_tokens,
};
use tokio::select;

use crate::support::{Call, Site, Socket, post};

const RUNNER: &str = "User-Agent: gitlab-runner 19.4.0 (main; go1.24; linux/amd64)";
const SEARCHES: &str = "paddock_searches_total";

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
    let setup = Site::setup();
    let site = setup.config("relative_url_root = '/gitlab'").start().await;
    let mut runner = park(&site, poll("//gitlab/api/v4/jobs/request", "current")).await;
    site.tick(&token()).await;
    let recall = runner.read().await;
    recall.assert_poll_answer(307);
    assert_eq!(recall.header("x-gitlab-last-update"), None);
    let location = recall.header("location").unwrap();
    // With no path of its own, it keeps a prefix that a proxy in front has stripped.
    assert_eq!(location, "?recall=1");
    site.puma.assert_untouched();

    runner
        .send(poll(&format!("/gitlab{POLL_PATH}{location}"), "current"))
        .await;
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
async fn recalls_that_find_jobs_never_run_out_and_those_that_get_409_do() {
    for (status, all_recalled) in [(201, true), (409, false)] {
        let (site, mut recalled) = (Site::start().await, 0);
        for token in runner_tokens(20) {
            let poll = |target: &str| post(target, &[RUNNER], &poll_body(&token, Some("current")));
            let mut runner = site.connect().await;
            site.park_with(&mut runner, &token, poll(POLL_PATH)).await;
            site.tick(&token).await;
            if runner.read().await.status() == 307 {
                recalled += 1;
                runner.send(poll(&format!("{POLL_PATH}?recall=1"))).await;
                site.puma.next().await.answer(status, &[], "{}").await;
                runner.read().await.assert_poll_answer(status);
            }
        }
        assert!(
            recalled >= 2 && (recalled == 20) == all_recalled,
            "{recalled}"
        );
    }
}

#[tokio::test]
async fn other_clients_the_job_router_and_the_end_of_a_chain_get_204() {
    let site = Site::start().await;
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
async fn a_drain_and_release_answer_204() {
    let site = Site::start().await;
    let mut runner = park(&site, poll(POLL_PATH, "current")).await;
    site.terminate().await;
    runner.read().await.assert_released();

    let site = Site::setup().args(["--on-wake", "release"]).start().await;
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
        let setup = Site::setup().args(["--share-searches", share]);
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
                    Some(location) => {
                        socket
                            .send(poll(&[POLL_PATH, location].concat(), "current"))
                            .await
                    }
                    None => return answer.status(),
                }
            }
        }));
    }

    /// Has every further search find nothing, and returns the managers' last answers.
    async fn finish(&mut self) -> Vec<u16> {
        let answers = join_all(std::mem::take(&mut self.answers));
        let gitlab = async {
            loop {
                self.say_empty(self.site.puma.next().await).await;
            }
        };
        select! {
            answers = answers => answers.into_iter().map(Result::unwrap).collect(),
            never = gitlab => never,
        }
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
async fn a_few_searches_spare_the_other_managers_which_are_soon_free_and_stay_stale() {
    let mut managers = Managers::park("1m", 30).await;
    managers.site.tick(&token()).await;
    managers.site.puma.next().await.job(7).await;
    let mut statuses = managers.finish().await;
    statuses.sort();
    assert_eq!(statuses, [[201].as_slice(), &[204; 29]].concat());

    // On a busy machine a search may be slow enough for another to start beside it.
    let site = &managers.site;
    let searches = site.metric(SEARCHES, &[]).await;
    assert!(searches < 6, "{searches}");
    let spared = site
        .metric("paddock_polls_total", &[("outcome", "spared")])
        .await;
    assert!(spared > 24, "{spared}");
    // Their searches are only put off, so none counts as saved.
    assert_eq!(site.metric("paddock_searches_spared_total", &[]).await, 0);
}

#[tokio::test]
async fn a_job_that_was_not_yet_visible_is_found_by_one_more_search() {
    let mut managers = Managers::park("1m", 50).await;
    managers.site.tick(&token()).await;
    managers.say_empty(managers.site.puma.next().await).await;
    managers.site.puma.next().await.job(7).await;
    assert!(managers.finish().await.contains(&201));
}

#[tokio::test]
async fn no_other_answer_and_no_slow_search_holds_the_others_up() {
    for status in [409, 500, 204] {
        let managers = Managers::park("1m", 8).await;
        let puma = &managers.site.puma;
        managers.site.tick(&token()).await;
        puma.next().await.answer(status, &[], "").await;
        let _slow = puma.next().await;
        puma.next().await.job(7).await;
    }
}

#[tokio::test]
async fn a_job_does_not_wait_for_recalled_runners_that_never_return() {
    let mut managers = Managers::park("1m", 0).await;
    let mut vanished = Vec::new();
    for _ in 0..20 {
        vanished.push(park(&managers.site, poll(POLL_PATH, "current")).await);
    }
    managers.add().await;
    managers.site.tick(&token()).await;
    managers.site.puma.next().await.job(7).await;
    assert_eq!(managers.finish().await, [201]);
}

#[tokio::test]
async fn a_manager_that_is_stale_for_too_long_or_is_a_stranger_searches_itself() {
    let mut managers = Managers::park("1s", 2).await;
    managers.site.tick(&token()).await;
    managers.site.puma.next().await.job(7).await;
    managers.finish().await;

    let site = &managers.site;
    tokio::time::sleep(Duration::from_secs(1)).await;
    for seen in ["never seen here", "current"] {
        let _manager = site.send(poll(POLL_PATH, seen)).await;
        managers.say_empty(site.puma.next().await).await;
    }
}

#[tokio::test]
async fn a_manager_whose_job_can_be_suspended_is_not_spared() {
    let mut managers = Managers::park("1m", 2).await;
    managers.site.tick(&token()).await;
    let job = r#"{"id":7,"token":"t","suspend_options":{"suspend_on_success":true}}"#;
    managers.site.puma.next().await.answer(201, &[], job).await;
    managers.finish().await;

    let _manager = managers.site.send(poll(POLL_PATH, "current")).await;
    managers.site.puma.next().await.job(8).await;
}

#[tokio::test]
async fn with_sharing_off_every_manager_searches() {
    let mut managers = Managers::park("0s", 5).await;
    managers.site.tick(&token()).await;
    assert_eq!(managers.finish().await, [204; 5]);
    // A new pod recalls two, and the others come at their next check.
    for _ in 0..3 {
        let mut runner = managers.site.send(poll(POLL_PATH, "current")).await;
        managers.say_empty(managers.site.puma.next().await).await;
        runner.read().await.assert_poll_answer(204);
    }
    assert_eq!(managers.site.metric(SEARCHES, &[]).await, 5);
}

#[test]
fn dispatch_and_sharing_for_too_long_are_refused_with_the_cure() {
    for (poll, cure) in [
        ("on_wake = 'dispatch'", "use recall"),
        ("share_searches = '1h'", "30m or less"),
        ("share_searches = true", r#"like "500ms""#),
    ] {
        let refusal = paddock::Config::from_toml(&format!("poll = {{ {poll} }}")).unwrap_err();
        assert!(refusal.to_string().contains(cure), "{refusal}");
    }
}

#[tokio::test]
async fn the_poll_after_a_job_goes_to_gitlab_without_a_read_on_any_pod() {
    let (token, other_pod) = (Token::numbered(1), Site::start().await);
    let poll = |seen| post(POLL_PATH, &[], &poll_body(&token, Some(seen)));
    for (site, seen, reason) in [
        (&Site::start().await, "old", "key-absent"),
        (&other_pod, "old+job", "key-changed"),
        (&Site::start().await, "old+more", "key-changed"),
    ] {
        let mut runner = site.send(poll(seen)).await;
        site.puma.next().await.job(1).await;
        let answer = runner.read().await;
        assert_eq!(answer.header("x-gitlab-last-update"), Some("old+job"));
        assert!(
            site.wait_for_log("access")
                .await
                .to_string()
                .contains(reason)
        );
    }
}
