//! `[[rules]]`, from the runners' sockets.

use std::time::{Duration, Instant};

use paddock_bench::{
    Token,
    fleet::{POLL_PATH, poll_body},
    process::Signal,
};

use crate::support::{Site, Socket, post};

const DELAY: Duration = Duration::from_millis(600);
const RULED: &str = "paddock_rule_polls_total";

fn poll(token: &Token, query: &str, last_update: Option<&str>) -> String {
    let (target, agent) = (
        [POLL_PATH, query].concat(),
        "User-Agent: gitlab-runner 19.4.0",
    );
    post(&target, &[agent], &poll_body(token, last_update))
}

async fn park(site: &Site, token: &Token) -> Socket {
    let (mut runner, request) = (site.connect().await, poll(token, "", Some("current")));
    site.park_with(&mut runner, token, request).await;
    runner
}

#[tokio::test]
async fn a_delayed_runner_asks_after_the_others_and_goes_on_at_once_after_a_job() {
    let rules = "rules = [{ token = '00000002', delay = '600ms' }]";
    let site = Site::setup().config(rules).start().await;
    let (own, overflow) = (Token::numbered(1), Token::numbered(2));
    let (mut first, mut second) = (park(&site, &own).await, park(&site, &overflow).await);
    let ticked = Instant::now();
    site.tick(&overflow).await;
    site.tick(&own).await;
    first.read().await.assert_poll_answer(307);
    second.read().await.assert_poll_answer(307);
    assert!(ticked.elapsed() >= DELAY);

    for (query, job) in [("?recall=1", 7), ("", 8)] {
        second.send(poll(&overflow, query, Some("current"))).await;
        site.puma.next().await.job(job).await;
        second.read().await.assert_poll_answer(201);
    }
    assert_eq!(site.metric(RULED, &[("rule", "1")]).await, 1);
}

#[tokio::test]
async fn a_delay_reins_in_a_client_that_never_parks() {
    let site = Site::setup()
        .config("rules = [{ delay = '600ms' }]")
        .start()
        .await;
    let request = post(POLL_PATH, &[], &poll_body(&Token::numbered(1), None));
    let began = Instant::now();
    let client = async {
        let mut client = site.connect().await;
        loop {
            client.ask(&request).await.assert_poll_answer(204);
        }
    };
    let gitlab = async {
        // The first goes at once, since nothing tells when it was ticked.
        for _ in 0..4 {
            site.puma.next().await.no_job().await;
        }
    };
    tokio::select! { never = client => never, () = gitlab => {} }
    assert!(began.elapsed() >= 3 * DELAY);
}

#[tokio::test]
async fn one_of_a_delayed_managers_polls_goes_and_a_failed_search_is_tried_again_at_once() {
    let site = Site::setup().config("rules = [{ delay = '30s' }]");
    let (site, request) = (site.start().await, poll(&Token::numbered(1), "", None));
    let mut first = site.send(&request).await;
    let search = site.puma.next().await;
    let _second = site.send(&request).await;
    site.wait_for_parked(1).await;

    search.answer(502, &[], "").await;
    first.read().await.assert_poll_answer(502);
    first.send(&request).await;
    site.puma.next().await.job(1).await;
    first.read().await.assert_poll_answer(201);
}

#[tokio::test]
async fn a_hold_is_applied_and_lifted_under_polls_that_stay_parked_and_shows_everywhere() {
    let (site, token) = (Site::setup().config("").start().await, Token::numbered(1));
    let mut runner = park(&site, &token).await;
    let reload = async |config: &str, count| {
        std::fs::write(site.pod.process().dir().join("paddock.toml"), config).unwrap();
        site.pod.process().signal(Signal::HUP);
        let reloads = async || site.metric("paddock_config_reloads_total", &[]).await >= count;
        paddock_bench::wait::until("the reload", reloads)
            .await
            .unwrap();
    };
    reload(
        "rules = [{ token = 'AbCdEfGh', delay = '1s' }, { hold = true }]",
        1,
    )
    .await;
    site.tick(&token).await;
    let mut newcomer = site.send(poll(&Token::numbered(2), "", None)).await;
    site.wait_for_metric(RULED, &[("rule", "2")], 2).await;
    site.wait_for_parked(2).await;

    let mut runners = tokio::process::Command::new(crate::support::PADDOCK);
    runners.args([
        "runners",
        "00000001",
        "--admin",
        &site.pod.admin_addr().to_string(),
    ]);
    let shown = String::from_utf8(runners.output().await.unwrap().stdout).unwrap();
    assert!(shown.contains("held by rule 2"), "{shown}");
    site.puma.assert_untouched();

    reload("rules = []", 2).await;
    runner.read().await.assert_poll_answer(307);
    newcomer.read().await.assert_poll_answer(307);
    assert_eq!(site.wait_for_log("access").await["rule"], 2);
}

#[tokio::test]
async fn a_held_poll_gets_204_at_the_end_of_the_poll_duration() {
    let config = "poll.duration = '100ms'\nrules = [{ address = '127.0.0.0/8', hold = true }]";
    let site = Site::setup().config(config).start().await;
    let mut runner = site.send(poll(&Token::numbered(1), "", None)).await;
    runner.read().await.assert_released();
    assert_eq!(
        site.metric("paddock_polls_total", &[("outcome", "held")])
            .await,
        1
    );
    site.puma.assert_untouched();
}
