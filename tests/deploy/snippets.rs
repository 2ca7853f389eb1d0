//! Runs nginx or HAProxy on the shipped snippets, changed only as their comments tell a user to.

use std::{fs, net::SocketAddr, path::Path, process::Command};

use paddock_bench::{
    net::Port,
    process::{BalancerKind, Process},
};
use tokio::net::TcpStream;

use crate::{deploy_file, deploy_path, instance::Ports, replaced};

pub struct Front {
    port: Port,
    _process: Process,
}

/// What stands behind the balancer.
#[derive(Clone, Copy)]
pub struct Backends<'a> {
    pub paddock: &'a Ports,
    pub second_paddock: Option<&'a Ports>,
    pub workhorse: SocketAddr,
    /// Paddock's percentage of the runners, if not the shipped one.
    pub weight: Option<u8>,
}

impl Front {
    pub async fn start(kind: BalancerKind, paddock: &Ports, workhorse: SocketAddr) -> Self {
        let backends = Backends {
            paddock,
            second_paddock: None,
            workhorse,
            weight: None,
        };
        Self::before(kind, backends).await
    }

    pub async fn before(kind: BalancerKind, backends: Backends<'_>) -> Self {
        let port = Port::reserve().unwrap();
        let addr = port.addr();
        let dir = Process::scratch_dir().unwrap();
        let mut command = kind.program().command().unwrap();
        match kind {
            BalancerKind::Nginx => nginx(&mut command, dir.path(), addr, backends),
            BalancerKind::Haproxy => haproxy(&mut command, dir.path(), addr, backends),
        }
        let process = Process::spawn_in(dir, command).unwrap();
        let listening = || async move { TcpStream::connect(addr).await.ok() };
        process.wait_for("it to listen", listening).await.unwrap();
        Self {
            port,
            _process: process,
        }
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }
}

fn haproxy(command: &mut Command, dir: &Path, addr: SocketAddr, backends: Backends) {
    let mut config = deploy_file("haproxy/paddock.cfg");
    if let Some(second) = backends.second_paddock {
        let (proxy, admin) = (second.proxy(), second.admin().port());
        let servers = format!("server paddock2 {proxy} check port {admin}\n    server paddock1");
        config = replaced(&config, "server paddock1", servers);
    }
    fs::write(dir.join("paddock.cfg"), config).unwrap();
    let Backends {
        paddock,
        workhorse,
        weight,
        ..
    } = backends;
    command
        .args(["-db", "-n", "100", "-f"])
        .arg(dir.join("paddock.cfg"))
        .envs(weight.map(|weight| ("PADDOCK_WEIGHT", weight.to_string())))
        .env("GITLAB_BIND", addr.to_string())
        .env("PADDOCK_ADDR", paddock.proxy().to_string())
        .env("PADDOCK_ADMIN_PORT", paddock.admin().port().to_string())
        .env("WORKHORSE_ADDR", workhorse.to_string());
}

fn nginx_upstreams(backends: Backends) -> String {
    let socket = "unix:/var/opt/gitlab/gitlab-workhorse/sockets/socket";
    let mut config = replaced(
        &deploy_file("nginx/upstream.conf"),
        socket,
        backends.workhorse,
    );
    let mut servers = backends.paddock.proxy().to_string();
    if let Some(second) = backends.second_paddock {
        servers += &format!(" max_fails=0; server {}", second.proxy());
        config = replaced(&config, "# hash ", "hash ");
    }
    config = replaced(&config, "127.0.0.1:8282", servers);
    match backends.weight {
        None => config,
        Some(0) => replaced(&config, "100%", "# 100%"),
        Some(weight) => replaced(&config, "100%", format!("{weight}%")),
    }
}

/// The server block has what matters of the Linux package's: its headers, its regular expression
/// for the API, and the operator's include at the end.
fn nginx(command: &mut Command, dir: &Path, addr: SocketAddr, backends: Backends) {
    let workhorse = backends.workhorse;
    fs::write(dir.join("upstream.conf"), nginx_upstreams(backends)).unwrap();
    fs::copy(
        deploy_path("nginx/location.conf"),
        dir.join("location.conf"),
    )
    .unwrap();
    let temp_paths = ["client_body", "proxy", "fastcgi", "scgi", "uwsgi"]
        .map(|kind| format!("{kind}_temp_path tmp;"))
        .concat();
    let config = format!(
        r"
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            access_log off;
            {temp_paths}
            server {{
                listen {addr};
                proxy_http_version 1.1;
                proxy_set_header Host $http_host;
                proxy_set_header X-Real-IP $remote_addr;
                proxy_set_header X-Forwarded-For $remote_addr;
                proxy_set_header X-Forwarded-Proto http;
                proxy_set_header Connection close;
                location ~ ^/api/v\d {{ proxy_pass http://{workhorse}; }}
                include location.conf;
            }}
            include upstream.conf;
        }}"
    );
    fs::write(dir.join("nginx.conf"), config).unwrap();
    command
        .arg("-p")
        .arg(dir)
        .args(["-e", "stderr", "-c", "nginx.conf"]);
}

/// Makes two tests of each scenario, which takes the kind of balancer.
macro_rules! under_both {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            #[tokio::test]
            async fn nginx() {
                super::$scenario(super::BalancerKind::Nginx).await;
            }

            #[tokio::test]
            async fn haproxy() {
                super::$scenario(super::BalancerKind::Haproxy).await;
            }
        }
    )*};
}
pub(crate) use under_both;
