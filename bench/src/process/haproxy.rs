//! HAProxy as a [`Balancer`](super::Balancer), steered through its runtime API.

use std::collections::HashMap;
use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::{BalancerOptions, Passage, Program, Routing};
use crate::net::RequestId;

pub(super) fn prepare(
    dir: &Path,
    addr: SocketAddr,
    options: &BalancerOptions,
    descriptors: u64,
) -> Result<Command> {
    // HAProxy refuses to start unless two descriptors for each client, and a few more, fit.
    let clients = descriptors.saturating_sub(200) / 2;
    let balance = match options.routing {
        Routing::Spread => "roundrobin",
        Routing::ByToken => "hdr(Runner-Token)",
    };
    let servers: String = (options.pods.iter().enumerate())
        .map(|(index, pod)| format!("    server pod{index} {pod} disabled\n"))
        .collect();
    let traced = RequestId::HEADER;
    // When a server dies, HAProxy answers 502 only to the first request of a client connection,
    // and hangs up on a later one without logging it. So every answer closes that connection, its
    // own 502 and 503 included. Pods keep their keep-alive.
    let config = format!(
        "\
global
    nbthread 1
    maxconn {clients}
    stats socket unix@admin.sock level admin
    log stdout format raw daemon

defaults
    mode http
    option abortonclose
    retries 0
    timeout connect 15s
    timeout client 10m
    timeout server 10m

listen pods
    bind {addr}
    balance {balance}
    hash-type consistent
    log global
    log-format 'request %[var(txn.id)] %s %[date(0,us)]'
    http-request set-var(txn.id) req.hdr({traced})
    http-request set-log-level silent unless {{ req.hdr({traced}) -m found }}
    http-reuse always
    http-after-response set-header Connection close
{servers}"
    );
    fs::write(dir.join("haproxy.cfg"), config)?;
    let mut command = Program::HAPROXY.command()?;
    command.current_dir(dir).args(["-db", "-f", "haproxy.cfg"]);
    Ok(command)
}

pub(super) fn passages(log: &str, pods: &[SocketAddr]) -> HashMap<RequestId, Passage> {
    let (now, clock) = (Instant::now(), SystemTime::now());
    let passage = |line: &str| {
        let mut words = line.strip_prefix("request ")?.split(' ');
        let id = RequestId(words.next()?.parse().ok()?);
        let index: usize = words.next()?.strip_prefix("pod")?.parse().ok()?;
        let ended = SystemTime::UNIX_EPOCH + Duration::from_micros(words.next()?.parse().ok()?);
        let passage = Passage {
            pod: *pods.get(index)?,
            ended_at: now.checked_sub(clock.duration_since(ended).unwrap_or_default())?,
        };
        Some((id, passage))
    };
    log.lines().filter_map(passage).collect()
}

pub(super) async fn set_active(dir: &Path, pod: usize, active: bool) -> Result<()> {
    let state = if active { "ready" } else { "maint" };
    let mut api = UnixStream::connect(dir.join("admin.sock"))
        .await
        .context("cannot reach HAProxy's runtime API")?;
    api.write_all(format!("set server pods/pod{pod} state {state}\n").as_bytes())
        .await?;
    let mut complaint = String::new();
    api.read_to_string(&mut complaint).await?;
    ensure!(
        complaint.trim().is_empty(),
        "HAProxy did not make pod {pod} {state}: {complaint}"
    );
    Ok(())
}
