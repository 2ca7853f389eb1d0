//! SIGHUP takes up changed settings while polls stay parked, and no other stray signal does harm.

use std::time::Duration;

use paddock_bench::{
    Token,
    fleet::{POLL_PATH, poll_body},
    process::{Pod, Signal},
};

use crate::support::{PADDOCK, Site, Socket, Upstream, get, poll_request, post};

const RELOADS: &str = "paddock_config_reloads_total";
const LAST_RELOAD: &str = "paddock_config_last_reload_successful";

async fn reload(pod: &Pod, config: &str) {
    let reloads = async || pod.metrics().await.unwrap().sum(RELOADS, &[]);
    let before = reloads().await;
    std::fs::write(pod.process().dir().join("paddock.toml"), config).unwrap();
    pod.process().signal(Signal::HUP);
    let is_done = || async { (reloads().await > before).then_some(()) };
    pod.process().wait_for("the reload", is_done).await.unwrap();
}

async fn park_runner(site: &Site, token: &Token) -> Socket {
    let agent = ["User-Agent: gitlab-runner 19.4.0"];
    let request = post(POLL_PATH, &agent, &poll_body(token, Some("current")));
    let mut runner = site.connect().await;
    site.park_with(&mut runner, token, request).await;
    runner
}

#[tokio::test]
async fn recall_and_sharing_are_turned_off_under_polls_that_stay_parked() {
    let (site, token) = (Site::setup().config("").start().await, Token::numbered(1));
    let runners = [
        park_runner(&site, &token).await,
        park_runner(&site, &token).await,
    ];
    reload(
        &site.pod,
        "poll.on_wake = 'release'\nlog.level = 'debug'\ngate.concurrency = 5",
    )
    .await;
    site.wait_for_parked(2).await;
    assert_eq!(site.metric("gitlab_workhorse_queueing_limit", &[]).await, 5);

    site.tick(&token).await;
    for mut runner in runners {
        runner.read().await.assert_released();
    }
    assert_eq!(site.wait_for_log("ended as woken").await["level"], "debug");
}

#[tokio::test]
async fn a_bad_file_changes_nothing_and_a_setting_that_needs_a_restart_is_named() {
    let site = Site::setup().config("gate.concurrency = 5").start().await;
    reload(
        &site.pod,
        "gate.concurrency = 9\npoll.share_searches = '5h'",
    )
    .await;
    let line = site.wait_for_log("cannot reload").await;
    assert!(line["error"].as_str().unwrap().contains("30m or less"));
    assert_eq!(site.metric("gitlab_workhorse_queueing_limit", &[]).await, 5);
    assert_eq!(site.metric(RELOADS, &[("result", "error")]).await, 1);
    assert_eq!(site.metric(LAST_RELOAD, &[]).await, 0);

    reload(&site.pod, "threads = 3\nredis.linger = '1m'").await;
    assert_eq!(
        site.wait_for_log("only after a restart").await["settings"],
        "threads, redis"
    );
    assert_eq!(site.metric(LAST_RELOAD, &[]).await, 1);
}

#[tokio::test]
async fn new_polls_go_to_a_new_pool_while_the_old_one_finishes_its_own() {
    let (old, new) = (Upstream::start().await, Upstream::start().await);
    let config = |pool: &Upstream| format!("jobs_upstream.urls = ['{}']", pool.url);
    let pod = Pod::launch(PADDOCK)
        .config(config(&old))
        .start()
        .await
        .unwrap();
    let mut runners = [
        Socket::connect(pod.addr()).await,
        Socket::connect(pod.addr()).await,
    ];
    runners[0].send(poll_request(&Token::numbered(1))).await;
    let in_flight = old.next().await;

    reload(&pod, &config(&new)).await;
    runners[1].send(poll_request(&Token::numbered(2))).await;
    new.next().await.job(2).await;
    in_flight.job(1).await;
    for runner in &mut runners {
        runner.read().await.assert_poll_answer(201);
    }
}

#[tokio::test]
async fn trusted_proxies_change_for_connections_that_are_open() {
    let site = Site::setup().config("").start().await;
    let mut balancer = site.connect().await;
    let request = get("/", &["X-Forwarded-For: 192.0.2.1, 10.0.0.1"]);
    for (config, chain) in [
        (
            "trusted_proxies = ['10.0.0.0/8']",
            "192.0.2.1, 10.0.0.1, 127.0.0.1",
        ),
        ("", "10.0.0.1, 127.0.0.1"),
    ] {
        reload(&site.pod, config).await;
        let passed = site.pass(&mut balancer, &request).await;
        assert_eq!(passed.header("x-forwarded-for"), Some(chain));
    }
}

#[tokio::test]
async fn no_signal_that_workhorse_survives_ends_the_process() {
    let site = Site::start().await;
    let mut runner = site.park(&Token::numbered(1)).await;
    use Signal as S;
    for signal in [
        S::USR1,
        S::USR2,
        S::ALARM,
        S::VTALARM,
        S::PROF,
        S::XCPU,
        S::XFSZ,
        S::PIPE,
        S::IO,
        S::POWER,
    ] {
        site.pod.process().signal(signal);
    }
    runner.assert_quiet(Duration::from_millis(200)).await;
    assert!(site.pod.is_ready().await);
}

#[tokio::test]
async fn a_shorter_hold_reaches_parked_polls_and_what_flags_fix_is_named() {
    let setup = Site::setup().args(["--on-wake", "recall", "--jobs-concurrency", "7"]);
    let site = setup.config("poll.duration = '1h'").start().await;
    let mut runner = site.park(&Token::numbered(1)).await;
    reload(
        &site.pod,
        "poll = { duration = '100ms', on_wake = 'release' }\ngate.concurrency = 7",
    )
    .await;
    runner.read().await.assert_released();
    let fixed = site.wait_for_log("the file cannot change").await;
    assert_eq!(fixed["settings"], "poll.on_wake");
}
