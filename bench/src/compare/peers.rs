//! HAProxy, nginx and Nchan, each tuned for the work that it is given.
//!
//! As proxies they keep upstream connections alive, log nothing, and add the two forwarded
//! headers. Paddock also makes a request id and keeps metrics for each request, and they do not.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hyper::Method;
use tokio::net::TcpStream;

use super::certificate::Certificate;
use crate::Token;
use crate::fleet::POLL_PATH;
use crate::net::{Client, Port};
use crate::process::{Process, Program};
use crate::wait::PATIENCE;

const NCHAN_MODULE: &str = "/usr/lib/nginx/modules/ngx_nchan_module.so";

/// Large buffers speed up large bodies and slow down small requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tuning {
    SmallRequests,
    LargeBodies,
}

pub struct Server {
    pub process: Process,
    port: Port,
}

impl Server {
    pub async fn listening(process: Process, port: Port) -> Result<Self> {
        let connect = || async { TcpStream::connect(port.addr()).await.ok() };
        process.wait_for("it to listen", connect).await?;
        Ok(Self { process, port })
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }
}

/// With `splice`, bodies move from socket to socket inside the kernel.
pub async fn haproxy(origin: SocketAddr, tuning: Tuning, splice: bool) -> Result<Server> {
    let port = Port::reserve()?;
    let addr = port.addr();
    let buffer = match tuning {
        Tuning::SmallRequests => 16 << 10,
        Tuning::LargeBodies => 256 << 10,
    };
    let splicing = if splice { "option" } else { "no option" };
    // HAProxy stops pooling upstream connections once a fifth of its descriptors are in use, so
    // maxconn is far above the load.
    let config = format!(
        "\
global
    nbthread 1
    maxconn 1500
    tune.bufsize {buffer}
    tune.pipesize 1048576

listen proxy
    mode http
    bind {addr}
    timeout connect 3s
    timeout client 1m
    timeout server 1m
    {splicing} splice-request
    {splicing} splice-response
    http-reuse always
    option forwardfor
    http-request set-header X-Forwarded-Proto http
    server origin {origin}
"
    );
    let dir = Process::scratch_dir()?;
    fs::write(dir.path().join("haproxy.cfg"), config)?;
    let mut command = Program::HAPROXY.command()?;
    command.current_dir(&dir).args(["-db", "-f", "haproxy.cfg"]);
    Server::listening(Process::spawn_in(dir, command)?, port).await
}

pub async fn nginx(origin: SocketAddr, tuning: Tuning) -> Result<Server> {
    let port = Port::reserve()?;
    let addr = port.addr();
    let buffering = match tuning {
        Tuning::SmallRequests => "",
        Tuning::LargeBodies => {
            "proxy_buffering off; proxy_buffer_size 256k; proxy_buffers 4 256k;
             proxy_request_buffering off; client_body_buffer_size 256k;"
        }
    };
    let http = format!(
        r#"
    access_log off;
    upstream origin {{ server {origin}; keepalive 256; keepalive_requests 1000000000; }}
    server {{
        listen {addr};
        client_max_body_size 0;
        location / {{
            proxy_pass http://origin;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
            proxy_set_header X-Forwarded-Proto $scheme;
            {buffering}
        }}
    }}"#
    );
    Server::listening(spawn_nginx("", 0, &http)?, port).await
}

/// nginx with the module that is made for holding requests. It has no Redis here: a poll is a GET
/// with the runner's headers and no body, and is released by a POST straight to nginx.
pub struct Nchan {
    pub server: Server,
    control: Client,
}

impl Nchan {
    pub async fn start(polls: usize, tls: Option<&Certificate>) -> Result<Self> {
        ensure!(
            Path::new(NCHAN_MODULE).exists(),
            "{NCHAN_MODULE} does not exist; Debian has it in the package libnginx-mod-nchan"
        );
        let (port, control_port) = (Port::reserve()?, Port::reserve()?);
        let (addr, control) = (port.addr(), control_port.addr());
        let tls = tls.map_or(String::new(), |tls| {
            let (cert, key) = (tls.cert_file.display(), tls.key_file.display());
            format!(
                "ssl; ssl_certificate {cert}; ssl_certificate_key {key};
                 ssl_protocols TLSv1.3; ssl_buffer_size 4k"
            )
        });
        let http = format!(
            "
    nchan_store_messages off;
    server {{
        listen {addr} backlog=4096 {tls};
        access_log access.log;
        location = {POLL_PATH} {{ nchan_subscriber longpoll; nchan_channel_id $http_runner_token; }}
    }}
    server {{
        listen {control};
        access_log off;
        location = /publish {{ nchan_publisher; nchan_channel_id $arg_token; }}
        location = /status {{ nchan_stub_status; }}
    }}"
        );
        let process = spawn_nginx(&format!("load_module {NCHAN_MODULE};"), polls, &http)?;
        let mut nchan = Self {
            server: Server::listening(process, port).await?,
            control: Client::new(control.into(), PATIENCE),
        };
        crate::wait::until("Nchan's status", async || nchan.parked().await.is_ok()).await?;
        Ok(nchan)
    }

    pub async fn parked(&mut self) -> Result<usize> {
        let status = self.control.call(Method::GET, "/status").await?;
        str::from_utf8(status.body())?
            .lines()
            .find_map(|line| line.strip_prefix("subscribers: ")?.parse().ok())
            .context("Nchan's status has no count of subscribers")
    }

    pub async fn publish(&mut self, token: &Token) -> Result<()> {
        let path = format!("/publish?token={token}");
        let status = self.control.call(Method::POST, &path).await?.status();
        ensure!(
            status.is_success(),
            "Nchan answered a message with {status}"
        );
        Ok(())
    }
}

/// One process, which is both master and worker, so that its cost is all of nginx's.
fn spawn_nginx(modules: &str, held: usize, http: &str) -> Result<Process> {
    // nginx closes idle connections once fewer than a sixteenth of its slots are free.
    let connections = held + held / 8 + 512;
    let temp_paths = ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"]
        .map(|kind| format!("{kind}_temp_path tmp;"))
        .concat();
    let config = format!(
        "{modules}
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections {connections}; }}
http {{
    {temp_paths}
    keepalive_requests 1000000000;
    {http}
}}
"
    );
    let dir = Process::scratch_dir()?;
    fs::write(dir.path().join("nginx.conf"), config)?;
    let mut command = Program::NGINX.command()?;
    command.arg("-p").arg(dir.path());
    command.args(["-e", "stderr", "-c", "nginx.conf"]);
    Process::spawn_in(dir, command)
}
