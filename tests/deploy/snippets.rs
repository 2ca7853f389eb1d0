//! Runs nginx or HAProxy on the shipped snippets, with nothing changed but their addresses.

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

impl Front {
    pub async fn start(kind: BalancerKind, paddock: &Ports, workhorse: SocketAddr) -> Self {
        let port = Port::reserve().unwrap();
        let addr = port.addr();
        let dir = Process::scratch_dir().unwrap();
        let mut command = kind.program().command().unwrap();
        match kind {
            BalancerKind::Nginx => nginx(&mut command, dir.path(), addr, paddock, workhorse),
            BalancerKind::Haproxy => haproxy(&mut command, addr, paddock, workhorse),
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

fn haproxy(command: &mut Command, addr: SocketAddr, paddock: &Ports, workhorse: SocketAddr) {
    command
        .args(["-db", "-n", "100", "-f"])
        .arg(deploy_path("haproxy/paddock.cfg"))
        .env("GITLAB_BIND", addr.to_string())
        .env("PADDOCK_ADDR", paddock.proxy().to_string())
        .env("PADDOCK_ADMIN_PORT", paddock.admin().port().to_string())
        .env("WORKHORSE_ADDR", workhorse.to_string());
}

/// The server block has what matters of the Linux package's: its headers, its regular expression
/// for the API, and the operator's include at the end.
fn nginx(
    command: &mut Command,
    dir: &Path,
    addr: SocketAddr,
    paddock: &Ports,
    workhorse: SocketAddr,
) {
    let upstream = replaced(
        &deploy_file("nginx/upstream.conf"),
        "127.0.0.1:8282",
        paddock.proxy(),
    );
    let upstream = replaced(
        &upstream,
        "unix:/var/opt/gitlab/gitlab-workhorse/sockets/socket",
        workhorse,
    );
    fs::write(dir.join("upstream.conf"), upstream).unwrap();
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
