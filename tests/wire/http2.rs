//! HTTP/2, where polls wait in their streams.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response,
    body::Incoming,
    client::conn::http2::{self, SendRequest},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use paddock_bench::{
    Token,
    fleet::{POLL_PATH, poll_body},
    net::Io,
};
use tokio::{
    net::{TcpSocket, TcpStream},
    task::JoinHandle,
    time::sleep,
};

use crate::support::{
    Pki, Site, Socket,
    frames::{DATA, Frame, PING, frame, get, settings, widen},
    soon,
};

struct Client {
    sender: SendRequest<Full<Bytes>>,
    connection: JoinHandle<hyper::Result<()>>,
}

type Pending = JoinHandle<hyper::Result<Response<Incoming>>>;

impl Client {
    async fn over(io: impl Io + 'static) -> Self {
        let shaken = http2::handshake(TokioExecutor::new(), TokioIo::new(io)).await;
        let (sender, connection) = shaken.unwrap();
        let connection = tokio::spawn(connection);
        Self { sender, connection }
    }

    async fn connect(site: &Site) -> Self {
        Self::over(TcpStream::connect(site.pod.addr()).await.unwrap()).await
    }

    fn send(&mut self, request: hyper::http::request::Builder, body: String) -> Pending {
        tokio::spawn(self.sender.send_request(request.body(body.into()).unwrap()))
    }

    fn poll(&mut self, token: &Token) -> Pending {
        let request = Request::post(format!("http://gitlab.test{POLL_PATH}"))
            .header("content-type", "application/json");
        self.send(request, poll_body(token, Some("current")))
    }
}

async fn answer(pending: Pending) -> Response<Incoming> {
    soon("an answer", pending).await.unwrap().unwrap()
}

#[tokio::test]
async fn a_drain_releases_1500_polls_on_one_connection_and_ends_it_cleanly() {
    let delay = ["--drain-delay", "5m", "--drain-timeout", "10m"];
    let (site, token) = (Site::setup().args(delay).start().await, Token::numbered(1));
    site.know(&token).await;
    let mut client = Client::connect(&site).await;
    let polls: Vec<_> = (0..1500).map(|_| client.poll(&token)).collect();
    site.wait_for_parked(1500).await;

    site.terminate().await;
    for poll in polls {
        let answer = answer(poll).await;
        assert_eq!(answer.status(), 204);
        assert_eq!(answer.headers()["gitlab-ci-builds-polling"], "yes");
    }
    soon("GOAWAY", client.connection).await.unwrap().unwrap();
    assert!(client.sender.is_closed());
}

#[tokio::test]
async fn a_reset_stream_is_unparked_and_its_neighbour_is_woken() {
    let pki = Pki::new();
    let setup = Site::setup();
    let (site, token) = (
        setup.tls(&pki.issue("server")).start().await,
        Token::numbered(1),
    );
    site.know(&token).await;
    let stream = pki.connect(site.pod.addr(), &["h2", "http/1.1"]).await;
    assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
    let mut client = Client::over(stream).await;
    let (leaving, staying) = (client.poll(&token), client.poll(&token));
    site.wait_for_parked(2).await;
    leaving.abort();
    site.wait_for_parked(1).await;
    let left = [("outcome", "runner-left")];
    site.wait_for_metric("paddock_polls_total", &left, 1).await;

    site.tick(&token).await;
    assert_eq!(answer(staying).await.status(), 204);
    let again = client.poll(&token);
    site.puma.next().await.job(7).await;
    let job = answer(again).await.collect().await.unwrap().to_bytes();
    assert!(job.starts_with(br#"{"id":7"#));
    site.puma.assert_untouched();
    assert_eq!(site.metric("paddock_undelivered_jobs_total", &[]).await, 0);
}

#[tokio::test]
async fn a_job_for_a_reset_stream_is_awaited_and_reported() {
    let site = Site::start().await;
    let mut client = Client::connect(&site).await;
    let poll = client.poll(&Token::numbered(1));
    let call = site.puma.next().await;
    poll.abort();
    site.wait_for_metric("gitlab_workhorse_http_in_flight_requests", &[], 0)
        .await;
    call.job(42).await;
    assert_eq!(site.wait_for_log("not delivered").await["job_id"], 42);
}

#[tokio::test]
async fn the_upstream_gets_http_1_1_with_a_host_and_one_cookie_line() {
    let site = Site::start().await;
    let request = Request::put("http://public.test/a?b")
        .header("cookie", "a=1")
        .header("cookie", "b=2")
        .header("cookie", "c=3");
    let mut client = Client::connect(&site).await;
    let pending = client.send(request, "body".into());
    let chunked = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: Sum\r\n\r\n\
                   2\r\nok\r\n0\r\nSum: 2\r\nX-Sendfile: /secret\r\nKeep-Alive: 1\r\n\r\n";
    let request = site.workhorse.next().await.answer_with(chunked).await;
    assert_eq!(request.line, "PUT /a?b HTTP/1.1");
    assert_eq!(request.header("host"), Some("public.test"));
    assert_eq!(request.header("cookie"), Some("a=1; b=2; c=3"));
    assert_eq!(request.text(), "body");

    let body = answer(pending).await.collect().await.unwrap();
    assert_eq!(body.trailers().unwrap()["sum"], "2");
    assert_eq!(body.trailers().unwrap().len(), 1);
    assert_eq!(body.to_bytes(), "ok");
}

#[tokio::test]
async fn paddocks_own_answer_to_head_has_a_length_and_no_body() {
    let site = Site::start().await;
    let mut client = Client::connect(&site).await;
    let mut head = |url| client.send(Request::head(url), String::new());
    let (malformed, broken) = (head("ftp://gitlab.test/"), head("http://gitlab.test/"));
    // It is tried twice.
    for _ in 0..2 {
        drop(site.workhorse.next().await);
    }
    for (pending, status) in [(malformed, 400), (broken, 502)] {
        let response = answer(pending).await;
        assert_eq!(response.status(), status);
        assert_ne!(response.headers()["content-length"], "0");
        assert_eq!(response.collect().await.unwrap().to_bytes(), "");
    }
}

#[tokio::test]
async fn a_response_has_one_length_and_none_that_its_body_belies() {
    let site = Site::start().await;
    let mut client = Client::connect(&site).await;
    let chunked = "Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n";
    for (method, status, rest, lengths, body) in [
        ("GET", 204, "\r\n", &[][..], ""),
        ("GET", 200, "\r\nhello", &["5"], "hello"),
        (
            "GET",
            200,
            "Content-Length: 5\r\n\r\nhello",
            &["5"],
            "hello",
        ),
        ("HEAD", 200, "Content-Length: 5\r\n\r\n", &["5"], ""),
        ("GET", 200, chunked, &[], "ok"),
    ] {
        let request = Request::builder().method(method).uri("http://gitlab.test/");
        let pending = client.send(request, String::new());
        let sent =
            format!("HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: 5\r\n{rest}");
        site.workhorse.next().await.answer_with(&sent).await;
        let response = answer(pending).await;
        let given: Vec<_> = response
            .headers()
            .get_all("content-length")
            .iter()
            .collect();
        assert_eq!(given, lengths, "{sent}");
        assert_eq!(response.collect().await.unwrap().to_bytes(), body);
    }
}

#[tokio::test]
async fn a_request_may_have_100_fields_of_which_its_cookies_are_one() {
    let site = Site::start().await;
    let mut client = Client::connect(&site).await;
    let mut send = |others| {
        let names = (0..others).map(|number| format!("x-{number}"));
        let names = names.chain(vec!["cookie".to_owned(); 150]);
        let request = Request::get("http://gitlab.test/");
        let request = names.fold(request, |request, name| request.header(name, "a=1"));
        client.send(request, String::new())
    };
    assert_eq!(answer(send(100)).await.status(), 431);
    site.wait_for_refusals("header-size", 1).await;
    let pending = send(99);
    site.workhorse.next().await.ok().await;
    assert_eq!(answer(pending).await.status(), 200);
}

#[tokio::test]
async fn a_peer_that_never_acknowledges_goaway_does_not_hold_the_exit() {
    let delay = ["--drain-delay", "0s", "--drain-timeout", "10m"];
    let site = Site::setup().args(delay).start().await;
    let mut deaf = site.send(settings(&[])).await;
    deaf.read_exactly(9).await;
    site.terminate().await;
    assert!(site.exited().await.success());
}

/// Starts a drain while a download of `LARGE` bytes is upstream, and then reads it frame by frame.
async fn download_in_a_drain(stream_window: u32, first_pause: Duration) {
    const LARGE: usize = 300_000;
    let delay = ["--drain-delay", "0s", "--drain-timeout", "10m"];
    let site = Site::setup().args(delay).start().await;
    // A small buffer leaves most of the response in Paddock's.
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(16 * 1024).unwrap();
    let mut client = Socket::new(socket.connect(site.pod.addr()).await.unwrap());
    let window = settings(&[&[0, 4], &stream_window.to_be_bytes()[..]].concat());
    client
        .send([window, widen(0, 1 << 30), get(1)].concat())
        .await;
    let call = site.workhorse.next().await;
    site.terminate().await;

    let (mut call, mut received) = (Some(call), 0);
    while received < LARGE {
        let Frame { kind, payload, .. } = Frame::read(&mut client).await;
        match kind {
            PING => {
                client.send(frame(PING, 1, 0, &payload)).await;
                let call = call.take().expect("one ping, after GOAWAY");
                call.answer(200, &[], &"x".repeat(LARGE)).await;
                sleep(first_pause).await;
            }
            DATA => {
                received += payload.len();
                client.send(widen(1, payload.len() as u32)).await;
            }
            _ => {}
        }
    }
    drop(client);
    assert!(site.exited().await.success());
}

#[tokio::test]
async fn a_drain_does_not_reset_a_response_that_is_still_in_the_kernel() {
    download_in_a_drain(1 << 22, Duration::from_millis(500)).await;
}

#[tokio::test]
async fn a_drain_bears_with_a_client_that_pauses_near_the_end_of_a_response() {
    download_in_a_drain(290_000, Duration::from_millis(2500)).await;
}

#[tokio::test]
async fn a_stream_whose_window_stays_shut_frees_its_upstream_connection() {
    let site = Site::setup()
        .config("timeouts.stall = '300ms'")
        .start()
        .await;
    let no_window = settings(&[0, 4, 0, 0, 0, 0]);
    let _client = site.send([no_window, get(1)].concat()).await;
    let mut call = site.workhorse.next().await;
    call.socket.send("HTTP/1.1 200 OK\r\n\r\n").await;
    call.flood_until_closed().await;
    site.wait_for_refusals("stall-timeout", 1).await;
}
