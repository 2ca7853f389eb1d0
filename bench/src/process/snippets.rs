//! nginx or HAProxy on the snippets in `deploy/`, with nothing changed but their addresses.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use tokio::net::TcpStream;

use super::{BalancerKind, Pod, Process, raise_descriptor_limit};
use crate::net::Port;

const HAPROXY: &str = include_str!("../../../deploy/haproxy/paddock.cfg");
const NGINX_LOCATION: &str = include_str!("../../../deploy/nginx/location.conf");
const NGINX_UPSTREAM: &str = include_str!("../../../deploy/nginx/upstream.conf");

pub struct Snippets {
    _process: Process,
    port: Port,
}

impl Snippets {
    /// Sends polls to `paddock`, and all else to `workhorse`.
    pub async fn start(kind: BalancerKind, paddock: &Pod, workhorse: SocketAddr) -> Result<Self> {
        let descriptors = raise_descriptor_limit()?.min(1 << 17);
        let (dir, port) = (Process::scratch_dir()?, Port::reserve()?);
        let addr = port.addr();
        let mut command = kind.program().command()?;
        command.current_dir(&dir);
        let site = Site {
            dir: dir.path(),
            addr,
            paddock,
            workhorse,
            descriptors,
        };
        match kind {
            BalancerKind::Haproxy => site.haproxy(&mut command)?,
            BalancerKind::Nginx => site.nginx(&mut command)?,
        }
        let process = Process::spawn_in(dir, command)?;
        let listens = || async move { TcpStream::connect(addr).await.ok() };
        process.wait_for("it to listen", listens).await?;
        Ok(Self {
            _process: process,
            port,
        })
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }
}

struct Site<'a> {
    dir: &'a Path,
    addr: SocketAddr,
    paddock: &'a Pod,
    workhorse: SocketAddr,
    descriptors: u64,
}

impl Site<'_> {
    fn haproxy(&self, command: &mut Command) -> Result<()> {
        fs::write(self.dir.join("paddock.cfg"), HAPROXY)?;
        let clients = self.descriptors.saturating_sub(200) / 2;
        let admin_port = self.paddock.admin_addr().port();
        command
            .args(["-db", "-n", &clients.to_string(), "-f", "paddock.cfg"])
            .env("GITLAB_BIND", self.addr.to_string())
            .env("PADDOCK_ADDR", self.paddock.addr().to_string())
            .env("PADDOCK_ADMIN_PORT", admin_port.to_string())
            .env("WORKHORSE_ADDR", self.workhorse.to_string())
            .env_remove("PADDOCK_WEIGHT");
        Ok(())
    }

    /// The server block has what matters of the one in GitLab's Linux package.
    fn nginx(&self, command: &mut Command) -> Result<()> {
        let Self {
            addr,
            workhorse,
            descriptors,
            ..
        } = self;
        let socket = "unix:/var/opt/gitlab/gitlab-workhorse/sockets/socket";
        let upstream = readdress(NGINX_UPSTREAM, "127.0.0.1:8282", self.paddock.addr())?;
        let upstream = readdress(&upstream, socket, *workhorse)?;
        let temp_paths = ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"]
            .map(|kind| format!("{kind}_temp_path tmp;"))
            .concat();
        let config = format!(
            r"
daemon off; master_process off; pid nginx.pid;
events {{ worker_connections {descriptors}; }}
http {{
    access_log off;
    {temp_paths}
    {upstream}
    server {{
        listen {addr};
        proxy_http_version 1.1;
        proxy_set_header Host $http_host;
        proxy_set_header X-Forwarded-For $remote_addr;
        proxy_set_header Connection close;
        location ~ ^/api/v\d {{ proxy_pass http://{workhorse}; }}
        {NGINX_LOCATION}
    }}
}}"
        );
        fs::write(self.dir.join("nginx.conf"), config)?;
        command
            .arg("-p")
            .arg(self.dir)
            .args(["-e", "stderr", "-c", "nginx.conf"]);
        Ok(())
    }
}

/// An address that was left as shipped could send load to a real GitLab on this machine.
fn readdress(snippet: &str, shipped: &str, ours: SocketAddr) -> Result<String> {
    ensure!(snippet.contains(shipped), "the snippet lacks {shipped}");
    Ok(snippet.replace(shipped, &ours.to_string()))
}
