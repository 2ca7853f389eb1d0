//! A real Puma, set up as GitLab sets it up, with the simulated Rails as its application.

use std::fs;
use std::net::SocketAddr;

use anyhow::Result;

use super::{Process, Program};
use crate::gitlab::{Endpoint, GitLab, PumaOptions};
use crate::net::{self, Address, Port};

/// The threads, the queue and `X-Runtime` are Puma's. Each thread waits while Rails answers.
pub struct Puma {
    process: Process,
    port: Port,
    _rails: Endpoint,
}

impl Puma {
    pub async fn start(gitlab: &GitLab, threads: usize) -> Result<Self> {
        let (dir, port) = (Process::scratch_dir()?, Port::reserve()?);
        let (addr, socket) = (port.addr(), dir.path().join("rails.sock"));
        let options = PumaOptions {
            threads,
            states_runtime: false,
            ..Default::default()
        };
        let rails = gitlab.listen_with(&Address::Unix(socket.clone()), options)?;

        fs::write(dir.path().join("puma.rb"), include_str!("puma.rb"))?;
        let mut command = Program::PUMA.command()?;
        command
            .current_dir(&dir)
            .args(["--config", "puma.rb"])
            .env("ADDR", addr.to_string())
            .env("THREADS", threads.to_string())
            .env("RAILS_SOCKET", socket)
            .env_remove("WEB_CONCURRENCY");
        let process = Process::spawn_in(dir, command)?;
        let is_ready = || async {
            let response = net::get(addr, Endpoint::READINESS).await;
            response.ok().filter(|answer| answer.status().is_success())
        };
        process.wait_for("readiness", is_ready).await?;
        Ok(Self {
            process,
            port,
            _rails: rails,
        })
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    pub fn url(&self) -> String {
        Address::from(self.addr()).url()
    }

    pub fn process(&self) -> &Process {
        &self.process
    }
}
