//! Bodies that stop, or that come faster than they are taken.

use std::time::Duration;

use http_body_util::{BodyExt, Empty};
use hyper::{Request, body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use socket2::SockRef;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpListener, TcpStream},
    time::timeout,
};

use crate::support::{Call, Site, Socket, get, soon};

const STALL: Duration = Duration::from_secs(1);
const HALF: &str = "HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nhalf";
const TIMEOUTS: [(&str, &str); 2] = [("pool", "default"), ("kind", "timeout")];

/// The default stall timeout is a minute.
async fn impatient(more: &str) -> Site {
    let config = format!("timeouts.stall = '{}s'\n{more}", STALL.as_secs());
    Site::setup().config(config).start().await
}

/// Begins a download, of which the upstream sends `start` and the client reads as much.
async fn begin(site: &Site, request: String, start: &str) -> (Socket, Call) {
    let mut client = site.send(request).await;
    let mut call = site.workhorse.next_head().await;
    call.socket.send(start).await;
    client.read_head().await;
    assert_eq!(client.read_exactly(4).await, b"half");
    (client, call)
}

async fn begin_over_http2(site: &Site) -> (Incoming, Call) {
    let stream = TokioIo::new(TcpStream::connect(site.pod.addr()).await.unwrap());
    let shaken = http2::handshake(TokioExecutor::new(), stream).await;
    let (mut sender, connection) = shaken.unwrap();
    tokio::spawn(connection);
    let request = Request::get("http://gitlab.test/").body(Empty::<&[u8]>::new());
    let response = sender.send_request(request.unwrap());
    let mut call = site.workhorse.next().await;
    call.socket.send(HALF).await;
    (soon("a head", response).await.unwrap().into_body(), call)
}

#[tokio::test]
async fn a_download_that_stalls_is_ended_and_lets_the_drain_finish() {
    let site = impatient("drain.delay = '0s'").await;
    let (mut client, mut call) = begin(&site, get("/", &[]), HALF).await;
    client.assert_closed().await;
    call.socket.assert_closed().await;

    let (body, mut call) = begin_over_http2(&site).await;
    assert!(soon("a reset", body.collect()).await.is_err());
    call.socket.assert_closed().await;
    site.wait_for_metric("paddock_upstream_errors_total", &TIMEOUTS, 2)
        .await;

    let (mut client, _call) = begin(&site, get("/", &[]), HALF).await;
    site.terminate().await;
    client.assert_closed().await;
    assert!(site.exited().await.success());
}

#[tokio::test]
async fn a_download_lasts_while_it_or_its_upload_trickles() {
    let site = impatient("").await;
    let request = get("/", &["Content-Length: 8"]).replace("GET", "POST");
    let (mut client, mut call) = begin(&site, request, &HALF.replace('8', "12")).await;
    for _ in 0..8 {
        client.assert_quiet(STALL / 5).await;
        client.send("u").await;
    }
    for _ in 0..8 {
        client.assert_quiet(STALL / 5).await;
        call.socket.send("d").await;
        assert_eq!(client.read_exactly(1).await, b"d");
    }
}

#[tokio::test]
async fn git_and_event_streams_may_pause_for_the_header_timeout_and_a_websocket_for_ever() {
    let site = impatient("upstream.header_timeout = '3s'").await;
    let upgrade = ["Connection: Upgrade", "Upgrade: websocket"];
    let switch = format!("HTTP/1.1 101 OK\r\n{}\r\n\r\nhalf", upgrade.join("\r\n"));
    let (mut websocket, mut cable) = begin(&site, get("/-/cable", &upgrade), &switch).await;

    let pause = async |media_type: &str| {
        let start = HALF.replace("OK", &format!("OK\r\nContent-Type: {media_type}"));
        let (mut client, mut call) = begin(&site, get("/", &[]), &start).await;
        client.assert_quiet(STALL * 3 / 2).await;
        call.socket.send("!").await;
        assert_eq!(client.rest().await, "!");
    };
    pause("application/x-git-upload-pack-result").await;
    pause("Text/Event-Stream; charset=utf-8").await;

    cable.socket.send("ping").await;
    assert_eq!(websocket.read_exactly(4).await, b"ping");
}

/// Returns how many KiB `sender` takes before it stays blocked.
async fn flood(sender: &mut Socket) -> usize {
    let mut sent = 0;
    let patience = Duration::from_millis(500);
    while let Ok(written) = timeout(patience, sender.io().write_all(&[b'x'; 16 << 10])).await {
        written.unwrap();
        sent += 16;
    }
    sent
}

/// With small buffers of its own, so that what is sent and not read lies in Paddock.
fn lean(stream: TcpStream) -> Socket {
    SockRef::from(&stream).set_send_buffer_size(65536).unwrap();
    SockRef::from(&stream).set_recv_buffer_size(65536).unwrap();
    Socket::new(stream)
}

#[tokio::test]
async fn neither_paddock_nor_its_sockets_take_much_for_a_side_that_does_not_read() {
    let upstream = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", upstream.local_addr().unwrap());
    let site = Site::setup().args(["--upstream", &url]).start().await;
    let endless = "Content-Length: 10000000000";
    let mut client = lean(TcpStream::connect(site.pod.addr()).await.unwrap());
    client
        .send(get("/", &[endless]).replace("GET", "PUT"))
        .await;
    let mut server = lean(soon("a request", upstream.accept()).await.unwrap().0);
    server.read_head().await;
    let head = format!("HTTP/1.1 200 OK\r\n{endless}\r\n\r\n");
    server.send(head).await;

    let (up, down) = tokio::join!(flood(&mut client), flood(&mut server));
    assert!(up < 2048 && down < 2048, "{up} KiB up, {down} KiB down");
}
