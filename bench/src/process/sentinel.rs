//! A real Sentinel and a replica, for a failover on demand.

use std::fs;
use std::net::SocketAddr;

use anyhow::Result;
use redis::FromRedisValue;

use super::{Process, Program, Redis};
use crate::net::Port;
use crate::wait::{self, PATIENCE};

const MASTER: &str = "gitlab";

pub struct Sentinel {
    _process: Process,
    port: Port,
    replica: Redis,
}

impl Sentinel {
    pub async fn watch(primary: &Redis) -> Result<Self> {
        let replica = Redis::start().await?;
        replicate(primary, &replica).await?;
        let (dir, port) = (Process::scratch_dir()?, Port::reserve()?);
        let (own_port, primary_port) = (port.addr().port(), primary.addr().port());
        // Alone, it never reaches a quorum of two, so only a forced failover happens.
        let config = format!(
            "bind 127.0.0.1\nport {own_port}\nsentinel monitor {MASTER} 127.0.0.1 {primary_port} 2\n\
             sentinel failover-timeout {MASTER} 5000\n"
        );
        fs::write(dir.path().join("sentinel.conf"), config)?;
        let mut command = Program::REDIS.command()?;
        command
            .current_dir(&dir)
            .args(["sentinel.conf", "--sentinel"]);
        let process = Process::spawn_in(dir, command)?;
        process
            .wait_for("an answer", || primary_port_at(port.addr()))
            .await?;
        Ok(Self {
            _process: process,
            port,
            replica,
        })
    }

    /// The line of Paddock's config file that has it follow this Sentinel.
    pub fn paddock_config(&self) -> String {
        let addr = self.port.addr();
        format!("redis.sentinel = {{ master = '{MASTER}', urls = ['redis://{addr}'] }}\n")
    }

    /// Kills `primary` and has the replica promoted, which then takes its place in the variable.
    pub async fn fail_over(&mut self, primary: &mut Redis) -> Result<()> {
        replicate(primary, &self.replica).await?;
        let (sentinel, heir) = (self.port.addr(), self.replica.addr().port());
        primary.stop().await?;
        // A Sentinel that was starved of CPU does nothing for 30 s.
        wait::within(PATIENCE * 3, "Sentinel to fail over", async || {
            let has_switched = primary_port_at(sentinel).await == Some(heir);
            if !has_switched {
                // Refused while one is under way, or the replica is not yet known to be good.
                let _ = ask::<()>(sentinel, "FAILOVER").await;
            }
            has_switched
        })
        .await?;
        std::mem::swap(primary, &mut self.replica);
        Ok(())
    }

    /// Brings back the primary that was killed, as the replica of its successor.
    pub async fn restore_replica(&mut self, primary: &Redis) -> Result<()> {
        self.replica.restart().await?;
        replicate(primary, &self.replica).await
    }
}

/// Returns once `replica` has caught up.
async fn replicate(primary: &Redis, replica: &Redis) -> Result<()> {
    let attempt = async || {
        let mut hurry = redis::cmd("CONFIG");
        hurry.arg(&["SET", "repl-diskless-sync-delay", "0"]);
        hurry.exec_async(&mut primary.connect().await?).await?;
        let mut follow = redis::pipe();
        follow
            .cmd("REPLICAOF")
            .arg("127.0.0.1")
            .arg(primary.addr().port())
            .ignore();
        let mut replica = replica.connect().await?;
        let (info,): (String,) = follow.cmd("INFO").query_async(&mut replica).await?;
        anyhow::Ok(info.contains("master_link_status:up"))
    };
    // Sentinel kills every client of a server that it reconfigures, so an error is no verdict.
    let has_caught_up = async || attempt().await.unwrap_or(false);
    wait::until("the replica to catch up", has_caught_up).await
}

async fn primary_port_at(sentinel: SocketAddr) -> Option<u16> {
    let primary = ask::<(String, u16)>(sentinel, "GET-MASTER-ADDR-BY-NAME").await;
    primary.ok().map(|(_host, port)| port)
}

async fn ask<T: FromRedisValue>(sentinel: SocketAddr, verb: &str) -> Result<T> {
    let client = redis::Client::open(format!("redis://{sentinel}"))?;
    let mut connection = client.get_multiplexed_async_connection().await?;
    let mut command = redis::cmd("SENTINEL");
    Ok(command
        .arg(verb)
        .arg(MASTER)
        .query_async(&mut connection)
        .await?)
}
