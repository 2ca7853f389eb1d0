//! A connection that has become a WebSocket.

use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split},
    select,
};

use crate::{
    lifecycle::Phase,
    server::{client::Client, router::Tunnel, traffic::Traffic},
    telemetry::Held,
};

/// A tunnel has no end to wait for, so the drain closes it along with the listeners.
pub async fn serve(
    client: &mut Client,
    Tunnel {
        upstream,
        mut record,
        allowance: _allowance,
    }: Tunnel,
) {
    let Client { wire, context, .. } = client;
    let _open = Held::new(&context.process.metrics.server.tunnels);
    let (mut from_upstream, mut to_upstream) = split(TokioIo::new(upstream));
    let traffic = Traffic::default();
    let (mut from_client, mut to_client) = split(context.monitor(wire, &traffic));
    // WebSocket has no use for a half-closed connection, so either side's end is the end.
    select! {
        () = relay(&mut from_client, &mut to_upstream, &mut record.read_bytes) => {}
        () = relay(&mut from_upstream, &mut to_client, &mut record.written_bytes) => {}
        () = context.process.lifecycle.reached(Phase::Closing) => {}
    }
}

async fn relay(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
    count: &mut u64,
) {
    let mut buffer = Vec::with_capacity(8192);
    while let Ok(read @ 1..) = from.read_buf(&mut buffer).await
        && to.write_all(&buffer).await.is_ok()
        && to.flush().await.is_ok()
    {
        *count += read as u64;
        buffer.clear();
    }
}
