//! The floor for a drain: a loop that writes a 204 to each socket and closes it.
//!
//! It is a process of its own because both ends of 15,000 connections do not fit in one.

use std::io::Write;
use std::net::SocketAddr;
use std::process::{Command, ExitCode};

use anyhow::Result;
use tokio::io::AsyncReadExt;
use tokio::net::TcpSocket;
use tokio::signal::unix::{SignalKind, signal};

use super::peers::Server;
use crate::net::Port;
use crate::process::Process;

const ANSWER: &[u8] = b"HTTP/1.1 204 No Content\r\n\
    connection: close\r\ngitlab-ci-builds-polling: yes\r\n\r\n";
const HOLDING: &str = "holding every poll";

#[derive(Clone, Debug, clap::Args)]
pub struct BareLoop {
    listen: SocketAddr,
    polls: usize,
}

impl BareLoop {
    pub(super) async fn spawn(polls: usize) -> Result<Server> {
        let port = Port::reserve()?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["bare-loop", &port.addr().to_string(), &polls.to_string()]);
        Server::listening(Process::spawn(command)?, port).await
    }

    pub(super) fn is_full(server: &Server) -> bool {
        server.process.log().contains(HOLDING)
    }

    pub async fn run(self) -> Result<ExitCode> {
        let mut terminate = signal(SignalKind::terminate())?;
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(self.listen)?;
        let listener = socket.listen(4096)?;

        let mut held = Vec::with_capacity(self.polls);
        let mut request = [0; 4096];
        while held.len() < self.polls {
            let (mut stream, _) = listener.accept().await?;
            // Unread bytes would turn the close into a reset. A poll arrives in one segment, and
            // the probe that waits for the listener sends none.
            if stream.read(&mut request).await? > 0 {
                held.push(stream.into_std()?);
            }
        }
        println!("{HOLDING}");

        terminate.recv().await;
        for mut stream in held {
            stream.write_all(ANSWER)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
