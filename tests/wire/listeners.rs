//! Where Paddock listens, and whom it believes about the client's address.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, net::UnixListener},
    path::Path,
};

use paddock_bench::{
    Token,
    net::Port,
    process::{Pod, Signal},
};
use tempfile::TempDir;
use tokio::net::{UnixDatagram, UnixStream};

use crate::support::{PADDOCK, Site, Socket, get, poll_request, soon};

const CLAIMS: [&str; 3] = [
    "X-Forwarded-For: 192.0.2.1, 198.51.100.2",
    "X-Forwarded-Proto: https",
    "X-Request-Id: chosen-id",
];

fn with_unix_socket(path: &Path) -> String {
    let unix = format!(
        "{{ addr = 'unix:{}', socket_mode = '0660' }}",
        path.display()
    );
    format!("listeners = [{{ addr = '127.0.0.1:0' }}, {unix}]")
}

async fn connect_unix(path: &Path) -> Socket {
    Socket::new(UnixStream::connect(path).await.unwrap())
}

#[tokio::test]
async fn a_unix_socket_parks_polls_and_invents_no_client_address() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("socket");
    let site = Site::setup()
        .listeners(with_unix_socket(&path))
        .start()
        .await;
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o660
    );

    let mut client = connect_unix(&path).await;
    let request = site.pass(&mut client, get("/", &[])).await;
    assert_eq!(request.header("x-forwarded-for"), None);
    let request = site.pass(&mut client, get("/", &CLAIMS)).await;
    assert_eq!(request.header("x-forwarded-for"), Some("198.51.100.2"));

    let token = Token::numbered(1);
    site.park_with(&mut client, &token, poll_request(&token))
        .await;
    site.pod.process().signal(Signal::INT);
    client.read().await.assert_released();
    assert!(site.exited().await.success() && !path.exists());
}

#[tokio::test]
async fn a_socket_file_is_removed_only_if_nobody_listens_on_it() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("socket");
    drop(UnixListener::bind(&path).unwrap());
    let first = Site::setup()
        .listeners(with_unix_socket(&path))
        .start()
        .await;

    let rival = Pod::launch(PADDOCK)
        .args(["--upstream", &first.workhorse.url])
        .listen_as_configured()
        .config(with_unix_socket(&path));
    let refusal = rival.start().await.err().unwrap().to_string();
    assert!(refusal.contains("stop what listens there"), "{refusal}");

    fs::remove_file(&path).unwrap();
    let successor = Site::setup()
        .listeners(with_unix_socket(&path))
        .start()
        .await;
    first.pod.process().signal(Signal::INT);
    first.exited().await;
    let mut client = connect_unix(&path).await;
    successor.pass(&mut client, get("/", &[])).await;
}

#[tokio::test]
async fn it_listens_on_ipv4_and_ipv6_at_once() {
    let port = Port::reserve().unwrap();
    let listeners = format!(
        "listeners = [{{ addr = '[::1]:0' }}, {{ addr = '{}' }}]",
        port.addr()
    );
    let site = Site::setup().listeners(listeners).start().await;
    for addr in [site.pod.addr(), port.addr()] {
        let request = site
            .pass(&mut Socket::connect(addr).await, get("/", &[]))
            .await;
        let client = addr.ip().to_string();
        assert_eq!(request.header("x-forwarded-for"), Some(&*client));
    }
}

async fn behind_a_tcp_balancer() -> Site {
    let config = "trusted_proxies = ['10.0.0.0/8']\n\
                  listeners = [{ addr = '127.0.0.1:0', proxy_protocol = true }]";
    Site::setup().listeners(config).start().await
}

fn proxy_v1(source: &str) -> String {
    format!("PROXY TCP4 {source} 10.0.0.1 4000 443\r\n")
}

#[tokio::test]
async fn a_proxy_header_of_either_version_names_the_client() {
    let site = behind_a_tcp_balancer().await;
    let signature = b"\r\n\r\n\0\r\nQUIT\n";
    let ends = [203, 0, 113, 9, 10, 0, 0, 1, 0x0f, 0xa0, 0x01, 0xbb];
    let v2 = [&signature[..], &[0x21, 0x11, 0, 12], &ends].concat();
    let health_check = [&signature[..], &[0x20, 0, 0, 0]].concat();
    for (header, client) in [
        (proxy_v1("203.0.113.9").into_bytes(), "203.0.113.9"),
        (v2, "203.0.113.9"),
        (health_check, "127.0.0.1"),
    ] {
        let request = [header, get("/", &[]).into_bytes()].concat();
        let request = site.pass(&mut site.connect().await, request).await;
        assert_eq!(request.header("x-forwarded-for"), Some(client));
    }

    site.send(get("/", &[])).await.assert_closed().await;
    site.wait_for_refusals("proxy-protocol", 1).await;
}

#[tokio::test]
async fn forwarded_headers_are_believed_only_from_a_trusted_peer() {
    let site = behind_a_tcp_balancer().await;
    let mut trusted = site.send(proxy_v1("10.1.2.3")).await;
    let request = site.pass(&mut trusted, get("/", &CLAIMS)).await;
    assert_eq!(
        request.header("x-forwarded-for"),
        Some("198.51.100.2, 10.1.2.3")
    );
    assert_eq!(request.header("x-forwarded-proto"), Some("https"));
    assert_eq!(request.header("x-request-id"), Some("chosen-id"));

    let mut stranger = site.send(proxy_v1("203.0.113.9")).await;
    let request = site.pass(&mut stranger, get("/", &CLAIMS)).await;
    assert_eq!(request.header("x-forwarded-for"), Some("203.0.113.9"));
    assert_eq!(request.header("x-forwarded-proto"), Some("http"));
    assert_ne!(request.header("x-request-id"), Some("chosen-id"));
}

#[tokio::test]
async fn systemd_hears_of_readiness_and_of_stopping() {
    let (dir, unused) = (TempDir::new().unwrap(), Port::reserve().unwrap());
    let path = dir.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    let hear = async || {
        let mut message = Vec::with_capacity(64);
        soon("a notice", systemd.recv_buf(&mut message))
            .await
            .unwrap();
        String::from_utf8(message).unwrap()
    };
    let pod = Pod::launch(PADDOCK)
        .args(["--upstream", &format!("http://{}", unused.addr())])
        .env("NOTIFY_SOCKET", &path);
    let pod = pod.start().await.unwrap();
    assert_eq!(hear().await, "READY=1\n");
    pod.process().signal(Signal::TERM);
    assert_eq!(hear().await, "STOPPING=1\n");
}
