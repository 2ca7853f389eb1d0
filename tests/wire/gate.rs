//! The bound on polls in flight to the jobs pool, and the order in which the rest wait.

use std::time::{Duration, Instant};

use paddock_bench::{
    Token,
    fleet::{POLL_PATH, poll_body},
    runner_tokens,
};

use crate::support::{Call, Site, Socket, poll_request, post};

const BUSY: &str = "gitlab_workhorse_queueing_busy";
const WAITING: &str = "gitlab_workhorse_queueing_waiting";
const SHED: &str = "gitlab_workhorse_queueing_errors";

/// A site whose gate has one place, which a poll that GitLab has yet to answer has taken.
struct Jam {
    site: Site,
    inside: Call,
    runners: Vec<Socket>,
}

impl Jam {
    async fn start(config: &str) -> Self {
        let setup = Site::setup().args(["--jobs-concurrency", "1"]);
        let site = setup.config(config).start().await;
        let first = site.send(first_poll(&"inside".into())).await;
        Self {
            inside: site.puma.next().await,
            runners: vec![first],
            site,
        }
    }

    /// Returns once each poll waits at the gate or has made the gate shed one.
    async fn add(&mut self, requests: impl IntoIterator<Item = String>) {
        for request in requests {
            self.runners.push(self.site.send(request).await);
        }
        let have_arrived = || async {
            let metrics = self.site.pod.metrics().await.ok()?;
            let arrived = metrics.sum(WAITING, &[]) + metrics.sum(SHED, &[]);
            (arrived as usize == self.runners.len() - 1).then_some(())
        };
        let process = self.site.pod.process();
        process
            .wait_for("the polls to queue", have_arrived)
            .await
            .unwrap();
    }

    /// Lets polls through one by one, and counts those that go ahead of the one with `token`.
    async fn ahead_of(self, token: &Token) -> usize {
        self.inside.no_job().await;
        let mut ahead = 0;
        while !self
            .site
            .puma
            .next()
            .await
            .no_job()
            .await
            .text()
            .contains(token.as_str())
        {
            ahead += 1;
        }
        ahead
    }

    /// The poll of a runner that Redis knows, and that has been ticked since its last.
    async fn stale_poll(&self, token: &Token) -> String {
        self.site.tick(token).await;
        poll_request(token)
    }
}

fn first_poll(token: &Token) -> String {
    post(POLL_PATH, &[], &poll_body(token, None))
}

fn made_up_polls() -> impl Iterator<Item = String> {
    runner_tokens(30).map(|token| poll_request(&token))
}

const QUEUE_OF_20: &str = "gate = { queue = 20, wait = '1h' }";

#[tokio::test]
async fn by_default_64_polls_are_in_flight_and_the_rest_follow() {
    let site = Site::setup().config("gate.wait = '1h'").start().await;
    let (mut runners, mut inside) = (Vec::new(), Vec::new());
    for token in runner_tokens(70) {
        runners.push(site.send(first_poll(&token)).await);
    }
    for _ in 0..64 {
        inside.push(site.puma.next().await);
    }
    site.wait_for_metric(WAITING, &[], 6).await;
    site.puma.assert_untouched();
    // Other routes pass the gate by.
    site.pass(&mut site.connect().await, post("/api/v4/jobs/1", &[], ""))
        .await;

    for call in inside {
        call.no_job().await;
    }
    for _ in 0..6 {
        site.puma.next().await.no_job().await;
    }
    for runner in &mut runners {
        let answer = runner.read().await;
        assert_eq!(answer.header("x-gitlab-last-update"), Some("from-gitlab"));
    }
    site.wait_for_metric(BUSY, &[], 0).await;
}

#[tokio::test]
async fn a_bound_of_zero_is_no_bound() {
    let site = Site::setup()
        .args(["--jobs-concurrency", "0"])
        .start()
        .await;
    let mut in_flight = Vec::new();
    for token in runner_tokens(70) {
        in_flight.push((site.send(first_poll(&token)).await, site.puma.next().await));
    }
    assert_eq!(site.metric(BUSY, &[]).await, 70);
}

#[tokio::test]
async fn a_poll_that_finds_the_queue_full_gets_204() {
    let mut jam = Jam::start("gate = { queue = 2, wait = '1h' }").await;
    jam.add(made_up_polls().take(2)).await;
    let mut late = jam.site.send(first_poll(&"late".into())).await;
    late.read().await.assert_released();
    assert_eq!(
        jam.site
            .metric(SHED, &[("type", "too_many_requests")])
            .await,
        1
    );
    assert_eq!(jam.site.metric(WAITING, &[]).await, 2);
    jam.site.puma.assert_untouched();
}

#[tokio::test]
async fn a_poll_whose_wait_runs_out_gets_204() {
    let Jam { site, inside, .. } = Jam::start("gate.wait = '100ms'").await;
    let sent = Instant::now();
    let mut runner = site.send(first_poll(&"waits".into())).await;
    runner.read().await.assert_released();
    assert!(sent.elapsed() >= Duration::from_millis(100));
    assert_eq!(site.metric(SHED, &[("type", "queueing_timedout")]).await, 1);

    inside.no_job().await;
    site.wait_for_metric(BUSY, &[], 0).await;
    site.puma.assert_untouched();
}

#[tokio::test]
async fn a_flood_of_made_up_tokens_does_not_starve_a_known_runner() {
    let (mut jam, real) = (Jam::start(QUEUE_OF_20).await, "real".into());
    jam.add(made_up_polls()).await;
    jam.add([jam.stale_poll(&real).await]).await;
    assert_eq!(jam.ahead_of(&real).await, 0);
}

#[tokio::test]
async fn a_flood_of_made_up_tokens_does_not_starve_another_clients_first_poll() {
    let (mut jam, new) = (Jam::start(QUEUE_OF_20).await, "newcomer".into());
    jam.add(made_up_polls()).await;
    let elsewhere = ["X-Forwarded-For: 192.0.2.1"];
    jam.add([post(POLL_PATH, &elsewhere, &poll_body(&new, None))])
        .await;
    assert_eq!(jam.ahead_of(&new).await, 1);
}

#[tokio::test]
async fn a_restarted_runner_passes_a_flood_from_its_own_address() {
    let (mut jam, restarted) = (Jam::start("gate.wait = '1h'").await, "restarted".into());
    jam.add(made_up_polls()).await;
    jam.site.know(&restarted).await;
    jam.add([first_poll(&restarted)]).await;
    assert!(jam.ahead_of(&restarted).await < 10);
}

#[tokio::test]
async fn one_real_token_does_not_starve_another() {
    let (mut jam, small) = (Jam::start(QUEUE_OF_20).await, "small".into());
    jam.add(vec![jam.stale_poll(&"big".into()).await; 30]).await;
    jam.add([jam.stale_poll(&small).await]).await;
    assert_eq!(jam.ahead_of(&small).await, 1);
}

#[tokio::test]
async fn a_herd_of_known_runners_leaves_a_share_to_a_heartbeat() {
    let (mut jam, expired) = (Jam::start(QUEUE_OF_20).await, "expired".into());
    let mut herd = Vec::new();
    for token in runner_tokens(30) {
        herd.push(jam.stale_poll(&token).await);
    }
    jam.add(herd).await;
    jam.add([poll_request(&expired)]).await;
    assert_eq!(jam.ahead_of(&expired).await, 3);
}

#[tokio::test]
async fn a_runner_that_left_at_the_gate_is_not_forwarded() {
    let Jam { site, inside, .. } = Jam::start("gate.wait = '1h'").await;
    let (leaves, stays) = (Token::numbered(1), Token::numbered(2));
    let leaving = site.send(first_poll(&leaves)).await;
    let mut staying = site.send(first_poll(&stays)).await;
    site.wait_for_metric(WAITING, &[], 2).await;

    // The place comes free straight after the departure, with no time given to notice it.
    drop(leaving);
    inside.no_job().await;
    let forwarded = site.puma.next().await.job(7).await;
    assert!(forwarded.text().contains(stays.as_str()));
    staying.read().await.assert_poll_answer(201);
    site.wait_for_metric(BUSY, &[], 0).await;
    site.puma.assert_untouched();
}

#[tokio::test]
async fn a_poll_keeps_its_place_while_gitlab_works_on_it_though_its_runner_has_left() {
    let mut jam = Jam::start(QUEUE_OF_20).await;
    jam.add([first_poll(&"next".into())]).await;
    drop(jam.runners.remove(0));
    let left = [("outcome", "runner-left")];
    jam.site
        .wait_for_metric("paddock_polls_total", &left, 1)
        .await;
    assert_eq!(jam.site.metric(WAITING, &[]).await, 1);
    assert_eq!(jam.ahead_of(&"next".into()).await, 0);
}

#[tokio::test]
async fn a_drain_releases_the_polls_at_the_gate_and_waits_for_the_one_inside() {
    let mut jam = Jam::start("gate.wait = '1h'\ndrain.delay = '0s'").await;
    jam.add([first_poll(&"waits".into())]).await;
    jam.site.terminate().await;
    jam.runners[1].read().await.assert_released();

    jam.inside.job(7).await;
    jam.runners[0].read().await.assert_poll_answer(201);
    assert!(jam.site.exited().await.success());
    jam.site.puma.assert_untouched();
}

/// Answers after `wait`, of which Rails says that it took 1 ms.
async fn answer_after(call: Call, wait: Duration) {
    tokio::time::sleep(wait).await;
    call.answer(204, &["X-Runtime: 0.001000"], "").await;
}

#[tokio::test]
async fn the_bound_falls_when_answers_have_queued_unless_it_is_fixed() {
    for (config, lowest) in [("", 1), ("gate.adaptive = false", 64)] {
        let site = Site::setup().config(config).start().await;
        let mut runner = site.connect().await;
        let mut wait = Duration::ZERO;
        let has_fallen = async || {
            runner.send(first_poll(&"steady".into())).await;
            answer_after(site.puma.next().await, wait).await;
            runner.read().await;
            let has_queued = !std::mem::replace(&mut wait, Duration::from_millis(60)).is_zero();
            has_queued && site.metric("paddock_gate_bound", &[]).await == lowest
        };
        paddock_bench::wait::until("the bound", has_fallen)
            .await
            .unwrap();

        // One search that takes long does not shut the gate.
        runner.send(first_poll(&"slow".into())).await;
        let _slow = site.puma.next().await;
        let _next = site.send(first_poll(&"next".into())).await;
        site.puma.next().await;
    }
}
