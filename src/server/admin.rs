//! Connections to the admin routes. They are served until the exit, and never hold it up.

use std::{collections::VecDeque, sync::Arc};

use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    task::{AbortHandle, JoinSet},
    time::timeout,
};

use super::{connection::Shared, listener::Listener, parts::Door};
use crate::{
    net::{Socket, Stream},
    telemetry::admin::Routes,
};

/// Past this the oldest connection is closed, so that silent ones cannot lock a probe out.
const MOST_CONNECTIONS: usize = 24;

pub async fn serve(listener: Listener, routes: Routes, shared: Arc<Shared>) {
    let mut tasks = JoinSet::new();
    let mut open = VecDeque::<AbortHandle>::new();
    loop {
        let socket = listener.next(&shared).await.socket;
        while tasks.try_join_next().is_some() {}
        open.retain(|task| !task.is_finished());
        if open.len() >= MOST_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        open.push_back(tasks.spawn(serve_one(
            socket,
            listener.door.clone(),
            routes.clone(),
            shared.clone(),
        )));
    }
}

async fn serve_one(socket: Socket, door: Arc<Door>, routes: Routes, shared: Arc<Shared>) {
    let stream = match &door.tls {
        None => Stream::Plain(socket),
        Some(tls) => match timeout(shared.timeouts.handshake, tls.handshake(socket)).await {
            Ok(Ok(stream)) => stream,
            _ => return,
        },
    };
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(shared.timeouts.idle)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
        .await;
}
