//! Runs nginx, HAProxy or Traefik on the shipped snippets, changed only as their comments tell a user to.

use std::{env, fs, net::SocketAddr, path::Path, process::Command};

use paddock_bench::{
    net::{self, Port},
    process::{Process, Program},
};

use crate::{deploy_file, deploy_path, instance::Ports, isolated, replaced};

/// Every front answers this itself, once its whole configuration is in use.
const READY: &str = "/ping";

#[derive(Clone, Copy, PartialEq)]
pub enum Balancer {
    Nginx,
    Haproxy,
    Traefik,
}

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
    /// The short tokens of a trial.
    pub named: &'a [&'a str],
}

impl<'a> Backends<'a> {
    pub fn new(paddock: &'a Ports, workhorse: SocketAddr) -> Self {
        Self {
            paddock,
            second_paddock: None,
            workhorse,
            weight: None,
            named: &[],
        }
    }
}

impl Front {
    pub async fn start(kind: Balancer, backends: Backends<'_>) -> Self {
        let port = Port::reserve().unwrap();
        let addr = port.addr();
        let dir = Process::scratch_dir().unwrap();
        let command = match kind {
            Balancer::Nginx => nginx(dir.path(), addr, backends),
            Balancer::Haproxy => haproxy(dir.path(), addr, backends),
            Balancer::Traefik => traefik(dir.path(), addr, backends),
        };
        let process = Process::spawn_in(dir, command).unwrap();
        let ready = || async move {
            let answer = net::get(addr, READY).await.ok()?;
            answer.status().is_success().then_some(())
        };
        process.wait_for("readiness", ready).await.unwrap();
        Self {
            port,
            _process: process,
        }
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }
}

fn haproxy(dir: &Path, addr: SocketAddr, backends: Backends) -> Command {
    let frontend = format!("frontend gitlab\n    monitor-uri {READY}");
    let mut config = deploy_file("haproxy/paddock.cfg");
    config = replaced(&config, "frontend gitlab", frontend);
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
        named,
        ..
    } = backends;
    // A comma after the first, and spaces between the rest.
    let list = named.join(" ").replacen(' ', ",", 1);
    let mut command = Program::HAPROXY.command().unwrap();
    command
        .env_clear()
        .envs((!named.is_empty()).then_some(("PADDOCK_RUNNERS", list)))
        .args(["-db", "-n", "100", "-f"])
        .arg(dir.join("paddock.cfg"))
        .envs(weight.map(|weight| ("PADDOCK_WEIGHT", weight.to_string())))
        .env("GITLAB_BIND", addr.to_string())
        .env("PADDOCK_ADDR", paddock.proxy().to_string())
        .env("PADDOCK_ADMIN_PORT", paddock.admin().port().to_string())
        .env("WORKHORSE_ADDR", workhorse.to_string());
    command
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
    }
    config = replaced(&config, "127.0.0.1:8282", servers);
    if !backends.named.is_empty() {
        let line = |short| format!("~^{short} $paddock_share;");
        let lines: String = backends.named.iter().map(line).collect();
        config = replaced(&config, &format!("# {}", line(&"AbCd1234")), lines);
        config = replaced(
            &config,
            "default $paddock_share",
            "default paddock_workhorse",
        );
    }
    match backends.weight {
        None => config,
        Some(0) => replaced(&config, "100%", "# 100%"),
        Some(weight) => replaced(&config, "100%", format!("{weight}%")),
    }
}

/// The server block has what matters of the Linux package's: its headers, its regular expression
/// for the API, and the operator's include at the end.
fn nginx(dir: &Path, addr: SocketAddr, backends: Backends) -> Command {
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
                location = {READY} {{ return 200; }}
                include location.conf;
            }}
            include upstream.conf;
        }}"
    );
    fs::write(dir.join("nginx.conf"), config).unwrap();
    let mut command = Program::NGINX.command().unwrap();
    command
        .arg("-p")
        .arg(dir)
        .args(["-e", "stderr", "-c", "nginx.conf"]);
    command
}

fn traefik_snippet(backends: Backends) -> String {
    let Backends {
        paddock,
        workhorse,
        named,
        ..
    } = backends;
    let mut config = deploy_file("traefik/paddock.yaml");
    config = replaced(&config, "tls: {}", "");
    config = replaced(&config, "127.0.0.1:8282", paddock.proxy());
    config = replaced(
        &config,
        "port: 9292",
        format!("port: {}", paddock.admin().port()),
    );
    config = replaced(&config, "127.0.0.1:8181", workhorse);
    let mut hosts = "(Host(`gitlab.test`) || Host(`127.0.0.1`))".to_owned();
    if !named.is_empty() {
        let trial = config.lines().find_map(|line| line.split_once("#   &&"));
        hosts += " &&";
        hosts += &replaced(trial.unwrap().1, "AbCd1234|EfGh5678", named.join("|"));
    }
    replaced(&config, "Host(`gitlab.example.com`)", hosts)
}

/// Beside the snippet is a router for all of GitLab, with a longer rule than the snippet's.
fn traefik(dir: &Path, addr: SocketAddr, backends: Backends) -> Command {
    let routes = dir.join("routes");
    let gitlab = format!(
        "http:
          routers:
            gitlab: {{service: gitlab, rule: 'PathPrefix(`/api`) || Path(`/{}`)'}}
            ping: {{service: ping@internal, rule: 'Path(`{READY}`)'}}
          services:
            gitlab: {{loadBalancer: {{servers: [{{url: 'http://{}'}}]}}}}",
        "long".repeat(100),
        backends.workhorse
    );
    fs::create_dir(&routes).unwrap();
    fs::write(routes.join("gitlab.yaml"), gitlab).unwrap();
    fs::write(routes.join("paddock.yaml"), traefik_snippet(backends)).unwrap();

    // `tests/run` fetches it into the target directory, unless it is on the path.
    let fetched = Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("traefik/bin");
    let mut command = isolated("traefik");
    command
        .env(
            "PATH",
            format!("{}:{}", fetched.display(), env::var("PATH").unwrap()),
        )
        .args(["--global.checkNewVersion=false", "--ping.manualRouting"])
        .arg("--providers.providersThrottleDuration=1ms")
        .arg(format!("--entryPoints.web.address={addr}"))
        .arg(format!("--providers.file.directory={}", routes.display()));
    command
}

/// Makes a test of each scenario under each balancer.
macro_rules! under {
    ($balancers:tt: $($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            crate::snippets::under!(@each $scenario $balancers);
        }
    )*};
    (@each $scenario:ident [$($balancer:ident),*]) => {$(
        #[tokio::test]
        async fn $balancer() {
            super::$scenario(crate::snippets::under!(@kind $balancer)).await;
        }
    )*};
    (@kind nginx) => { crate::snippets::Balancer::Nginx };
    (@kind haproxy) => { crate::snippets::Balancer::Haproxy };
    (@kind traefik) => { crate::snippets::Balancer::Traefik };
}
pub(crate) use under;
