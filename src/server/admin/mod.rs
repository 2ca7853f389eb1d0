//! Connections to the admin routes. They are served until the exit, and never hold it up.

mod access;
mod pages;
mod routes;

use std::{collections::VecDeque, io, sync::Arc};

use hyper::{Request, body::Incoming, server::conn::http1};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    task::{AbortHandle, JoinSet},
    time::timeout,
};
use tower::ServiceExt;

use self::access::Asker;
pub use self::{
    access::Access,
    pages::Pages,
    routes::{Routes, routes},
};
use super::{
    client::Context,
    listener::{Accepted, Listener, Setup},
    proxy_protocol,
};
use crate::net::Stream;

/// Past this the oldest connection is closed, so that silent ones cannot lock a probe out.
const MOST_CONNECTIONS: usize = 24;
const HEADER_BYTES: usize = 32 * 1024;

pub async fn serve(listener: Listener, routes: Routes, context: Arc<Context>) {
    let mut tasks = JoinSet::new();
    let mut open = VecDeque::<AbortHandle>::new();
    loop {
        let accepted = listener.next(&context.process).await;
        while tasks.try_join_next().is_some() {}
        open.retain(|task| !task.is_finished());
        if open.len() >= MOST_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
        }
        open.push_back(tasks.spawn(serve_one(
            accepted,
            listener.setup.clone(),
            routes.clone(),
            context.clone(),
        )));
    }
}

async fn open(accepted: Accepted, setup: &Setup, context: &Context) -> io::Result<(Stream, Asker)> {
    let (Accepted { mut socket, peer }, timeouts) = (accepted, &context.timeouts);
    let peer = match timeout(timeouts.idle, proxy_protocol::skip(&mut socket)).await?? {
        true => Asker::Relay,
        false => Asker::on(&socket, peer),
    };
    let (limit, memory) = (timeouts.handshake, context.process.budget.nothing());
    let stream = match &setup.tls {
        None => Stream::Plain(socket),
        Some(tls) => timeout(limit, tls.handshake(socket, limit, memory)).await??,
    };
    Ok((stream, peer))
}

async fn serve_one(accepted: Accepted, setup: Arc<Setup>, routes: Routes, context: Arc<Context>) {
    let Ok((stream, peer)) = open(accepted, &setup, &context).await else {
        return;
    };
    let routes = routes.map_request(move |mut request: Request<Incoming>| {
        request.extensions_mut().insert(peer);
        request
    });
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .max_header_size(HEADER_BYTES)
        .header_read_timeout(context.timeouts.idle)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
        .await;
}
