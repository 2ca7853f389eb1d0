//! What each balancer's snippet does with a poll.

use std::net::SocketAddr;

use paddock_bench::{
    Token,
    fleet::{POLL_PATH, poll_body},
    gitlab::{self, GitLab, Store},
    process::{Process, Redis, Signal},
    wait::{PATIENCE, until},
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpSocket, TcpStream},
    time::timeout,
};

use crate::{
    PADDOCK,
    instance::Ports,
    isolated,
    snippets::{Backends, Balancer, Front, under},
    witness::{HANG, Witness},
};

/// A loopback address that no proxy has.
const RUNNER_IP: &str = "127.0.0.7";

struct Site {
    front: Front,
    paddock: Process,
    ports: Ports,
    puma: Witness,
    workhorse: Witness,
}

pub async fn start_paddock(ports: &Ports, puma: &Witness, args: &[&str]) -> Process {
    let mut command = isolated(PADDOCK);
    command
        .args(["serve", "--listen", &ports.proxy().to_string()])
        .args(["--admin-listen", &ports.admin().to_string()])
        .args(["--jobs-upstream", &format!("http://{}", puma.addr)])
        .args(args);
    ports.start(command).await
}

impl Site {
    async fn start(kind: Balancer, args: &[&str]) -> Self {
        let (puma, workhorse) = (Witness::start().await, Witness::start().await);
        let ports = Ports::reserve();
        let paddock = start_paddock(&ports, &puma, args).await;
        let front = Front::start(kind, Backends::new(&ports, workhorse.addr)).await;
        Self {
            front,
            paddock,
            ports,
            puma,
            workhorse,
        }
    }

    async fn wait_for_parked(&self, count: u64) {
        let reached = async || self.ports.metrics().await.parked() == count;
        until(&format!("{count} parked polls"), reached)
            .await
            .unwrap();
    }

    /// How many requests have reached Puma, and how many Workhorse.
    fn counts(&self) -> (usize, usize) {
        (self.puma.count(), self.workhorse.count())
    }

    /// `headers` are whole lines.
    async fn send(&self, path: &str, headers: &str, last_update: Option<&str>) -> TcpStream {
        let socket = TcpSocket::new_v4().unwrap();
        socket
            .bind(SocketAddr::new(RUNNER_IP.parse().unwrap(), 0))
            .unwrap();
        let mut stream = socket.connect(self.front.addr()).await.unwrap();
        let body = poll_body(&Token::numbered(0), last_update);
        let request = format!(
            "POST {path} HTTP/1.1\r\nHost: gitlab.test\r\nContent-Type: application/json\r\n\
             Content-Length: {}\r\n{headers}\r\n{body}",
            body.len()
        );
        stream.write_all(request.as_bytes()).await.unwrap();
        stream
    }

    async fn post(&self, path: &str, headers: &str) -> u16 {
        status(self.send(path, headers, None).await).await
    }
}

async fn status(stream: TcpStream) -> u16 {
    let line = timeout(PATIENCE, BufReader::new(stream).lines().next_line()).await;
    line.unwrap()
        .unwrap()
        .unwrap()
        .split(' ')
        .nth(1)
        .unwrap()
        .parse()
        .unwrap()
}

async fn only_polls_are_diverted(kind: Balancer) {
    let site = Site::start(kind, &[]).await;
    assert_eq!(site.post(POLL_PATH, "").await, 204);
    assert_eq!(site.counts(), (1, 0));

    for path in ["/api/v4/jobs/1/artifacts", "/api/v4/jobs/request/more"] {
        assert_eq!(site.post(path, "").await, 204);
    }
    assert_eq!(site.counts(), (1, 2));
}

async fn gitlab_sees_the_runners_own_address_either_way(kind: Balancer) {
    let site = Site::start(kind, &[]).await;
    let forged = "X-Forwarded-For: 203.0.113.9\r\n";
    site.post(POLL_PATH, forged).await;
    site.paddock.kill().await.unwrap();
    site.post(POLL_PATH, forged).await;

    for witness in [site.puma, site.workhorse] {
        let headers = witness.seen.lock().pop().unwrap();
        // Rails takes the last address that is not its trusted 127.0.0.1.
        let hops = headers
            .get_all("x-forwarded-for")
            .iter()
            .flat_map(|line| line.to_str().unwrap().split(','));
        let untrusted: Vec<_> = hops
            .map(str::trim)
            .filter(|hop| *hop != "127.0.0.1")
            .collect();
        assert_eq!(untrusted, [RUNNER_IP]);
        assert_eq!(headers["host"], "gitlab.test");
        assert_eq!(headers["x-forwarded-proto"], "http");
    }
}

async fn polls_fall_back_while_paddock_is_down_and_then_return(kind: Balancer) {
    let site = Site::start(kind, &[]).await;
    assert_eq!(site.post(POLL_PATH, "").await, 204);

    site.paddock.kill().await.unwrap();
    for _ in 0..5 {
        assert_eq!(site.post(POLL_PATH, "").await, 204);
    }
    assert_eq!(site.counts(), (1, 5));

    let _paddock = start_paddock(&site.ports, &site.puma, &[]).await;
    let diverted = async || site.post(POLL_PATH, "").await == 204 && site.puma.count() == 2;
    until("polls to return to Paddock", diverted).await.unwrap();
}

async fn a_poll_that_was_sent_is_not_replayed(kind: Balancer) {
    let site = Site::start(kind, &[]).await;
    let poll = site
        .send(POLL_PATH, &format!("{HANG}: yes\r\n"), None)
        .await;
    until("the poll to reach Puma", async || site.puma.count() == 1)
        .await
        .unwrap();

    site.paddock.kill().await.unwrap();
    assert_eq!(status(poll).await, 502);
    assert_eq!(site.counts(), (1, 0));
}

async fn a_parked_poll_ends_when_its_runner_or_paddock_leaves(kind: Balancer) {
    let redis = Redis::start().await.unwrap();
    let gitlab = GitLab::new(
        Store::redis(&redis.url()).unwrap(),
        gitlab::Options::default(),
    );
    let current = gitlab.last_update(&Token::numbered(0)).await;
    let site = Site::start(kind, &["--redis", &redis.url(), "--poll-duration", "5m"]).await;
    let connected = async || site.ports.metrics().await.sum("paddock_redis_up", &[]) == 1.0;
    until("Paddock to reach Redis", connected).await.unwrap();

    let leaving = site.send(POLL_PATH, "", Some(&current)).await;
    let staying = site.send(POLL_PATH, "", Some(&current)).await;
    site.wait_for_parked(2).await;
    drop(leaving);
    site.wait_for_parked(1).await;

    site.paddock.signal(Signal::TERM);
    assert_eq!(status(staying).await, 204);
    assert_eq!(site.counts(), (0, 0));
}

under!([nginx, haproxy, traefik]:
    only_polls_are_diverted,
    gitlab_sees_the_runners_own_address_either_way,
    polls_fall_back_while_paddock_is_down_and_then_return,
    a_poll_that_was_sent_is_not_replayed,
    a_parked_poll_ends_when_its_runner_or_paddock_leaves,
);
