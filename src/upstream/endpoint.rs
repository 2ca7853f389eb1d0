//! One address of a pool, with its idle connections.

use std::{
    collections::VecDeque,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use hyper::{
    Request, Uri,
    header::{CONNECTION, HOST, HeaderValue, USER_AGENT},
};
use parking_lot::Mutex;
use prometheus::IntGauge;
use tokio::time::{Instant, timeout};

use super::{
    connection::{self, Counted, Sender},
    health::{Event, History, Rank},
    upload::Outgoing,
};
use crate::{
    config::{Address, PoolSettings, Service},
    net::{Socket, Stream, TlsClient},
};

/// Keeps a past burst from holding on to the descriptors that clients need.
const MOST_IDLE: usize = 512;

pub struct Endpoint {
    /// Where to connect: one of the addresses that `service` resolves to.
    pub address: Address,
    pub service: Service,
    /// Requests in flight.
    load: AtomicUsize,
    tls: Option<TlsClient>,
    /// The open connections of the whole pool.
    open: IntGauge,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    history: History,
    /// Oldest first.
    idle: VecDeque<Idle>,
}

struct Idle {
    sender: Sender,
    since: Instant,
}

impl Idle {
    fn is_usable(&self, idle_timeout: Duration) -> bool {
        let now = Instant::now();
        !self.sender.is_closed() && !self.sender.has_retired(now) && now - self.since < idle_timeout
    }
}

impl Endpoint {
    pub fn new(
        address: Address,
        service: &Service,
        tls: Option<&TlsClient>,
        open: &IntGauge,
    ) -> Self {
        Self {
            address,
            service: service.clone(),
            load: AtomicUsize::new(0),
            tls: tls.filter(|_| service.tls).cloned(),
            open: open.clone(),
            state: Mutex::default(),
        }
    }

    pub fn has_failed_check(&self) -> bool {
        self.state.lock().history.has_failed_check
    }

    pub fn rank(&self, now: Instant) -> Rank {
        Rank {
            health: self.state.lock().history.health(now),
            load: self.load.load(Relaxed),
        }
    }

    pub fn record(&self, event: Event) {
        self.state.lock().history.record(event, Instant::now());
    }

    /// For a request that came without a `Host`.
    pub fn host(&self) -> HeaderValue {
        match &self.service.address {
            address @ Address::Tcp { .. } => address.to_string().parse().ok(),
            Address::Unix(_) => None,
        }
        .unwrap_or(HeaderValue::from_static("localhost"))
    }

    /// The most recently used connection that is free. One that is still sending is passed over.
    pub fn take_idle(&self, idle_timeout: Duration) -> Option<Sender> {
        let idle = &mut self.state.lock().idle;
        loop {
            let newest = idle.iter().rposition(|idle| idle.sender.is_ready())?;
            let newest = idle.remove(newest)?;
            if newest.is_usable(idle_timeout) {
                return Some(newest.sender);
            }
        }
    }

    pub fn put_idle(&self, sender: Sender) {
        let idle = &mut self.state.lock().idle;
        if idle.len() == MOST_IDLE {
            idle.pop_front();
        }
        idle.push_back(Idle {
            sender,
            since: Instant::now(),
        });
    }

    /// Since when the oldest free connection has been idle.
    pub fn idle_since(&self) -> Option<Instant> {
        let idle = &self.state.lock().idle;
        Some(idle.iter().find(|idle| idle.sender.is_ready())?.since)
    }

    pub fn close_oldest_idle(&self) {
        let idle = &mut self.state.lock().idle;
        if let Some(oldest) = idle.iter().position(|idle| idle.sender.is_ready()) {
            idle.remove(oldest);
        }
    }

    pub fn close_expired(&self, idle_timeout: Duration) {
        let idle = &mut self.state.lock().idle;
        idle.retain(|idle| idle.is_usable(idle_timeout));
    }

    pub async fn connect(&self, limit: Duration) -> io::Result<Sender> {
        let counted = Counted::new(&self.open);
        let stream = timeout(limit, async {
            let socket = Socket::connect(&self.address).await?;
            match &self.tls {
                Some(tls) => tls.handshake(socket, &self.service.address).await,
                None => Ok(Stream::Plain(socket)),
            }
        });
        let stream = stream.await.map_err(|_| io::ErrorKind::TimedOut)??;
        connection::start(stream, counted).await
    }

    /// An active health check, on a connection of its own.
    pub async fn check(&self, settings: &PoolSettings) -> io::Result<()> {
        let mut sender = self.connect(settings.connect_timeout).await?;
        let Some(path) = &settings.health_path else {
            return Ok(());
        };
        let answer = timeout(
            settings.connect_timeout,
            sender.send_request(self.probe(path.0.clone())),
        );
        match answer
            .await
            .map_err(|_| io::ErrorKind::TimedOut)?
            .map_err(io::Error::other)?
            .status()
        {
            status if status.is_success() => Ok(()),
            status => Err(io::Error::other(format!(
                "{} answered {status}",
                path.0.path()
            ))),
        }
    }

    pub fn probe(&self, path: Uri) -> Request<Outgoing> {
        let mut request = Request::new(Outgoing::EMPTY);
        *request.uri_mut() = path;
        request.headers_mut().extend([
            (HOST, self.host()),
            (CONNECTION, HeaderValue::from_static("close")),
            (USER_AGENT, HeaderValue::from_static("paddock-health-check")),
        ]);
        request
    }
}

/// One request that an endpoint was chosen for. It counts in the load until it is dropped.
pub struct Choice {
    pub endpoint: Arc<Endpoint>,
    is_waiting: bool,
}

impl Choice {
    pub fn new(endpoint: Arc<Endpoint>) -> Self {
        endpoint.load.fetch_add(1, Relaxed);
        Self {
            endpoint,
            is_waiting: false,
        }
    }

    /// From now on the endpoint owes an answer, and is silent if it gives none to any request.
    pub fn begin_wait(&mut self, now: Instant) {
        self.is_waiting = true;
        self.endpoint.state.lock().history.begin_wait(now);
    }

    pub fn end_wait(&mut self, answer: Event) {
        let history = &mut self.endpoint.state.lock().history;
        history.record(answer, Instant::now());
        if std::mem::take(&mut self.is_waiting) {
            history.end_wait();
        }
    }
}

impl Drop for Choice {
    fn drop(&mut self) {
        if self.is_waiting {
            self.endpoint.state.lock().history.end_wait();
        }
        self.endpoint.load.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use tokio::{net::TcpListener, time};

    use super::*;

    #[tokio::test]
    async fn a_connection_that_is_never_idle_is_replaced_within_ten_seconds() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let service = Service::from_upstream_url(&url).unwrap();
        let open = IntGauge::new("open", "Open.").unwrap();
        let endpoint = Endpoint::new(service.address.clone(), &service, None, &open);
        let patience = Duration::from_hours(1);
        let mut sender = endpoint.connect(patience).await.unwrap();
        sender.ready().await.unwrap();
        endpoint.put_idle(sender);

        time::pause();
        let mut seconds_in_use = 0;
        while let Some(sender) = endpoint.take_idle(patience) {
            time::advance(Duration::from_secs(1)).await;
            endpoint.put_idle(sender);
            seconds_in_use += 1;
            assert!(seconds_in_use <= 10);
        }
        assert!(seconds_in_use > 1);
    }
}
