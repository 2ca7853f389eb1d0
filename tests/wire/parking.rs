//! A parked HTTP/1 connection is out of hyper's hands. Clients must not be able to tell.

use std::time::Duration;

use paddock_bench::{
    Token,
    fleet::{POLL_PATH, poll_body},
};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::support::{Message, Site, Socket, get, poll_request, post};

#[derive(Clone, Copy)]
enum Way {
    Parked,
    Forwarded,
}

impl Way {
    const BOTH: [Self; 2] = [Self::Parked, Self::Forwarded];

    /// Has `request` taken this way out of hyper, and returns its answer.
    async fn cycle(self, site: &Site, runner: &mut Socket, request: &str) -> Message {
        let token = Token::numbered(1);
        let status = match self {
            Self::Parked => {
                site.park_with(runner, &token, request).await;
                site.tick(&token).await;
                204
            }
            Self::Forwarded => {
                runner.send(request).await;
                let forwarded = site.puma.next().await.job(1).await;
                assert_eq!(forwarded.text(), body());
                201
            }
        };
        let answer = runner.read().await;
        answer.assert_poll_answer(status);
        answer
    }
}

fn body() -> String {
    poll_body(&Token::numbered(1), Some("current"))
}

fn plain_poll() -> String {
    post(POLL_PATH, &[], &body())
}

#[tokio::test]
async fn every_framing_of_a_poll_parks_and_leaves_the_connection_usable() {
    let body = body();
    let (start, end) = body.split_at(100);
    let chunked = format!(
        "POST {POLL_PATH} HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n\
         Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{start}\r\n{:x}\r\n{end}\r\n0\r\n\r\n",
        start.len(),
        end.len()
    );
    let charset = plain_poll().replace("application/json", "Application/JSON; charset=utf-8");
    let stray_line_break = plain_poll() + "\r\n";
    for way in Way::BOTH {
        for request in [&chunked, &charset, &stray_line_break] {
            let site = Site::start().await;
            let mut runner = site.connect().await;
            assert!(!way.cycle(&site, &mut runner, request).await.closes());
            site.pass(&mut runner, get("/next", &[])).await;
        }
    }
}

#[tokio::test]
async fn a_poll_that_expects_100_gets_it_once() {
    let (site, token) = (Site::start().await, Token::numbered(1));
    let request = post(POLL_PATH, &["Expect: 100-continue"], &body());
    let (head, body) = request.split_at(request.len() - body().len());
    let mut runner = site.connect().await;
    assert_eq!(runner.ask(head).await.status(), 100);
    site.park_with(&mut runner, &token, body).await;
    site.tick(&token).await;
    runner.read().await.assert_released();

    let oversized = head.replace(&format!(": {}", body.len()), ": 40000");
    runner.ask(oversized).await.assert_poll_answer(413);
}

#[tokio::test]
async fn a_client_that_asks_for_one_answer_gets_it_and_a_close() {
    let closing = post(POLL_PATH, &["Connection: close"], &body());
    let old = plain_poll().replace("HTTP/1.1", "HTTP/1.0");
    for way in Way::BOTH {
        for request in [&closing, &old] {
            let site = Site::start().await;
            let mut runner = site.connect().await;
            assert!(way.cycle(&site, &mut runner, request).await.closes());
            runner.assert_closed().await;
        }
    }
}

#[tokio::test]
async fn an_http_1_0_client_may_keep_its_connection() {
    let request = post(POLL_PATH, &["Connection: Keep-Alive"], &body());
    let request = request.replace("HTTP/1.1", "HTTP/1.0");
    for way in Way::BOTH {
        let site = Site::start().await;
        let mut runner = site.connect().await;
        let answer = way.cycle(&site, &mut runner, &request).await;
        assert!(answer.line.starts_with("HTTP/1.0 "), "{answer:?}");
        assert_eq!(answer.header("connection"), Some("keep-alive"));
        site.pass(&mut runner, get("/next", &[])).await;
    }
}

#[tokio::test]
async fn pipelined_requests_are_answered_in_order_around_a_parked_poll() {
    let large = "x".repeat(100_000);
    for way in Way::BOTH {
        let (site, token) = (Site::start().await, Token::numbered(1));
        if let Way::Parked = way {
            site.know(&token).await;
        }
        let requests = [
            get("/before", &[]),
            plain_poll(),
            post("/after", &[], &large),
        ];
        let mut runner = site.send(requests.concat()).await;
        site.workhorse.next().await.answer(200, &[], &large).await;
        assert_eq!(runner.read().await.text(), large);

        if let Way::Parked = way {
            site.wait_for_parked(1).await;
            site.workhorse.assert_untouched();
            site.tick(&token).await;
        } else {
            let forwarded = site.puma.next().await;
            site.workhorse.assert_untouched();
            forwarded.no_job().await;
        }
        runner.read().await.assert_poll_answer(204);
        assert_eq!(site.workhorse.next().await.ok().await.text(), large);
        assert_eq!(runner.read().await.text(), "ok");
    }
}

/// hyper's buffer is lost when the socket is taken back, so it must be empty by then.
#[tokio::test]
async fn a_response_that_the_client_is_slow_to_take_is_not_cut_by_what_follows() {
    let (site, token) = (Site::start().await, Token::numbered(1));
    site.know(&token).await;
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut client = Socket::new(socket.connect(site.pod.addr()).await.unwrap());
    // Some size between these leaves a tail in hyper once the kernel's buffers are full.
    for (kib, next) in [
        (40, ""),
        (120, ""),
        (360, ""),
        (3000, ""),
        (360, &plain_poll()),
    ] {
        let large = "x".repeat(kib * 1024);
        client.send(get("/large", &[]) + next).await;
        let call = site.workhorse.next().await;
        let slowly = async {
            tokio::time::sleep(Duration::from_millis(250)).await;
            client.read().await
        };
        let (_, response) = tokio::join!(call.answer(200, &[], &large), slowly);
        assert_eq!(response.body.len(), large.len());
    }
    site.wait_for_parked(1).await;
}

#[tokio::test]
async fn a_request_may_arrive_a_few_bytes_at_a_time() {
    let (site, token) = (Site::start().await, Token::numbered(1));
    let request = plain_poll();
    let mut runner = site.connect().await;
    for piece in [&request[..1], &request[1..30], &request[30..200]] {
        runner.send(piece).await;
        runner.assert_quiet(Duration::from_millis(150)).await;
    }
    site.park_with(&mut runner, &token, &request[200..]).await;
}

#[tokio::test]
async fn a_runner_that_hangs_up_in_any_way_is_unparked() {
    let (site, token) = (Site::start().await, Token::numbered(1));
    drop(site.park(&token).await);
    site.wait_for_parked(0).await;

    let resetting = TcpStream::connect(site.pod.addr()).await.unwrap();
    resetting.set_zero_linger().unwrap();
    let mut resetting = Socket::new(resetting);
    site.park_with(&mut resetting, &token, poll_request(&token))
        .await;
    drop(resetting);
    site.wait_for_parked(0).await;

    let mut half_closing = site.park(&token).await;
    half_closing.io().shutdown().await.unwrap();
    half_closing.assert_closed().await;

    let mut pipelining = site.park(&token).await;
    pipelining.send(post("/", &[], &"x".repeat(20_000))).await;
    drop(pipelining);

    let left = [("outcome", "runner-left")];
    site.wait_for_metric("paddock_polls_total", &left, 4).await;
    site.wait_for_metric("gitlab_workhorse_keywatcher_keywatchers", &[], 0)
        .await;
    site.wait_for_metric("paddock_connections", &[], 0).await;
}

#[tokio::test]
async fn a_malformed_request_gets_a_4xx_and_disturbs_no_other() {
    let (site, token) = (Site::start().await, Token::numbered(1));
    let mut parked = site.park(&token).await;
    for request in [
        "\x16\x03\x01 not HTTP\r\n\r\n",
        "GET / HTTP/1.1\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n",
        "GET / HTTP/1.1\r\nHost: a b\r\n\r\n",
        "GET / HTTP/1.1\r\nHost : a\r\n\r\n",
        "CONNECT a:1 HTTP/1.1\r\nHost: a\r\n\r\n",
        "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
        "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: gzip, chunked\r\n\r\n0\r\n\r\n",
        "POST /api/v4/jobs/request HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
    ] {
        let answer = site.send(request).await.read().await;
        assert_eq!(answer.status(), 400, "{request:?}");
    }
    site.workhorse.assert_untouched();
    site.puma.assert_untouched();
    site.tick(&token).await;
    parked.read().await.assert_released();
}
