//! What crosses the proxy on the other routes, and in what form.

use std::{io::ErrorKind, time::Duration};

use paddock_bench::fleet::POLL_PATH;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use crate::support::{Call, Site, Socket, get, post, soon};

const CHUNKED: &str = "Transfer-Encoding: chunked";

#[tokio::test]
async fn the_target_and_host_arrive_untouched() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    for target in ["/a%2Fb/../c//d?x=%20&x=+", "/api/v4/jobs/request", "/?"] {
        let request = site.pass(&mut client, get(target, &[])).await;
        assert_eq!(request.line, format!("GET {target} HTTP/1.1"));
        assert_eq!(request.header("host"), Some("gitlab.test"));
        assert_eq!(request.header("content-length"), None);
    }
    let absolute = get("http://public.test:8443/a?b", &[]);
    let request = site.pass(&mut client, absolute).await;
    assert_eq!(request.line, "GET /a?b HTTP/1.1");
    assert_eq!(request.header("host"), Some("public.test:8443"));
}

#[tokio::test]
async fn a_target_that_is_no_path_or_url_gets_400() {
    let site = Site::start().await;
    for target in ["other.test", "other.test:80", "*", "ftp://other.test/a"] {
        let answer = site.send(get(target, &[])).await.read().await;
        assert_eq!(answer.status(), 400, "{target}");
    }
    site.workhorse.assert_untouched();
    for request in [
        get("*", &[]).replace("GET", "OPTIONS"),
        get("HTTPS://other.test", &[]),
    ] {
        site.pass(&mut site.connect().await, request).await;
    }
}

#[tokio::test]
async fn both_pools_learn_the_origin_and_get_no_hop_by_hop_or_internal_header() {
    let site = Site::start().await;
    let unwanted = [
        "Connection: X-Private, X-Forwarded-For",
        "X-Private: 1",
        "Keep-Alive: timeout=5",
        "Proxy-Authorization: Basic eA==",
        "Gitlab-Workhorse: 1",
        "Gitlab-Workhorse-Api-Request: forged",
        "Gitlab_Workhorse_Multipart_Fields: forged",
    ];
    let headers = [&unwanted[..], &["Job-Token: kept"]].concat();
    for (path, pool) in [(POLL_PATH, &site.puma), ("/other", &site.workhorse)] {
        let _client = site.send(post(path, &headers, "{}")).await;
        let request = pool.next().await.ok().await;
        for (name, _) in unwanted.iter().filter_map(|line| line.split_once(':')) {
            assert_eq!(request.header(name), None, "{name} on {path}");
        }
        assert_eq!(request.header("job-token"), Some("kept"));
        assert_eq!(request.header("x-forwarded-for"), Some("127.0.0.1"));
        assert_eq!(request.header("x-forwarded-proto"), Some("http"));
        assert_eq!(request.header("x-request-id").map(str::len), Some(32));
        assert_eq!(request.header("via"), Some("1.1 paddock"));
    }
}

#[tokio::test]
async fn a_response_loses_its_hop_by_hop_headers_and_keeps_the_rest() {
    let site = Site::start().await;
    let mut client = site.send(get("/", &[])).await;
    let headers = [
        "Connection: close, X-Private",
        "X-Private: 1",
        "Set-Cookie: a=1",
        "Set-Cookie: b=2",
    ];
    site.workhorse
        .next()
        .await
        .answer(418, &headers, "tea")
        .await;
    let response = client.read().await;
    assert_eq!((response.status(), response.text()), (418, "tea"));
    assert_eq!(response.header("x-private"), None);
    let cookies = response.headers.iter().filter(|h| h.name == "Set-Cookie");
    assert_eq!(cookies.count(), 2);
    site.pass(&mut client, get("/", &[])).await;
}

#[tokio::test]
async fn a_response_to_head_keeps_its_length_and_has_no_body() {
    let site = Site::start().await;
    let mut client = site.send(get("/", &[]).replace("GET", "HEAD")).await;
    let head = "HTTP/1.1 200 OK\r\nContent-Length: 1234\r\n\r\n";
    site.workhorse.next().await.answer_with(head).await;
    let response = client.read_head().await;
    assert_eq!(response.header("content-length"), Some("1234"));
    site.pass(&mut client, get("/", &[])).await;
}

#[tokio::test]
async fn bodies_stream_both_ways_at_once_with_their_trailers() {
    let site = Site::start().await;
    let head = get("/", &[CHUNKED, "TE: trailers", "Trailer: Sum"]).replace("GET", "POST");
    let mut client = site.send(head + "2\r\nup\r\n").await;
    let mut call = site.workhorse.next_head().await;
    assert_eq!(call.request.header("te"), Some("trailers"));
    assert_eq!(call.socket.read_exactly(7).await, b"2\r\nup\r\n");

    let head = format!("HTTP/1.1 200 OK\r\n{CHUNKED}\r\nTrailer: Sum\r\n\r\n");
    call.socket.send(head + "4\r\ndown\r\n").await;
    let mut response = client.read_head().await;
    assert_eq!(client.read_exactly(9).await, b"4\r\ndown\r\n");

    client.send("0\r\nSum: 1\r\n\r\n").await;
    call.socket.read_body(&mut call.request).await;
    assert_eq!(call.request.trailers[0].value, "1");
    call.socket.send("0\r\nSum: 2\r\n\r\n").await;
    client.read_body(&mut response).await;
    assert_eq!(response.trailers[0].value, "2");
}

#[tokio::test]
async fn what_is_removed_or_rewritten_as_a_header_does_not_cross_as_a_trailer() {
    let site = Site::start().await;
    let names = [
        "Gitlab-Workhorse-Api-Request",
        "gitlab_workhorse",
        "X-Sendfile",
        "X-Forwarded-For",
        "X_Real_IP",
        "Proxy-Authorization",
        "X-Private",
        "Sum",
    ];
    let announced = format!("Trailer: {}", names.join(", "));
    let headers = [CHUNKED, "TE: trailers", "Connection: X-Private", &announced];
    let body = names.map(|name| format!("{name}: 1\r\n")).concat();
    let body = format!("1\r\nx\r\n0\r\nX-Forwarded-Host: unannounced\r\n{body}\r\n");
    let request = get("/", &headers).replace("GET", "POST") + &body;
    let mut client = site.send(request).await;
    let response = format!("HTTP/1.1 200 OK\r\n{}\r\n\r\n{body}", headers.join("\r\n"));
    let request = site.workhorse.next().await.answer_with(response).await;
    for message in [request, client.read().await] {
        assert_eq!(message.header("trailer"), Some("Sum"));
        let trailers = message
            .trailers
            .iter()
            .map(|field| field.name.to_lowercase());
        assert_eq!(trailers.collect::<Vec<_>>(), ["sum"]);
    }
}

#[tokio::test]
async fn an_interim_answer_of_the_upstream_is_dropped() {
    let site = Site::start().await;
    let mut client = site.send(get("/", &[])).await;
    let mut call = site.workhorse.next().await;
    let hints = "HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n";
    call.socket.send(hints).await;
    call.ok().await;
    let response = client.read().await;
    assert_eq!((response.status(), response.header("link")), (200, None));
}

/// Returns how many MiB `socket` takes before it stays blocked.
async fn flood(socket: &mut Socket) -> usize {
    let mebibyte = vec![b'x'; 1 << 20];
    for sent in 0..256 {
        let write = socket.io().write_all(&mebibyte);
        if timeout(Duration::from_millis(500), write).await.is_err() {
            return sent;
        }
    }
    256
}

#[tokio::test]
async fn a_side_that_does_not_read_holds_back_the_other() {
    let site = Site::start().await;
    let endless = "Content-Length: 10000000000";
    let mut client = site.send(get("/", &[endless]).replace("GET", "PUT")).await;
    let mut call = site.workhorse.next_head().await;
    let head = format!("HTTP/1.1 200 OK\r\n{endless}\r\n\r\n");
    call.socket.send(head).await;
    // The kernel's buffers account for some tens of MiB.
    let (up, down) = tokio::join!(flood(&mut client), flood(&mut call.socket));
    assert!(up < 128 && down < 128, "{up} MiB up, {down} MiB down");
}

#[tokio::test]
async fn an_upload_goes_on_while_its_client_takes_nothing_of_the_answer() {
    let site = Site::start().await;
    let mut client = site.send(get("/", &[CHUNKED]).replace("GET", "PUT")).await;
    let mut call = site.workhorse.next_head().await;
    let head = "HTTP/1.1 200 OK\r\nContent-Length: 10000000000\r\n\r\n";
    call.socket.send(head).await;
    flood(&mut call.socket).await;

    client.send("2\r\nup\r\n").await;
    assert_eq!(call.socket.read_exactly(7).await, b"2\r\nup\r\n");
}

#[tokio::test]
async fn an_upload_that_expects_100_gets_it_once() {
    let site = Site::start().await;
    let request = post("/upload", &["Expect: 100-continue"], "data");
    let mut client = site.connect().await;
    let head = request.strip_suffix("data").unwrap();
    assert_eq!(client.ask(head).await.status(), 100);
    let request = site.pass(&mut client, "data").await;
    assert_eq!((request.header("expect"), request.text()), (None, "data"));
}

#[tokio::test]
async fn an_answer_that_comes_before_the_upload_ends_reaches_the_client() {
    let site = Site::start().await;
    let head = get("/", &["Content-Length: 100000000"]).replace("GET", "PUT");
    let mut client = site.send(head + "start").await;
    let mut call = site.workhorse.next_head().await;
    call.socket.read_exactly(5).await;
    let refusal = "HTTP/1.1 413 No\r\nConnection: close\r\nContent-Length: 3\r\n\r\nbig";
    call.socket.send(refusal).await;
    drop(call);
    client.send("x".repeat(50_000)).await;
    let response = client.read().await;
    assert_eq!((response.status(), response.text()), (413, "big"));
}

#[tokio::test]
async fn a_body_that_breaks_off_does_not_look_complete_on_the_other_side() {
    let site = Site::start().await;
    let mut client = site.send(get("/", &[])).await;
    let mut call = site.workhorse.next().await;
    let begun = format!("HTTP/1.1 200 OK\r\n{CHUNKED}\r\n\r\n1\r\nx\r\n");
    call.socket.send(begun).await;
    client.read_head().await;
    assert_eq!(client.read_exactly(6).await, b"1\r\nx\r\n");
    drop(call);
    client.assert_closed().await;

    let begun = get("/", &[CHUNKED]).replace("GET", "POST") + "1\r\nx\r\n";
    let client = site.send(begun).await;
    let mut call = site.workhorse.next_head().await;
    assert_eq!(call.socket.read_exactly(6).await, b"1\r\nx\r\n");
    drop(client);
    call.socket.assert_closed().await;
}

#[tokio::test]
async fn a_download_over_http_1_0_ends_in_a_reset_unless_it_is_whole() {
    const LARGE: usize = 1 << 20;
    let site = Site::start().await;
    let begin = async || {
        let mut client = site.send("GET / HTTP/1.0\r\n\r\n").await;
        let mut call = site.workhorse.next().await;
        let begun = format!("HTTP/1.1 200 OK\r\n{CHUNKED}\r\n\r\n1\r\nx\r\n");
        call.socket.send(begun).await;
        client.read_head().await;
        assert_eq!(client.read_exactly(1).await, b"x");
        (client, call)
    };
    let rest = async |mut client: Socket| {
        let read = soon("the end", client.io().read_to_end(&mut Vec::new())).await;
        read.map_err(|error| error.kind())
    };

    let (client, call) = begin().await;
    let end = format!("{LARGE:x}\r\n{}\r\n0\r\n\r\n", "x".repeat(LARGE));
    assert_eq!(
        tokio::join!(rest(client), call.answer_with(end)).0,
        Ok(LARGE)
    );

    let (client, call) = begin().await;
    drop(call);
    assert_eq!(rest(client).await, Err(ErrorKind::ConnectionReset));

    let (client, _call) = begin().await;
    site.pod.process().kill().await.unwrap();
    assert_eq!(rest(client).await, Err(ErrorKind::ConnectionReset));
}

#[tokio::test]
async fn an_answer_meant_for_workhorse_is_withheld() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    for header in [
        "Gitlab-Workhorse-Send-Data: git-blob:secret",
        "X-Sendfile: /secret",
        "Content-Type: application/vnd.gitlab-workhorse+json",
    ] {
        client.send(get("/raw", &[])).await;
        let call = site.workhorse.next().await;
        call.answer(200, &[header], "secret").await;
        let response = client.read().await;
        assert_eq!(response.status(), 502);
        assert!(!format!("{response:?}{}", response.text()).contains("secret"));
    }
    let logged = site.wait_for_log("upstream failed").await.to_string();
    assert!(logged.contains("points at Puma") && !logged.contains("secret"));
}

const SWITCH: &str = "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";

async fn open_tunnel(site: &Site) -> (Socket, Call) {
    let upgrade = ["Connection: keep-alive, Upgrade", "Upgrade: WebSocket"];
    let mut client = site.send(get("/-/cable", &upgrade)).await;
    let mut call = site.workhorse.next().await;
    assert_eq!(call.request.header("upgrade"), Some("websocket"));
    call.socket.send(format!("{SWITCH}hello")).await;
    assert_eq!(client.read_head().await.status(), 101);
    assert_eq!(client.read_exactly(5).await, b"hello");
    (client, call)
}

#[tokio::test]
async fn a_websocket_carries_bytes_both_ways_until_a_side_closes() {
    let site = Site::start().await;
    let (mut client, mut call) = open_tunnel(&site).await;
    client.send("ping").await;
    assert_eq!(call.socket.read_exactly(4).await, b"ping");
    assert_eq!(site.metric("paddock_tunnels", &[]).await, 1);
    drop(client);
    call.socket.assert_closed().await;
    site.wait_for_metric("paddock_tunnels", &[], 0).await;
}

#[tokio::test]
async fn a_websocket_lasts_through_the_drain_delay_and_does_not_hold_the_exit() {
    let delay = ["--drain-delay", "5m", "--drain-timeout", "10m"];
    let site = Site::setup().args(delay).start().await;
    let (mut client, mut call) = open_tunnel(&site).await;
    site.terminate().await;
    call.socket.send("pong").await;
    assert_eq!(client.read_exactly(4).await, b"pong");
    site.terminate().await;
    client.assert_closed().await;
    assert!(site.exited().await.success());
}

#[tokio::test]
async fn no_other_upgrade_opens_a_tunnel() {
    let site = Site::start().await;
    let h2c = [
        "Connection: Upgrade, HTTP2-Settings",
        "Upgrade: h2c",
        "HTTP2-Settings: AA",
    ];
    let mut client = site.send(get("/", &h2c)).await;
    let mut call = site.workhorse.next().await;
    assert_eq!(call.request.header("upgrade"), None);
    assert_eq!(call.request.header("http2-settings"), None);
    call.socket.send(SWITCH).await;
    assert_eq!(client.read().await.status(), 502);
}
