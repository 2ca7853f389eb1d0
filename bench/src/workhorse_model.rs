//! A model of Workhorse's answers to a poll, to compare with where there is no Workhorse to run.
//!
//! | The poll's `last_update` | Answer |
//! |---|---|
//! | is missing or differs from the key, or Redis is away | GitLab's |
//! | equals the key, which then changes or does not for the poll duration | 204 |
//! | equals the key, and Redis then goes away | GitLab's |
//!
//! It models what GitLab and the runners see. Its cost to Redis and its own are not Workhorse's.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures_util::StreamExt;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode, header};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use redis::aio::{MultiplexedConnection, PubSubStream};
use redis::{AsyncConnectionConfig, AsyncTypedCommands};
use serde::Deserialize;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::Token;
use crate::fleet::POLL_PATH;
use crate::metrics::PARKED;
use crate::net::{Client, full};
use crate::wait::PATIENCE;

const CHANNELS: &str = "workhorse:notifications:";
const LARGEST_BODY: usize = 2 << 20;
const UPSTREAM_TIMEOUT: Duration = Duration::from_secs(300);
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

type Response = hyper::Response<Full<Bytes>>;

/// The harness starts it as a process of its own, as it would a Workhorse.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Args {
    listen: SocketAddr,
    metrics: SocketAddr,
    upstream: SocketAddr,
    redis: SocketAddr,
    #[arg(value_parser = humantime::parse_duration)]
    poll_duration: Duration,
}

struct Model {
    args: Args,
    /// Absent while Redis is away.
    link: Mutex<Option<Link>>,
    parked: Arc<()>,
}

struct Link {
    commands: MultiplexedConnection,
    /// The polls of each key. Dropping the link tells them all that it is gone.
    waiters: HashMap<String, watch::Sender<()>>,
}

#[derive(Deserialize)]
struct Poll {
    token: String,
    last_update: String,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let model = Arc::new(Model {
        args,
        link: Mutex::default(),
        parked: Arc::default(),
    });
    let mut messages = model.connect().await?;
    let follow = async {
        loop {
            model.pass_on(&mut messages).await;
            *model.link.lock() = None;
            messages = loop {
                sleep(RECONNECT_PAUSE).await;
                if let Ok(again) = model.connect().await {
                    break again;
                }
            };
        }
    };
    tokio::select! {
        never = follow => never,
        stopped = serve(&model, listen(args.listen)?) => stopped,
        stopped = serve(&model, listen(args.metrics)?) => stopped,
    }
}

fn listen(addr: SocketAddr) -> Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    socket.bind(addr)?;
    Ok(socket.listen(4096)?)
}

async fn serve(model: &Arc<Model>, listener: TcpListener) -> Result<ExitCode> {
    loop {
        let (stream, model) = (TokioIo::new(listener.accept().await?.0), model.clone());
        let service = service_fn(move |request| model.clone().answer(request));
        tokio::spawn(http1::Builder::new().serve_connection(stream, service));
    }
}

impl Model {
    async fn connect(&self) -> Result<PubSubStream> {
        let client = redis::Client::open(format!("redis://{}", self.args.redis))?;
        let mut subscriber = client.get_async_pubsub().await?;
        subscriber.psubscribe(format!("{CHANNELS}*")).await?;
        let config = AsyncConnectionConfig::new().set_response_timeout(Some(PATIENCE));
        let commands = client.get_multiplexed_async_connection_with_config(&config);
        let link = Link {
            commands: commands.await?,
            waiters: HashMap::new(),
        };
        *self.link.lock() = Some(link);
        Ok(subscriber.into_on_message())
    }

    /// Returns when Redis is lost.
    async fn pass_on(&self, messages: &mut PubSubStream) {
        while let Some(message) = messages.next().await {
            let key = message.get_channel_name().trim_start_matches(CHANNELS);
            let mut link = self.link.lock();
            if let Some(polls) = link.as_mut().and_then(|link| link.waiters.remove(key)) {
                polls.send_replace(());
            }
        }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Response> {
        let (head, body) = request.into_parts();
        let body = Limited::new(body, LARGEST_BODY).collect().await;
        let body = body.map_err(anyhow::Error::from_boxed)?.to_bytes();
        match head.uri.path() {
            "/metrics" => {
                let parked = Arc::strong_count(&self.parked) - 1;
                let text = format!("{PARKED}{{state=\"watching\"}} {parked}\n");
                Ok(Response::new(text.into()))
            }
            POLL_PATH if self.hold(&body).await.is_some() => Ok(empty(StatusCode::NO_CONTENT)),
            _ => Ok(self.forward(Request::from_parts(head, body)).await),
        }
    }

    /// Returns nothing if the poll is to be forwarded.
    async fn hold(&self, body: &[u8]) -> Option<()> {
        let poll: Poll = serde_json::from_slice(body).ok()?;
        let key = Token::from(poll.token.as_str()).queue_key();
        // It listens before it reads, so no tick falls in between.
        let (mut commands, mut ticks) = self.link.lock().as_mut().map(|link| {
            let polls = link.waiters.entry(key.clone()).or_default();
            (link.commands.clone(), polls.subscribe())
        })?;
        let value = commands.get(&key).await.ok()?;
        value.filter(|value| *value == poll.last_update)?;
        let _parked = self.parked.clone();
        let ticked = timeout(self.args.poll_duration, ticks.changed()).await;
        ticked.map_or(Some(()), Result::ok)
    }

    async fn forward(&self, request: Request<Bytes>) -> Response {
        let mut client = Client::new(self.args.upstream.into(), UPSTREAM_TIMEOUT);
        let Ok(mut response) = client.send(request.map(full)).await else {
            return empty(StatusCode::BAD_GATEWAY);
        };
        response.headers_mut().remove(header::CONNECTION);
        response.map(Full::new)
    }
}

fn empty(status: StatusCode) -> Response {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}
