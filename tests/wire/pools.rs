//! Endpoints: reaching them, choosing among them, and moving on when one fails.

use paddock_bench::{
    Token,
    net::{Port, get as fetch},
};
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, select};

use crate::support::{Call, Pki, Site, Upstream, get, poll_request, post};

async fn site_with(pool: &[&str], config: &str) -> Site {
    let urls = pool.join(",");
    let args = ["--upstream", &urls, "--jobs-upstream", &urls];
    Site::setup().args(args).config(config).start().await
}

/// The next request to either, and the index of the one that got it.
async fn next_of(pair: &[Upstream; 2]) -> (usize, Call) {
    select! {
        call = pair[0].next_head() => (0, call),
        call = pair[1].next_head() => (1, call),
    }
}

async fn two_upstreams() -> [Upstream; 2] {
    [Upstream::start().await, Upstream::start().await]
}

#[tokio::test]
async fn connections_are_reused_and_closed_before_the_upstream_would() {
    let setup = Site::setup().config("upstream.idle_timeout = '2s'");
    let site = setup.start().await;
    let mut client = site.connect().await;
    let mut connections = Vec::new();
    for _ in 0..10 {
        client.send(get("/", &[])).await;
        let call = site.workhorse.next().await;
        connections.push(call.connection);
        call.ok().await;
        client.read().await;
    }
    // A request may come just before the last connection is ready again.
    assert!(connections.iter().max() < Some(&5), "{connections:?}");

    client.send(get("/", &[])).await;
    let mut call = site.workhorse.next().await;
    call.socket.send("HTTP/1.1 204 Done\r\n\r\n").await;
    call.socket.assert_closed().await;
}

#[tokio::test]
async fn an_idle_connection_that_the_upstream_closes_is_let_go_and_costs_no_retry() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    for _ in 0..2 {
        client.send(post("/", &[], "body")).await;
        let mut call = site.workhorse.next().await;
        call.socket.send("HTTP/1.1 204 Done\r\n\r\n").await;
        assert_eq!(client.read().await.status(), 204);
        call.socket.io().shutdown().await.unwrap();
        call.socket.assert_closed().await;
    }
    assert_eq!(site.metric("paddock_upstream_retries_total", &[]).await, 0);
}

#[tokio::test]
async fn only_a_bodiless_idempotent_request_is_retried_once_written() {
    let site = Site::start().await;
    let mut client = site.send(get("/", &[])).await;
    drop(site.workhorse.next().await);
    site.workhorse.next().await.ok().await;
    assert_eq!(client.read().await.status(), 200);

    let put = post("/", &[], "body").replace("POST", "PUT");
    for request in [post("/", &[], ""), put] {
        let mut client = site.send(request).await;
        drop(site.workhorse.next().await);
        assert_eq!(client.read().await.status(), 502);
    }
    site.workhorse.assert_untouched();
}

#[tokio::test]
async fn an_endpoint_that_refuses_connections_costs_no_error() {
    let (closed, open) = (Port::reserve().unwrap(), Upstream::start().await);
    let site = site_with(&[&format!("http://{}", closed.addr()), &open.url], "").await;
    let mut client = site.connect().await;
    for request in [post("/", &[], "body"), poll_request(&Token::numbered(1))] {
        for _ in 0..4 {
            client.send(&request).await;
            assert!(request.ends_with(open.next().await.ok().await.text()));
            assert_eq!(client.read().await.status(), 200);
        }
    }
}

#[tokio::test]
async fn a_pool_that_was_wholly_down_serves_the_moment_it_is_back() {
    let port = Port::reserve().unwrap();
    let site = site_with(&[&format!("http://{}", port.addr())], "").await;
    let mut client = site.connect().await;
    for _ in 0..5 {
        assert_eq!(client.ask(get("/", &[])).await.status(), 503);
    }
    let upstream = Upstream::at(port.addr()).await;
    client.send(get("/", &[])).await;
    upstream.next().await.ok().await;
    assert_eq!(client.read().await.status(), 200);
}

#[tokio::test]
async fn a_busy_endpoint_is_passed_over() {
    let pair = two_upstreams().await;
    let site = site_with(&[&pair[0].url, &pair[1].url], "").await;
    let _waiting = site.send(get("/slow", &[])).await;
    let _also_waiting = site.send(get("/slow", &[])).await;
    let ((busy, _held), (free, call)) = (next_of(&pair).await, next_of(&pair).await);
    assert_ne!(busy, free);
    call.ok().await;

    let in_flight = "gitlab_workhorse_http_in_flight_requests";
    for _ in 0..4 {
        site.wait_for_metric(in_flight, &[], 1).await;
        let _client = site.send(get("/", &[])).await;
        let (chosen, call) = next_of(&pair).await;
        assert_eq!(chosen, free);
        call.ok().await;
    }
}

#[tokio::test]
async fn an_endpoint_that_fails_its_health_check_gets_no_requests() {
    let pair = two_upstreams().await;
    let config = "upstream = { health_path = '/-/readiness', health_interval = '50ms' }";
    let site = site_with(&[&pair[0].url, &pair[1].url], config).await;
    let serve = async {
        loop {
            let (index, call) = next_of(&pair).await;
            let is_check = call.request.line.contains("/-/readiness");
            let status = if is_check && index == 0 { 503 } else { 200 };
            call.answer(status, &[], &index.to_string()).await;
        }
    };
    let ask = async {
        let unhealthy = [("pool", "default"), ("state", "unhealthy")];
        site.wait_for_metric("paddock_upstream_endpoints", &unhealthy, 1)
            .await;
        for _ in 0..6 {
            assert_eq!(fetch(site.pod.addr(), "/").await.unwrap().body(), "1");
        }
    };
    select! {
        () = serve => {}
        () = ask => {}
    }
}

#[tokio::test]
async fn the_header_timeout_counts_from_the_last_byte_of_an_upload() {
    let setup = Site::setup().config("upstream.header_timeout = '1500ms'");
    let site = setup.start().await;
    let request = post("/", &[], "0123456789");
    let mut client = site.send(&request[..request.len() - 10]).await;
    for digit in b'0'..=b'9' {
        let pause = std::time::Duration::from_millis(200);
        client.assert_quiet(pause).await;
        client.send([digit]).await;
    }
    let unanswered = site.workhorse.next().await;
    assert_eq!(unanswered.request.text(), "0123456789");
    assert_eq!(client.read().await.status(), 504);
}

#[tokio::test]
async fn an_endpoint_may_be_a_unix_socket_a_name_or_https_with_a_private_ca() {
    let (dir, pki) = (TempDir::new().unwrap(), Pki::new());
    let mut named = Upstream::start().await;
    named.url = named.url.replace("127.0.0.1", "localhost");
    let trust = format!("upstream.tls.ca_file = {:?}", pki.ca_file());
    let secure = Upstream::tls(pki.issue("upstream").acceptor()).await;
    let unix = Upstream::unix(&dir.path().join("socket"));
    for (upstream, config) in [(unix, ""), (named, ""), (secure, &trust)] {
        let setup = Site::setup().args(["--upstream", &upstream.url]);
        let site = setup.config(config).start().await;
        let mut client = site.send(get("/", &[])).await;
        let request = upstream.next().await.ok().await;
        assert_eq!(request.header("host"), Some("gitlab.test"));
        assert_eq!(client.read().await.text(), "ok");
    }
}

#[tokio::test]
async fn an_https_endpoint_of_another_ca_gets_nothing() {
    let (trusted, other) = (Pki::new(), Pki::new());
    let impostor = Upstream::tls(other.issue("upstream").acceptor()).await;
    let site = Site::setup()
        .args(["--upstream", &impostor.url])
        .config(format!("upstream.tls.ca_file = {:?}", trusted.ca_file()))
        .start()
        .await;
    assert_eq!(site.send(get("/", &[])).await.read().await.status(), 503);
    let logged = site.wait_for_log("upstream failed").await.to_string();
    assert!(logged.contains("certificate"), "{logged}");
    impostor.assert_untouched();
}
