//! One proxy process: Paddock, or a Workhorse to compare it with.

use std::ffi::OsString;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use tokio::net::TcpStream;

use super::Process;
use crate::metrics::Metrics;
use crate::net::{self, Address, Port};

pub struct Pod {
    process: Process,
    addr: SocketAddr,
    admin_addr: SocketAddr,
}

impl Pod {
    /// Prepares `paddock serve`, on ports of the kernel's choice unless told otherwise.
    pub fn launch(binary: impl Into<PathBuf>) -> Launch {
        Launch {
            binary: binary.into(),
            listen: Some(SocketAddr::from(([127, 0, 0, 1], 0))),
            admin_listen: SocketAddr::from(([127, 0, 0, 1], 0)),
            args: Vec::new(),
            env: Vec::new(),
            config: None,
            cgroup: None,
        }
    }

    /// Starts a Workhorse that long-polls in front of `upstream`.
    ///
    /// Every release since 7.0 takes these settings. Releases before 15.4 need a GitLab
    /// whose store is [`with_single_channel`](crate::gitlab::Store::with_single_channel).
    pub async fn workhorse(
        binary: &Path,
        addr: SocketAddr,
        upstream: &Address,
        redis: SocketAddr,
        poll_duration: Duration,
    ) -> Result<Self> {
        let dir = Process::scratch_dir()?;
        fs::write(
            dir.path().join("config.toml"),
            // The timeout of GitLab's chart. Without one, the exit races the last answers.
            format!("shutdown_timeout = \"61s\"\n[redis]\nURL = \"tcp://{redis}\"\n"),
        )?;
        // It signs what it forwards with 32 bytes, given in base64. The simulated GitLab ignores that.
        fs::write(dir.path().join("secret"), format!("{}=", "A".repeat(43)))?;
        let admin = Port::reserve()?;
        let admin_addr = admin.addr();

        let mut command = Command::new(std::path::absolute(binary)?);
        command
            .current_dir(&dir)
            .args([
                "-config",
                "config.toml",
                "-secretPath",
                "secret",
                "-logFormat",
                "json",
            ])
            .args([
                "-listenAddr",
                &addr.to_string(),
                "-prometheusListenAddr",
                &admin_addr.to_string(),
            ])
            .args([
                "-apiCiLongPollingDuration",
                &format!("{}ms", poll_duration.as_millis()),
            ]);
        match upstream {
            Address::Tcp(_) => command.arg("-authBackend").arg(upstream.url()),
            Address::Unix(path) => command.arg("-authSocket").arg(path),
        };
        Self::once_listening(Process::spawn_in(dir, command)?, addr, admin_addr).await
    }

    /// Starts the model of Workhorse. The running program must be `paddock-bench`.
    pub async fn workhorse_model(
        addr: SocketAddr,
        upstream: SocketAddr,
        redis: SocketAddr,
        poll_duration: Duration,
    ) -> Result<Self> {
        let admin = Port::reserve()?;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg("workhorse-model")
            .args([addr, admin.addr(), upstream, redis].map(|addr| addr.to_string()))
            .arg(format!("{}ms", poll_duration.as_millis()));
        Self::once_listening(Process::spawn(command)?, addr, admin.addr()).await
    }

    async fn once_listening(
        process: Process,
        addr: SocketAddr,
        admin_addr: SocketAddr,
    ) -> Result<Self> {
        for addr in [addr, admin_addr] {
            process
                .wait_for("it to listen", || async move {
                    TcpStream::connect(addr).await.ok()
                })
                .await?;
        }
        Ok(Self {
            process,
            addr,
            admin_addr,
        })
    }

    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    pub fn admin_addr(&self) -> SocketAddr {
        self.admin_addr
    }

    /// For signals, the exit status and the log.
    pub fn process(&self) -> &Process {
        &self.process
    }

    pub async fn is_ready(&self) -> bool {
        net::get(self.admin_addr, "/readyz")
            .await
            .is_ok_and(|response| response.status().is_success())
    }

    pub async fn metrics(&self) -> Result<Metrics> {
        Metrics::scrape(self.admin_addr).await
    }

    /// Waits until exactly `count` polls are parked.
    pub async fn wait_for_parked(&self, count: u64) -> Result<()> {
        let reached =
            || async move { (self.metrics().await.ok()?.parked() == count).then_some(()) };
        self.process
            .wait_for(&format!("{count} parked polls"), reached)
            .await
    }
}

/// A `paddock serve` that has not started yet.
#[derive(Clone, Debug)]
pub struct Launch {
    binary: PathBuf,
    listen: Option<SocketAddr>,
    admin_listen: SocketAddr,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    config: Option<String>,
    cgroup: Option<PathBuf>,
}

impl Launch {
    pub fn listen(mut self, addr: SocketAddr) -> Self {
        self.listen = Some(addr);
        self
    }

    pub fn admin_listen(mut self, addr: SocketAddr) -> Self {
        self.admin_listen = addr;
        self
    }

    /// Leaves the listeners to the config file. One of them must be on TCP.
    pub fn listen_as_configured(mut self) -> Self {
        self.listen = None;
        self
    }

    pub fn args<A: Into<OsString>>(mut self, args: impl IntoIterator<Item = A>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// The text of the TOML file for `--config`.
    pub fn config(mut self, toml: impl Into<String>) -> Self {
        self.config = Some(toml.into());
        self
    }

    /// Adds lines to the end of that file.
    pub fn more_config(mut self, toml: &str) -> Self {
        self.config = Some(format!("{}\n{toml}", self.config.unwrap_or_default()));
        self
    }

    /// Has the pod join the cgroup with this `cgroup.procs` file before Paddock begins.
    pub fn in_cgroup(mut self, members: PathBuf) -> Self {
        self.cgroup = Some(members);
        self
    }

    /// Returns once `/readyz` answers 200.
    pub async fn start(self) -> Result<Pod> {
        let dir = Process::scratch_dir()?;
        let mut command = Command::new(&self.binary);
        if let Some(members) = self.cgroup {
            command = Command::new("/bin/sh");
            command.args(["-c", r#"echo $$ >"$0" && exec "$@""#]);
            command.args([members, self.binary]);
        }
        // An inherited PADDOCK_REDIS or PADDOCK_UPSTREAM could send the load to a real server.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"PADDOCK_") {
                command.env_remove(name);
            }
        }
        command
            .args(["serve", "--admin-listen", &self.admin_listen.to_string()])
            .args(self.listen.map(|addr| format!("--listen={addr}")))
            .args(self.args)
            .envs(self.env);
        if let Some(toml) = self.config {
            let path = dir.path().join("paddock.toml");
            fs::write(&path, toml)?;
            command.arg("--config").arg(path);
        }

        let process = Process::spawn_in(dir, command)?;
        let addr = listening(&process, "proxy").await?;
        let admin_addr = listening(&process, "admin").await?;
        let pod = Pod {
            process,
            addr,
            admin_addr,
        };
        pod.process
            .wait_for("readiness", || async { pod.is_ready().await.then_some(()) })
            .await?;
        Ok(pod)
    }
}

/// Finds in Paddock's log where its first TCP listener with this `role` is.
async fn listening(process: &Process, role: &str) -> Result<SocketAddr> {
    #[derive(Deserialize)]
    struct Line {
        msg: String,
        role: String,
        addr: SocketAddr,
    }
    let find = || async {
        let log = process.log();
        let mut lines = log
            .lines()
            .filter_map(|line| serde_json::from_str::<Line>(line).ok());
        lines
            .find(|line| line.msg == "listening" && line.role == role)
            .map(|line| line.addr)
    };
    process
        .wait_for(&format!("its {role} listener"), find)
        .await
}
