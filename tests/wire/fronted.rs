//! What real balancers and tools send: their addresses, health checks, server names and targets.

use std::{fs, net::SocketAddr, process::Command};

use paddock_bench::{
    net::Port,
    process::{Process, Program, Signal},
};
use tokio::net::{TcpSocket, TcpStream};

use crate::support::{PADDOCK, Pki, Site, Socket, get};

struct Balancer {
    process: Process,
    port: Port,
}

impl Balancer {
    /// `FRONT` in `config` stands for the address to listen on.
    async fn start(program: Program, args: &str, config: &str) -> Self {
        let (dir, port) = (Process::scratch_dir().unwrap(), Port::reserve().unwrap());
        let addr = port.addr();
        let config = config.replace("FRONT", &addr.to_string());
        fs::write(dir.path().join("config"), config).unwrap();
        let mut command = program.command().unwrap();
        command.current_dir(&dir).args(args.split(' '));
        let process = Process::spawn_in(dir, command).unwrap();
        let listening = || async move { TcpStream::connect(addr).await.ok() };
        process.wait_for("it to listen", listening).await.unwrap();
        Self { process, port }
    }

    async fn haproxy(lines: &str) -> Self {
        let config = format!(
            "global\n log stdout format raw daemon\n\
             listen front\n mode http\n log global\n retries 0\n bind FRONT\n{lines}\n"
        );
        Self::start(Program::HAPROXY, "-db -n 10 -f config", &config).await
    }

    async fn nginx(servers: &str) -> Self {
        let temp_paths = ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"]
            .map(|kind| format!("{kind}_temp_path tmp;"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid pid; events {{}}
             http {{ access_log off; {temp_paths} {servers} }}"
        );
        Self::start(Program::NGINX, "-p . -e stderr -c config", &config).await
    }

    async fn connect(&self) -> Socket {
        Socket::connect(self.port.addr()).await
    }

    async fn wait_for_log(&self, text: &str) {
        let is_logged = || async { self.process.log().contains(text).then_some(()) };
        self.process.wait_for(text, is_logged).await.unwrap();
    }
}

#[tokio::test]
async fn a_hop_over_a_unix_socket_does_not_make_the_client_loopback() {
    let site = Site::start().await;
    let nginx = Balancer::nginx(&format!(
        "proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
         proxy_set_header Host $http_host;
         server {{ listen FRONT; location / {{ proxy_pass http://unix:inner.sock; }} }}
         server {{ listen unix:inner.sock; location / {{ proxy_pass http://{}; }} }}",
        site.pod.addr()
    ))
    .await;
    for (client, believed) in [("198.51.100.7", "198.51.100.7"), ("unknown", "0.0.0.0")] {
        let request = get("/", &[&format!("X-Forwarded-For: {client}")]);
        let request = site.pass(&mut nginx.connect().await, request).await;
        let chain = format!("{believed}, 127.0.0.1, 127.0.0.1");
        assert_eq!(request.header("x-forwarded-for"), Some(&*chain));
    }
}

#[tokio::test]
async fn a_local_balancer_that_writes_only_x_real_ip_is_believed() {
    let site = Site::start().await;
    let haproxy = Balancer::haproxy(&format!(
        "http-request set-header X-Real-IP %[src]\nserver paddock {}",
        site.pod.addr()
    ))
    .await;
    let client = TcpSocket::new_v4().unwrap();
    client.bind(SocketAddr::from(([127, 0, 0, 7], 0))).unwrap();
    let mut client = Socket::new(client.connect(haproxy.port.addr()).await.unwrap());
    let request = site.pass(&mut client, get("/", &[])).await;
    assert_eq!(
        request.header("x-forwarded-for"),
        Some("127.0.0.7, 127.0.0.1")
    );
}

#[tokio::test]
async fn a_health_check_passes_with_a_proxy_header_or_without() {
    let pki = Pki::new();
    let (pair, secure) = (pki.issue("admin"), Port::reserve().unwrap());
    let site = Site::start().await;
    let config = format!(
        "listeners = [{{ addr = '127.0.0.1:0' }}]\nupstream.urls = ['unix:none']\n\
         admin_listeners = [{{ addr = '{}', proxy_protocol = true, \
         tls = {{ cert_file = {:?}, key_file = {:?} }} }}]",
        secure.addr(),
        pair.cert,
        pair.key
    );
    let dir = Process::scratch_dir().unwrap();
    fs::write(dir.path().join("paddock.toml"), config).unwrap();
    let mut command = Command::new(PADDOCK);
    command
        .env_clear()
        .current_dir(&dir)
        .args(["serve", "--config", "paddock.toml"]);
    let _with_tls = Process::spawn_in(dir, command).unwrap();

    let mut lines = "option httpchk GET /readyz\noption log-health-checks\n".to_owned();
    let mut names = Vec::new();
    for (addr, tls) in [
        (site.pod.admin_addr(), ""),
        (secure.addr(), "ssl verify none"),
    ] {
        for header in [
            "",
            "send-proxy check-send-proxy",
            "send-proxy-v2 check-send-proxy",
        ] {
            let name = format!("s{}", names.len());
            lines += &format!("server {name} {addr} check inter 200ms {header} {tls}\n");
            names.push(name);
        }
    }
    let haproxy = Balancer::haproxy(&lines).await;
    for name in names {
        let passed = format!("front/{name} succeeded, reason: Layer7 check passed, code: 200");
        haproxy.wait_for_log(&passed).await;
    }
}

#[tokio::test]
async fn a_proxy_header_never_passes_for_a_local_reader_of_the_runners() {
    let site = Site::start().await;
    for (header, status) in [
        ("", 200),
        ("PROXY TCP4 127.0.0.1 127.0.0.1 1 2\r\n", 401),
        ("PROXY UNKNOWN\r\n", 401),
    ] {
        let mut admin = Socket::connect(site.pod.admin_addr()).await;
        let answer = admin.ask(header.to_owned() + &get("/runners", &[])).await;
        assert_eq!(answer.status(), status, "{header}");
    }
}

#[tokio::test]
async fn a_server_name_with_a_port_is_logged_with_a_cure_that_works() {
    let pki = Pki::new();
    let site = Site::setup().tls(&pki.issue("server")).start().await;
    let server = format!("server paddock {} ssl verify none", site.pod.addr());
    let request = get("/", &[]).replace("gitlab.test", "gitlab.test:8443");
    let haproxy = Balancer::haproxy(&format!("{server} sni req.hdr(host)")).await;
    assert_eq!(haproxy.connect().await.ask(&request).await.status(), 503);

    let line = site.wait_for_log("TLS handshake").await;
    let cure = line["error"].as_str().unwrap().split('`').nth(1).unwrap();
    let haproxy = Balancer::haproxy(&format!("{server} {cure}")).await;
    site.pass(&mut haproxy.connect().await, &request).await;
}

#[tokio::test]
async fn a_request_that_hyper_refuses_is_logged_with_its_cause_and_without_its_text() {
    for (request, cause) in [
        (
            get("/search?token=SECRET&q=\"needle\"", &[]),
            "percent-encode",
        ),
        (get("/SECRET/`a`<b>", &[]), "percent-encode"),
        (get("/", &["Folded: SECRET", " line"]), "rules of HTTP/1.1"),
        (
            "PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n\r\n".into(),
            "set proxy_protocol",
        ),
        (
            "\r\n\r\n\0\r\nQUIT\n\x20\0\0\0".into(),
            "set proxy_protocol",
        ),
        ("\x16\x03\x01\0\x05hello".into(), "speaks TLS"),
    ] {
        let site = Site::start().await;
        assert_eq!(site.send(request).await.read().await.status(), 400);
        site.wait_for_log(cause).await;
        assert!(!site.pod.process().log().contains("SECRET"));
    }
}

#[tokio::test]
async fn a_login_in_a_target_or_a_referrer_stays_out_of_the_access_log() {
    let site = Site::start().await;
    let mut refused = site.send(get("http://me:SECRET@gitlab.test/a", &[])).await;
    assert_eq!(refused.read().await.status(), 400);
    let referrer = ["Referer: https://me:SECRET@gitlab.test/"];
    let request = get("/b?url=git%3A%2F%2Fme%3ASECRET%40host", &referrer);
    site.pass(&mut site.connect().await, request).await;

    site.pod.process().signal(Signal::INT);
    site.exited().await;
    let log = site.pod.process().log();
    assert_eq!(log.matches("[FILTERED]").count(), 3, "{log}");
    assert!(!log.contains("SECRET"), "{log}");
}
