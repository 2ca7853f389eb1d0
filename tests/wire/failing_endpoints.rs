//! Endpoints that take connections and still do not serve. All on the default settings.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::{join_all, select_all};
use paddock_bench::{Token, runner_tokens};
use tokio::{select, time::sleep};

use crate::support::{Call, Site, Upstream, get, poll_request, soon};

async fn site_with<const N: usize>() -> (Site, [Upstream; N]) {
    let upstreams = join_all((0..N).map(|_| Upstream::start())).await;
    let urls: Vec<_> = upstreams.iter().map(|upstream| &*upstream.url).collect();
    let urls = urls.join(",");
    let args = ["--upstream", &urls, "--jobs-upstream", &urls];
    let site = Site::setup().args(args).start().await;
    (site, upstreams.try_into().ok().unwrap())
}

/// The next request to any of them, and the index of the one that got it.
async fn next_of(upstreams: &[Upstream]) -> (usize, Call) {
    let heads = upstreams.iter().map(|one| Box::pin(one.next_head()));
    let (mut call, index, _) = select_all(heads).await;
    call.socket.read_body(&mut call.request).await;
    (index, call)
}

/// One request for each pool.
fn requests() -> [(&'static str, String); 2] {
    let poll = poll_request(&Token::numbered(1));
    [("default", get("/", &[])), ("jobs", poll)]
}

async fn wait_for_unhealthy(site: &Site, pool: &str, count: u64) {
    let labels = [("pool", pool), ("state", "unhealthy")];
    site.wait_for_metric("paddock_upstream_endpoints", &labels, count)
        .await;
}

#[tokio::test]
async fn an_endpoint_that_fails_fast_is_passed_over_and_tried_again_later() {
    let check = async |(pool, request): (&str, String)| {
        let (site, upstreams) = site_with::<3>().await;
        let is_poll = pool == "jobs";
        let success = if is_poll { 201 } else { 200 };
        let (errors, mended) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let serve = async |is_mended: bool| loop {
            match next_of(&upstreams).await {
                (0, call) if !is_mended => drop(call.answer(502, &[], "").await),
                (index, call) => {
                    mended.fetch_add(usize::from(is_mended && index == 0), Relaxed);
                    tokio::spawn(async move {
                        sleep(Duration::from_millis(30)).await;
                        match is_poll {
                            true => call.job(1).await,
                            false => call.ok().await,
                        }
                    });
                }
            }
        };
        let client = async || {
            let mut client = site.connect().await;
            for _ in 0..25 {
                let status = client.ask(&request).await.status();
                errors.fetch_add(usize::from(status != success), Relaxed);
            }
        };
        select! {
            () = serve(false) => {}
            _ = join_all((0..8).map(|_| client())) => {}
        }
        let failed = errors.swap(0, Relaxed);
        assert!((6..25).contains(&failed), "{failed} of 200 failed");
        wait_for_unhealthy(&site, pool, 1).await;

        let until_tried = async {
            while mended.load(Relaxed) < 3 {
                client().await;
            }
        };
        select! {
            () = serve(true) => {}
            () = soon("the endpoint to be used again", until_tried) => {}
        }
        assert_eq!(errors.into_inner(), 0);
    };
    join_all(requests().map(check)).await;
}

#[tokio::test]
async fn errors_from_every_endpoint_do_not_empty_the_pool() {
    let (site, upstreams) = site_with::<3>().await;
    let mut client = site.connect().await;
    let mut served = [0; 3];
    for status in [[503; 60].as_slice(), &[200; 9]].concat() {
        client.send(get("/", &[])).await;
        let (index, call) = next_of(&upstreams).await;
        call.answer(status, &[], "from GitLab").await;
        let response = client.read().await;
        assert_eq!(
            (response.status(), response.text()),
            (status, "from GitLab")
        );
        served[index] += 1;
    }
    assert!(served.iter().all(|count| *count > 12), "{served:?}");
}

#[tokio::test]
async fn a_silent_endpoint_is_passed_over_although_it_is_the_least_loaded() {
    let check = async |(pool, request): (&str, String)| {
        let (site, upstreams) = site_with::<2>().await;
        let mut first = site.send(&request).await;
        let (silent, unanswered) = next_of(&upstreams).await;
        wait_for_unhealthy(&site, pool, 1).await;

        let mut held = Vec::new();
        for _ in 0..5 {
            let client = site.send(&request).await;
            let (index, call) = next_of(&upstreams).await;
            assert_ne!(index, silent);
            held.push((client, call));
        }
        for (_client, call) in held {
            call.ok().await;
        }
        unanswered.ok().await;
        assert_eq!(first.read().await.status(), 200);
        wait_for_unhealthy(&site, pool, 0).await;
    };
    join_all(requests().map(check)).await;
}

#[tokio::test]
async fn a_job_with_many_header_fields_is_passed_on() {
    let site = Site::start().await;
    // One more field states the length.
    for (fields, status) in [(120, 201), (999, 201), (1000, 502)] {
        let fields: Vec<_> = (0..fields).map(|n| format!("X-Field-{n}: {n}")).collect();
        let fields: Vec<_> = fields.iter().map(String::as_str).collect();
        let mut runner = site.send(poll_request(&Token::numbered(1))).await;
        let call = site.puma.next().await;
        call.answer(201, &fields, r#"{"id":7}"#).await;
        let answer = runner.read().await;
        answer.assert_poll_answer(status);
        assert_eq!(answer.header("x-field-119").is_some(), status == 201);
    }
}

#[tokio::test]
async fn polls_flow_again_although_a_frozen_pod_behind_the_same_address_holds_every_place() {
    let site = Site::start().await;
    let mut frozen = Vec::new();
    for token in runner_tokens(64) {
        frozen.push((
            site.send(poll_request(&token)).await,
            site.puma.next().await,
        ));
    }
    let mut runners = Vec::new();
    for token in runner_tokens(84).skip(64) {
        runners.push(site.send(poll_request(&token)).await);
    }

    // Probes go one by one. The first answer frees the places, so the rest go all at once.
    let mut calls = vec![site.puma.next().await];
    site.puma.next().await.job(1).await;
    for _ in 2..20 {
        calls.push(site.puma.next().await);
    }
    join_all(calls.into_iter().map(|call| call.job(2))).await;
    for runner in &mut runners {
        runner.read().await.assert_poll_answer(201);
    }
    for (id, (mut runner, call)) in (100..).zip(frozen) {
        call.job(id).await;
        runner.read().await.assert_poll_answer(201);
    }
}

#[tokio::test]
async fn an_endpoint_with_one_slow_request_is_used_when_the_other_fails() {
    let (site, upstreams) = site_with::<2>().await;
    let _first = site.send(poll_request(&Token::numbered(0))).await;
    let (slow, _unanswered) = next_of(&upstreams).await;
    wait_for_unhealthy(&site, "jobs", 1).await;

    let mut served = 0;
    for token in runner_tokens(41).skip(1) {
        let mut runner = site.send(poll_request(&token)).await;
        match next_of(&upstreams).await {
            (index, call) if index == slow => call.no_job().await,
            (_, call) => call.answer(500, &[], "").await,
        };
        served += usize::from(runner.read().await.status() == 204);
    }
    assert!(served > 30, "{served} of 40");
}
