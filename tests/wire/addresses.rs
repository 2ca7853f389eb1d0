//! GitLab sees the runner's address, with no setting of its own.

use paddock_bench::{
    Token,
    fleet::{POLL_PATH, poll_body},
};

use crate::support::{Site, Socket, post};

const JOB_ROUTER_PATH: &str = "/api/v4/internal/ci/job_router/jobs/request";

async fn site() -> Site {
    let config = "trusted_proxies = ['10.0.0.0/8']\n\
                  listeners = [{ addr = '127.0.0.1:0', proxy_protocol = true }]";
    Site::setup().listeners(config).start().await
}

async fn poll_from(site: &Site, peer: &str, path: &str, headers: &[&str]) -> Socket {
    let poll = post(path, headers, &poll_body(&Token::numbered(1), None));
    let opening = format!("PROXY TCP4 {peer} 10.0.0.1 4000 443\r\n");
    site.send(opening + &poll).await
}

#[tokio::test]
async fn a_poll_and_its_hand_back_name_the_runner_alone() {
    let site = site().await;
    let headers = [
        "X-Forwarded-For: 192.0.2.66, 203.0.113.9, 10.1.2.3",
        "X-Forwarded-Proto: https",
        "X-Request-Id: id-1",
        "X-Real-IP: 10.1.2.3",
        "Forwarded: for=192.0.2.66",
        "Client-IP: 192.0.2.66",
    ];
    for path in [POLL_PATH, JOB_ROUTER_PATH] {
        let runner = poll_from(&site, "10.9.9.9", path, &headers).await;
        let call = site.puma.next().await;
        runner.hang_up().await;
        for request in [call.job(42).await, site.expect_hand_back(42).await] {
            assert_eq!(request.header("x-forwarded-for"), Some("203.0.113.9"));
            assert_eq!(request.header("x-forwarded-proto"), Some("https"));
            assert_eq!(request.header("x-request-id"), Some("id-1"));
            for rival in ["x-real-ip", "forwarded", "client-ip"] {
                assert_eq!(request.header(rival), None);
            }
        }
    }
}

#[tokio::test]
async fn an_untrusted_peer_is_named_once_if_it_forwards_polls() {
    let site = site().await;
    let forwarded = &["X-Forwarded-For: 203.0.113.9"][..];
    for (peer, headers, seen) in [
        ("10.9.9.9", forwarded, "203.0.113.9"),
        ("192.0.2.1", &[], "192.0.2.1"),
        ("192.0.2.2", forwarded, "192.0.2.2"),
        ("192.0.2.2", forwarded, "192.0.2.2"),
        ("192.0.2.3", &["X-Real-IP: 203.0.113.9"], "192.0.2.3"),
    ] {
        let mut runner = poll_from(&site, peer, POLL_PATH, headers).await;
        let request = site.puma.next().await.job(7).await;
        assert_eq!(request.header("x-forwarded-for"), Some(seen));
        runner.read().await;
    }
    site.terminate().await;
    let log = site.pod.process().log();
    let warnings = log.lines().filter(|l| l.contains("not in trusted_proxies"));
    let peer = |line: &str| line.parse::<serde_json::Value>().unwrap()["peer"].take();
    let named: Vec<_> = warnings.map(peer).collect();
    assert_eq!(named, ["192.0.2.2", "192.0.2.3"]);
}
