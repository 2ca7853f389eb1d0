//! A real redis-server on a loopback port.

use std::ffi::OsString;
use std::net::SocketAddr;

use anyhow::Result;
use redis::aio::MultiplexedConnection;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Process, Program, Signal};
use crate::net::Port;

/// Keeps nothing on disk, so a restart loses every key.
pub struct Redis {
    process: Process,
    port: Port,
    args: Vec<OsString>,
}

impl Redis {
    pub async fn start() -> Result<Self> {
        Self::start_with::<&str>([]).await
    }

    /// Takes further settings, such as `["--requirepass", "secret"]`.
    pub async fn start_with<A: Into<OsString>>(args: impl IntoIterator<Item = A>) -> Result<Self> {
        let args: Vec<_> = args.into_iter().map(Into::into).collect();
        let port = Port::reserve()?;
        Ok(Self {
            process: spawn(port.addr(), &args).await?,
            port,
            args,
        })
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.addr())
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    pub async fn connect(&self) -> Result<MultiplexedConnection> {
        let config = redis::AsyncConnectionConfig::new()
            .set_connection_timeout(Some(crate::wait::PATIENCE))
            .set_response_timeout(Some(crate::wait::PATIENCE));
        Ok(redis::Client::open(self.url())?
            .get_multiplexed_async_connection_with_config(&config)
            .await?)
    }

    /// Kills the server. Its port refuses connections until [`Self::restart`].
    pub async fn stop(&self) -> Result<()> {
        self.process.kill().await.map(drop)
    }

    pub async fn restart(&mut self) -> Result<()> {
        self.stop().await?;
        self.process = spawn(self.addr(), &self.args).await?;
        Ok(())
    }

    /// Connections stay open and new ones are accepted, but nothing answers until [`Self::thaw`].
    pub fn freeze(&self) {
        self.process.signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.process.signal(Signal::CONT);
    }
}

async fn spawn(addr: SocketAddr, args: &[OsString]) -> Result<Process> {
    let dir = Process::scratch_dir()?;
    let mut command = Program::REDIS.command()?;
    command
        .current_dir(&dir)
        .args([
            "--bind",
            &addr.ip().to_string(),
            "--port",
            &addr.port().to_string(),
        ])
        .args(["--save", ""])
        .args(args);
    let process = Process::spawn_in(dir, command)?;
    process.wait_for("an answer to PING", || ping(addr)).await?;
    Ok(process)
}

/// Any answer will do: a server that asks for a password is up too.
async fn ping(addr: SocketAddr) -> Option<u8> {
    let mut stream = TcpStream::connect(addr).await.ok()?;
    stream.write_all(b"PING\r\n").await.ok()?;
    stream.read_u8().await.ok()
}
