//! Memory while many bodies come faster than they are taken, and once they are gone.

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use hyper::Request;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::Bench;
use crate::measure::Usage;
use crate::net::full;
use crate::process::Pod;
use crate::report::{Readings, interleave, number};
use crate::wait;

const TRANSFERS: usize = 1_000;
const BYTES_A_SECOND: usize = 45 * 1024;
const IDLE: Duration = Duration::from_secs(5);
const ENDLESS: &str = "Content-Length: 1000000000000\r\n\r\n";
static ZEROS: [u8; 1 << 16] = [0; 1 << 16];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Download,
    Http2Download,
    Upload,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Download => "Downloads",
            Self::Http2Download => "Downloads over HTTP/2",
            Self::Upload => "Uploads",
        })
    }
}

/// Counts the transfers whose first bytes have arrived.
pub type Begun = Arc<AtomicUsize>;

pub async fn memory(bench: &Bench) -> Result<Readings> {
    let count = bench.scaled(TRANSFERS);
    let title = format!("{} transfers taken at 45 KiB/s", number(count as f64));
    let mut readings = Readings::new(title, "Paddock passing");
    let kinds = [Kind::Download, Kind::Http2Download, Kind::Upload];
    for &kind in interleave(&kinds, bench.args.rounds) {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let origin = socket.listen(4096)?;
        let url = format!("http://{}", origin.local_addr()?);
        let launch = Pod::launch(&bench.paddock).args(["--upstream", &url, "--access-log", "off"]);
        let pod = launch.start().await?;
        let usage = Usage::of(pod.process());
        let before = usage.resident_mib()?;

        let (mut ends, begun) = (JoinSet::new(), Begun::default());
        for _ in 0..count {
            ends.spawn(client(kind, pod.addr(), begun.clone()));
            let accepted = tokio::time::timeout(wait::PATIENCE, origin.accept()).await;
            let (stream, _) = accepted.context("a transfer did not reach the upstream")??;
            ends.spawn(upstream(kind, stream, begun.clone()));
        }
        let have_begun = async || begun.load(Ordering::Relaxed) == count;
        wait::until("every transfer to begin", have_begun).await?;
        sleep(Duration::from_secs(bench.args.seconds) * 3).await;
        let (peak, queued) = (usage.peak_resident_mib()?, queued_mib(&pod)?);
        let ended = ends.try_join_next();
        ensure!(ended.is_none(), "a transfer ended: {ended:?}");

        ends.shutdown().await;
        sleep(IDLE.min(Duration::from_secs(bench.args.seconds) * 2)).await;
        let figures = [
            ("Resident MiB before", before),
            ("At the peak", peak),
            ("Afterwards", usage.resident_mib()?),
            ("MiB queued in its sockets", queued),
        ];
        readings.record(kind, &figures);
    }
    Ok(readings)
}

pub async fn client(kind: Kind, proxy: SocketAddr, begun: Begun) -> Result<()> {
    let mut stream = TcpStream::connect(proxy).await?;
    match kind {
        Kind::Download => {
            stream
                .write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
                .await?;
            take_slowly(stream, &begun).await
        }
        Kind::Http2Download => take_slowly_over_http2(stream, &begun).await,
        Kind::Upload => flood(stream, "PUT / HTTP/1.1\r\nHost: a\r\n").await,
    }
}

pub async fn upstream(kind: Kind, mut stream: TcpStream, begun: Begun) -> Result<()> {
    if kind == Kind::Upload {
        return take_slowly(stream, &begun).await;
    }
    ensure!(stream.read(&mut [0; 4096]).await? > 0, "no request came");
    flood(stream, "HTTP/1.1 200 OK\r\n").await
}

async fn flood(mut stream: TcpStream, head: &str) -> Result<()> {
    // Or the harness's own sockets would take the machine's TCP memory, and squeeze the proxy's.
    SockRef::from(&stream).set_tcp_notsent_lowat(ZEROS.len() as u32)?;
    stream
        .write_all([head, ENDLESS].concat().as_bytes())
        .await?;
    loop {
        stream.write_all(&ZEROS).await?;
    }
}

async fn take_slowly(mut stream: TcpStream, begun: &Begun) -> Result<()> {
    let mut buffer = vec![0; BYTES_A_SECOND / 2];
    stream.read_exact(&mut buffer).await?;
    begun.fetch_add(1, Ordering::Relaxed);
    loop {
        pause_for(stream.read_exact(&mut buffer).await?).await;
    }
}

async fn take_slowly_over_http2(stream: TcpStream, begun: &Begun) -> Result<()> {
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder.initial_stream_window_size(u32::from(u16::MAX));
    let (mut sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    let request = Request::get("http://a/").body(full(""))?;
    let mut body = sender.send_request(request).await?.into_body();
    begun.fetch_add(1, Ordering::Relaxed);
    loop {
        let frame = body.frame().await.context("the body ended")??;
        pause_for(frame.data_ref().map_or(0, |data| data.len())).await;
    }
}

async fn pause_for(bytes: usize) {
    sleep(Duration::from_secs(1).mul_f64(bytes as f64 / BYTES_A_SECOND as f64)).await;
}

/// The bytes that the kernel holds in the pod's TCP sockets. A cgroup counts them too.
fn queued_mib(pod: &Pod) -> Result<f64> {
    let pid = pod.process().pid();
    let open: HashSet<_> = fs::read_dir(format!("/proc/{pid}/fd"))?
        .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok())
        .map(|target| target.display().to_string())
        .collect();
    let queued = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (sent, received) = fields.get(4)?.split_once(':')?;
        let bytes = u64::from_str_radix(sent, 16).ok()? + u64::from_str_radix(received, 16).ok()?;
        let socket = format!("socket:[{}]", fields.get(9)?);
        open.contains(&socket).then_some(bytes)
    };
    let table = fs::read_to_string(format!("/proc/{pid}/net/tcp"))?;
    Ok(table.lines().filter_map(queued).sum::<u64>() as f64 / f64::from(1 << 20))
}
