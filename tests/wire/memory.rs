//! Past `limits.memory` new work is turned away, and what is parked or in flight stays.

use std::time::Duration;

use futures_util::future::select_all;
use paddock_bench::{
    Token,
    fleet::{POLL_PATH, poll_body},
    process::raise_descriptor_limit,
    runner_tokens, wait,
};
use tokio::{io::AsyncWriteExt, join, net::TcpSocket};

use crate::support::{
    Pki, Site, Socket,
    frames::{self, Frame},
    get, poll_request, post,
};

const LIMIT: u64 = 64 << 20;
const USED: &str = "paddock_memory_used_bytes";
/// In HPACK's static table.
const NO_CONTENT: u8 = 0x89;

async fn site(config: &str) -> Site {
    let config = format!("limits.memory = '64MiB'\n{config}");
    Site::setup().config(config).start().await
}

async fn wait_until_full(site: &Site) {
    let refusals = async || {
        site.metric("paddock_refusals_total", &[("reason", "memory")])
            .await
    };
    wait::until("a refusal", async || refusals().await > 0)
        .await
        .unwrap();
    assert!(site.metric(USED, &[]).await < LIMIT);
}

async fn wait_for_an_eviction(site: &Site) {
    let evicted = [("reason", "evicted")];
    let has_evicted = async || site.metric("paddock_refusals_total", &evicted).await > 0;
    wait::until("an eviction", has_evicted).await.unwrap();
}

#[tokio::test]
async fn outsized_polls_at_the_gate_get_204_and_an_ordinary_one_still_gets_its_job() {
    let site = site("gate = { concurrency = 1, wait = '1h' }").await;
    let (parked_token, stale) = (Token::from("parked"), Token::from("stale"));
    let mut parked = site.park(&parked_token).await;
    let _first = site.send(poll_request(&"inside".into())).await;
    let inside = site.puma.next().await;

    let padding = format!("X-Padding: {}", "x".repeat(60_000));
    let mut outsized = Vec::new();
    for token in runner_tokens(500) {
        let body = poll_body(&token, None) + &" ".repeat(30_000);
        outsized.push(site.send(post(POLL_PATH, &[&padding], &body)).await);
    }
    wait_until_full(&site).await;
    let answers = outsized.iter_mut().map(|runner| Box::pin(runner.read()));
    select_all(answers).await.0.assert_released();

    site.tick(&stale).await;
    let mut ordinary = site.send(poll_request(&stale)).await;
    drop(outsized);
    inside.no_job().await;
    // Outsized polls may go ahead, before their departure is noticed or to see whether Puma hangs.
    let mut call = site.puma.next().await;
    while !call.request.text().contains(stale.as_str()) {
        call.no_job().await;
        call = site.puma.next().await;
    }
    call.job(7).await;
    ordinary.read().await.assert_poll_answer(201);
    site.tick(&parked_token).await;
    parked.read().await.assert_released();
    let is_given_back = async || site.metric(USED, &[]).await < 1 << 20;
    wait::until("the memory to be given back", is_given_back)
        .await
        .unwrap();
}

/// The pod stays past the ceiling for parking until the result is dropped.
async fn fill_with_downloads(site: &Site) -> impl Sized {
    let mut downloads = Vec::new();
    loop {
        let mut client = site.send(get("/archive", &[])).await;
        let mut call = site.workhorse.next().await;
        call.socket
            .send("HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")
            .await;
        match client.read_head().await.status() {
            200 => downloads.push((client, call)),
            status => break assert_eq!(status, 503),
        }
    }
    // These take what was too little for a download.
    for _ in 0..5 {
        let client = site.send(get("/", &[])).await;
        downloads.push((client, site.workhorse.next().await));
    }
    downloads
}

/// 60 KiB of a poll's head, in frames of which none ends it.
fn unfinished_http2_head(stream: u32) -> Vec<u8> {
    // The literal field `x`, with 15,360 bytes.
    let field = [b"\0\x01x\x7f\x81\x77".as_slice(), &[b'a'; 15_360]].concat();
    let more = frames::frame(frames::CONTINUATION, 0, stream, &field);
    let start = frames::frame(frames::HEADERS, 0x01, stream, &frames::poll_fields());
    [start, more.repeat(4)].concat()
}

/// Skips to the next frame of this kind, which must be on this stream.
async fn next_payload(socket: &mut Socket, kind: u8, stream: u32) -> Vec<u8> {
    loop {
        let frame = Frame::read(socket).await;
        if frame.kind == kind {
            assert_eq!(frame.stream, stream);
            return frame.payload;
        }
    }
}

#[tokio::test]
async fn a_full_pod_refuses_a_large_http2_request_and_serves_the_next_on_its_connection() {
    let site = site("").await;
    let _downloads = fill_with_downloads(&site).await;
    let end = frames::frame(frames::CONTINUATION, 0x04, 1, &[]);
    let large = [frames::settings(&[]), unfinished_http2_head(1), end];
    let mut balancer = site.send(large.concat()).await;
    assert_eq!(
        next_payload(&mut balancer, frames::HEADERS, 1).await[0],
        NO_CONTENT
    );
    site.wait_for_refusals("memory", 2).await;
    site.puma.assert_untouched();

    let ordinary = frames::poll(3, &poll_body(&Token::numbered(1), None));
    balancer.send(ordinary).await;
    site.puma.next().await.job(7).await;
    let job = next_payload(&mut balancer, frames::DATA, 3).await;
    assert!(job.starts_with(br#"{"id":7,"#));
}

#[tokio::test]
async fn transfers_get_503_while_polls_and_job_updates_pass() {
    let site = site("").await;
    let _downloads = fill_with_downloads(&site).await;
    let upload = post("/artifacts", &[], &"x".repeat(20_000));
    assert_eq!(site.send(upload).await.read().await.status(), 503);

    site.pass(&mut site.connect().await, post("/api/v4/jobs/1", &[], "{}"))
        .await;
    let mut runner = site.send(poll_request(&Token::numbered(1))).await;
    site.puma.next().await.job(7).await;
    runner.read().await.assert_poll_answer(201);
}

#[tokio::test]
async fn small_requests_that_hang_cannot_keep_a_poll_out() {
    let site = site("").await;
    let _downloads = fill_with_downloads(&site).await;
    let mut clients = Vec::new();
    for _ in 0..150 {
        clients.push(site.send(get("/", &[])).await);
    }
    let answers = clients.iter_mut().map(|client| Box::pin(client.read()));
    assert_eq!(select_all(answers).await.0.status(), 503);
    assert!(site.metric(USED, &[]).await < LIMIT * 72 / 100);

    let mut runner = site.send(poll_request(&Token::numbered(1))).await;
    site.puma.next().await.job(7).await;
    runner.read().await.assert_poll_answer(201);
}

const HEAD: usize = 60_000;

fn endless_head() -> String {
    format!("GET / HTTP/1.1\r\nX-Padding: {}", "x".repeat(HEAD))
}

#[tokio::test]
async fn headers_that_never_end_get_503_when_they_fill_the_pod() {
    let site = site("timeouts.header = '1h'").await;
    let mut first = site.send(endless_head()).await;
    first.assert_quiet(Duration::from_millis(200)).await;
    let mut others = Vec::new();
    for _ in 0..1000 {
        others.push(site.send(endless_head()).await);
    }
    let answer = first.read().await;
    assert!(answer.status() == 503 && answer.closes());
}

#[tokio::test]
async fn headers_that_never_end_get_503_when_the_pod_is_full() {
    let site = site("timeouts.header = '1h'").await;
    let _downloads = fill_with_downloads(&site).await;
    let answer = site.send(endless_head()).await.read().await;
    assert!(answer.status() == 503 && answer.text().contains("memory is scarce"));
    site.wait_for_refusals("memory", 2).await;
}

#[tokio::test]
async fn a_head_counts_while_hyper_holds_it() {
    let site = site("timeouts.header = '1h'").await;
    let is_counted = async || {
        site.wait_for_metric(USED, &[], 0).await;
        let _client = site.send(endless_head()).await;
        site.metric(USED, &[]).await > 2 * HEAD as u64 + 16 * 1024
    };
    wait::until("hyper's buffer to be counted", is_counted)
        .await
        .unwrap();
}

/// Has `count` clients send `opening` and no more, which is more than the limit would hold.
async fn idle_clients_make_way(count: usize, opening: &[u8]) {
    raise_descriptor_limit().unwrap();
    let site = site("timeouts = { header = '1h', poll_body = '1h' }").await;
    let mut clients = Vec::new();
    for _ in 0..count {
        let client = clients.push_mut(site.connect().await);
        let _may_be_closed = client.io().write_all(opening).await;
    }
    wait_for_an_eviction(&site).await;
    // A connection that is answered has been accepted after all those before it.
    site.pass(&mut site.connect().await, get("/", &[])).await;
    let refusals = async || site.metric("paddock_refusals_total", &[]).await;
    let has_settled = async || refusals().await == refusals().await;
    wait::until("the evictions to end", has_settled)
        .await
        .unwrap();

    let mut parked = Vec::new();
    for token in runner_tokens(20) {
        parked.push(site.park(&token).await);
    }
    let mut runner = site.send(poll_request(&"stale".into())).await;
    site.puma.next().await.job(7).await;
    runner.read().await.assert_poll_answer(201);
    assert!(site.metric(USED, &[]).await < LIMIT * 80 / 100);
}

#[tokio::test]
async fn silent_connections_make_way_for_polls() {
    idle_clients_make_way(10_000, b"").await;
}

#[tokio::test]
async fn idle_http2_connections_make_way_for_polls() {
    idle_clients_make_way(1200, &frames::settings(&[])).await;
}

#[tokio::test]
async fn polls_with_no_body_make_way_for_whole_ones() {
    let request = poll_request(&"slow".into());
    idle_clients_make_way(1800, &request.as_bytes()[..request.len() - 1]).await;
}

#[tokio::test]
async fn http2_polls_with_no_body_make_way_for_whole_ones() {
    // With the field `content-length: 1000`.
    let fields = [&frames::poll_fields()[..], b"\x0f\x0d\x041000"].concat();
    let head = |index: u32| frames::frame(frames::HEADERS, 0x04, 2 * index + 1, &fields);
    let heads = (0..100).flat_map(head);
    let opening: Vec<u8> = frames::settings(&[]).into_iter().chain(heads).collect();
    idle_clients_make_way(50, &opening).await;
}

#[tokio::test]
async fn http2_answers_that_nobody_takes_make_way_for_polls() {
    // Each gets 400 with a body, for a target of `*`.
    let ask =
        |index: u32| frames::frame(frames::HEADERS, 0x05, 2 * index + 1, b"\x82\x86\x04\x01*");
    let no_window = frames::settings(&[0, 4, 0, 0, 0, 0]);
    let opening: Vec<u8> = no_window
        .into_iter()
        .chain((0..1000).flat_map(ask))
        .collect();
    idle_clients_make_way(4, &opening).await;
}

#[tokio::test]
async fn a_client_that_sends_requests_and_takes_no_answer_counts() {
    let site = site("").await;
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(16 * 1024).unwrap();
    let mut client = Socket::new(socket.connect(site.pod.addr()).await.unwrap());
    // Each gets 400.
    client.send(get("*", &[]).repeat(1200)).await;
    let is_counted = async || site.metric(USED, &[]).await > 96 * 1024;
    wait::until("its answers to count", is_counted)
        .await
        .unwrap();
    for _ in 0..1200 {
        assert_eq!(client.read().await.status(), 400);
    }
}

#[tokio::test]
async fn a_full_pod_refuses_a_poll_with_many_fields_and_serves_one_at_the_end_of_a_burst() {
    let site = site("").await;
    let _downloads = fill_with_downloads(&site).await;
    // 0x90 is `accept-encoding: gzip, deflate`.
    let fields = [frames::poll_fields(), vec![0x90; 1000]].concat();
    let head = frames::frame(frames::HEADERS, 0x04, 1, &fields);
    let mut client = site.send([frames::settings(&[]), head].concat()).await;
    let answer = next_payload(&mut client, frames::HEADERS, 1).await;
    assert_eq!(answer[0], NO_CONTENT);

    let mut burst: Vec<_> = (1..100).flat_map(|n| frames::get(2 * n + 1)).collect();
    burst.extend(frames::poll(201, &poll_body(&Token::numbered(1), None)));
    client.send(burst).await;
    site.puma.next().await.job(7).await;
    while !(Frame::read(&mut client).await.payload).starts_with(br#"{"id":7,"#) {}
}

#[tokio::test]
async fn unfinished_tls_messages_count_and_make_way() {
    let pki = Pki::new();
    let setup = Site::setup().config("limits.memory = '64MiB'\ntimeouts.handshake = '1h'");
    let site = setup.tls(&pki.issue("server")).start().await;
    // 48,000 bytes of a ClientHello that says it has 65,000.
    let record = |start: &[u8]| [b"\x16\x03\x01\x3e\x80", start, &[0; 15_996]].concat();
    let hello = [record(b"\x01\x00\xfd\xe8"), record(&[0; 4]).repeat(2)].concat();
    let mut clients = Vec::new();
    for _ in 0..600 {
        let client = clients.push_mut(site.connect().await);
        let _may_be_closed = client.io().write_all(&hello).await;
    }
    wait_for_an_eviction(&site).await;
    let mut runner = Socket::new(pki.connect(site.pod.addr(), &[]).await);
    runner.send(poll_request(&"stale".into())).await;
    site.puma.next().await.job(7).await;
    runner.read().await.assert_poll_answer(201);
}

#[tokio::test]
async fn what_follows_a_parked_poll_counts() {
    let (site, token) = (site("").await, Token::from("parked"));
    let mut runner = site.park(&token).await;
    let before = site.metric(USED, &[]).await;
    runner.send("x".repeat(4000)).await;
    let is_counted = async || site.metric(USED, &[]).await >= before + 4000;
    wait::until("the bytes to count", is_counted).await.unwrap();
}

#[tokio::test]
async fn http2_heads_that_never_end_are_refused_but_not_beside_a_parked_poll() {
    let endless = unfinished_http2_head(3);
    let (site, token) = (site("").await, Token::from("parked"));
    let mut balancer = site.send(frames::settings(&[])).await;
    let poll = frames::poll(1, &poll_body(&token, Some("current")));
    site.park_with(&mut balancer, &token, poll).await;
    let mut clients = Vec::new();
    for _ in 0..400 {
        let client = clients.push_mut(site.send(frames::settings(&[])).await);
        Frame::read(client).await;
    }
    for client in &mut clients {
        let _may_be_closed = client.io().write_all(&endless).await;
    }
    wait_for_an_eviction(&site).await;

    let before = site.metric(USED, &[]).await;
    balancer.send(&endless).await;
    let is_counted = async || site.metric(USED, &[]).await != before;
    wait::until("the head to be read", is_counted)
        .await
        .unwrap();
    site.tick(&token).await;
    while Frame::read(&mut balancer).await.kind != frames::HEADERS {}
}

#[tokio::test]
async fn a_poll_parked_over_http2_counts_with_its_stream() {
    // Their bodies fit in the window with which a connection begins.
    const POLLS: u64 = 40;
    let (site, token) = (site("").await, Token::from("parked"));
    let mut balancer = site.send(frames::settings(&[])).await;
    frames::Frame::read(&mut balancer).await;
    let connected = site.metric(USED, &[]).await;
    let body = poll_body(&token, Some("current"));
    for index in 0..POLLS as u32 {
        let poll = frames::poll(2 * index + 1, &body);
        site.park_with(&mut balancer, &token, poll).await;
    }
    let each = (site.metric(USED, &[]).await - connected) / POLLS;
    assert!((1792..3 * 1024).contains(&each), "{each}");
}

#[tokio::test]
async fn jobs_that_nobody_reads_stop_further_polls_and_none_is_lost() {
    /// Two of these stay just under the ceiling for serving.
    const LARGE: usize = (24 << 20) - (120 << 10);
    let site = site("").await;
    let mut runners = Vec::new();
    for id in 1..=2 {
        runners.push(site.send(poll_request(&Token::numbered(id))).await);
        site.puma.next().await.large_job(id as u64, LARGE).await;
    }
    let mut waiting = site.send(poll_request(&Token::numbered(3))).await;
    let unread = site.puma.next().await;

    let no_window = frames::settings(&[0, 4, 0, 0, 0, 0]);
    let poll = frames::poll(1, &poll_body(&Token::numbered(4), None));
    let mut balancer = site.send([no_window, poll].concat()).await;
    site.puma.next().await.large_job(4, 256 << 10).await;
    next_payload(&mut balancer, frames::HEADERS, 1).await;

    let refused = async {
        let mut runner = site.send(poll_request(&Token::numbered(5))).await;
        runner.read().await.assert_released();
        wait_until_full(&site).await;
        site.puma.assert_untouched();
        for runner in runners.iter_mut().chain([&mut waiting]) {
            assert_eq!(runner.read().await.body.len(), LARGE);
        }
    };
    join!(unread.large_job(3, LARGE), refused);
}
