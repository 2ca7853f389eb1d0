//! The network between Paddock and Redis, with the faults that a real one has.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    select,
    sync::watch,
    task::JoinSet,
    time::sleep,
};

use crate::support::soon;

pub struct Relay {
    addr: SocketAddr,
    shared: Arc<Shared>,
    _accepting: JoinSet<()>,
}

struct Shared {
    state: watch::Sender<State>,
    /// Reads so far, on every connection and in both directions.
    messages: AtomicUsize,
    idle_limit: Duration,
}

#[derive(Clone, Copy, Default)]
struct State {
    fault: Option<Fault>,
    /// The number of the message that has to wait.
    hold: Option<usize>,
    is_holding: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// Closes every connection, old or new.
    Cut,
    /// Discards bytes and closes nothing. A connection that lost any never recovers.
    Silent,
}

impl Relay {
    pub async fn start(redis: SocketAddr) -> Self {
        Self::with_idle_limit(redis, Duration::MAX).await
    }

    /// Closes any connection that is quiet for `idle_limit`.
    pub async fn with_idle_limit(redis: SocketAddr, idle_limit: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let addr = listener.local_addr().unwrap();
        let shared = Arc::new(Shared {
            state: watch::Sender::default(),
            messages: AtomicUsize::new(0),
            idle_limit,
        });
        let mut accepting = JoinSet::new();
        let for_connections = shared.clone();
        accepting.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(for_connections.clone().carry(client, redis));
            }
        });
        Self {
            addr,
            shared,
            _accepting: accepting,
        }
    }

    /// The line of Paddock's settings that leads here.
    pub fn config(&self) -> String {
        format!("redis.url = 'redis://{}'\n", self.addr)
    }

    pub fn fail(&self, fault: Fault) {
        self.shared
            .state
            .send_modify(|state| state.fault = Some(fault));
    }

    /// Holds up one message, after letting `passing` others through.
    pub fn hold_after(&self, passing: usize) {
        let number = self.shared.messages.load(SeqCst) + passing;
        self.shared
            .state
            .send_modify(|state| state.hold = Some(number));
    }

    pub async fn wait_until_holding(&self) {
        let holding = self.shared.until(|state| state.is_holding);
        soon("a message to hold", holding).await;
    }

    pub fn heal(&self) {
        self.shared.state.send_replace(State::default());
    }
}

impl Shared {
    async fn until(&self, holds: impl Fn(&State) -> bool) {
        self.state.subscribe().wait_for(holds).await.unwrap();
    }

    async fn carry(self: Arc<Self>, mut client: TcpStream, redis: SocketAddr) -> Option<()> {
        let mut server = TcpStream::connect(redis).await.ok()?;
        client.set_nodelay(true).ok()?;
        server.set_nodelay(true).ok()?;
        let (mut request, mut reply) = ([0; 4096], [0; 4096]);
        let mut is_dead = false;
        loop {
            let (message, to) = select! {
                biased;
                () = self.until(|state| state.fault == Some(Fault::Cut)) => return None,
                read = client.read(&mut request) => (&request[..read.ok()?], &mut server),
                read = server.read(&mut reply) => (&reply[..read.ok()?], &mut client),
                () = sleep(self.idle_limit) => return None,
            };
            if message.is_empty() {
                return None;
            }
            let number = Some(self.messages.fetch_add(1, SeqCst));
            if self.state.borrow().hold == number {
                self.state.send_modify(|state| state.is_holding = true);
                self.until(|state| state.hold != number).await;
            }
            is_dead |= self.state.borrow().fault == Some(Fault::Silent);
            if !is_dead {
                to.write_all(message).await.ok()?;
            }
        }
    }
}
