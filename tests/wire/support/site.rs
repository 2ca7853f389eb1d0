//! A Paddock with a Redis and two scripted upstreams, and the things that tests do to one.

use std::{ffi::OsString, fs, process::ExitStatus};

use paddock_bench::{
    Token,
    fleet::{POLL_PATH, poll_body},
    process::{Launch, Pod, Redis, Signal},
    wait,
};
use serde_json::{Value, json};

use super::{Message, Pair, Socket, Upstream, soon};

pub const PADDOCK: &str = env!("CARGO_BIN_EXE_paddock");

/// The value that [`Site::park`] stores, and polls with.
const CURRENT: &str = "current";

pub fn post(path: &str, headers: &[&str], body: &str) -> String {
    let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
    let length = body.len();
    format!(
        "POST {path} HTTP/1.1\r\nHost: gitlab.test\r\nContent-Type: application/json\r\n\
         {headers}Content-Length: {length}\r\n\r\n{body}"
    )
}

pub fn get(path: &str, headers: &[&str]) -> String {
    let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
    format!("GET {path} HTTP/1.1\r\nHost: gitlab.test\r\n{headers}\r\n")
}

/// A poll that parks once the runner is [known](Site::know).
pub fn poll_request(token: &Token) -> String {
    post(POLL_PATH, &[], &poll_body(token, Some(CURRENT)))
}

pub struct Site {
    pub pod: Pod,
    pub redis: Redis,
    /// The jobs pool.
    pub puma: Upstream,
    /// The default pool.
    pub workhorse: Upstream,
}

pub struct Setup(Launch);

impl Setup {
    pub fn args<A: Into<OsString>>(self, args: impl IntoIterator<Item = A>) -> Self {
        Self(self.0.args(args))
    }

    pub fn config(self, toml: impl Into<String>) -> Self {
        Self(self.0.config(toml))
    }

    /// Takes a config file that names the listeners. One of them must be on TCP.
    pub fn listeners(self, toml: impl Into<String>) -> Self {
        Self(self.0.listen_as_configured().config(toml))
    }

    pub fn tls(self, pair: &Pair) -> Self {
        self.args(["--tls-cert"])
            .args([&pair.cert])
            .args(["--tls-key"])
            .args([&pair.key])
    }

    pub async fn start(self) -> Site {
        let redis = Redis::start().await.unwrap();
        let (puma, workhorse) = (Upstream::start().await, Upstream::start().await);
        let launch = self
            .0
            .env("PADDOCK_REDIS", redis.url())
            .env("PADDOCK_JOBS_UPSTREAM", &puma.url)
            .env("PADDOCK_UPSTREAM", &workhorse.url);
        let site = Site {
            pod: launch.start().await.unwrap(),
            redis,
            puma,
            workhorse,
        };
        site.wait_for_metric("paddock_redis_up", &[], 1).await;
        site
    }
}

impl Site {
    pub fn setup() -> Setup {
        Setup(Pod::launch(PADDOCK))
    }

    pub async fn start() -> Self {
        Self::setup().start().await
    }

    pub async fn connect(&self) -> Socket {
        Socket::connect(self.pod.addr()).await
    }

    /// Sends `request` on a new connection.
    pub async fn send(&self, request: impl AsRef<[u8]>) -> Socket {
        let mut socket = self.connect().await;
        socket.send(request).await;
        socket
    }

    /// Passes `request` to the default pool and back, and returns it as the pool got it.
    pub async fn pass(&self, socket: &mut Socket, request: impl AsRef<[u8]>) -> Message {
        socket.send(request).await;
        let request = self.workhorse.next().await.ok().await;
        assert_eq!(socket.read().await.status(), 200);
        request
    }

    /// Stores the runner's key, as GitLab does on its first poll. Publishes nothing.
    pub async fn know(&self, token: &Token) {
        let mut set = redis::cmd("SET");
        set.arg(token.queue_key()).arg(CURRENT);
        let mut redis = self.redis.connect().await.unwrap();
        set.exec_async(&mut redis).await.unwrap();
    }

    /// Changes the runner's key and says so, as GitLab does for a new job.
    pub async fn tick(&self, token: &Token) {
        let key = token.queue_key();
        let value = fastrand::u64(..).to_string();
        let mut tick = redis::pipe();
        tick.set(&key, &value)
            .publish(format!("workhorse:notifications:{key}"), &value);
        let mut redis = self.redis.connect().await.unwrap();
        tick.exec_async(&mut redis).await.unwrap();
    }

    /// Parks a poll on a new connection. The runner must not have been ticked.
    pub async fn park(&self, token: &Token) -> Socket {
        let mut socket = self.connect().await;
        self.park_with(&mut socket, token, poll_request(token))
            .await;
        socket
    }

    pub async fn park_with(&self, socket: &mut Socket, token: &Token, request: impl AsRef<[u8]>) {
        self.know(token).await;
        let parked = self.pod.metrics().await.unwrap().parked();
        socket.send(request).await;
        self.wait_for_parked(parked + 1).await;
    }

    pub async fn wait_for_parked(&self, count: u64) {
        self.pod.wait_for_parked(count).await.unwrap();
    }

    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        self.pod.metrics().await.unwrap().sum(name, labels) as u64
    }

    pub async fn wait_for_metric(&self, name: &str, labels: &[(&str, &str)], value: u64) {
        let what = format!("{name}{labels:?} to be {value}");
        let reached = || async { (self.metric(name, labels).await == value).then_some(()) };
        self.pod.process().wait_for(&what, reached).await.unwrap();
    }

    pub async fn wait_for_refusals(&self, reason: &str, count: u64) {
        self.wait_for_metric("paddock_refusals_total", &[("reason", reason)], count)
            .await;
    }

    /// Takes the next request to the jobs pool, which must hand this job back, and accepts it.
    pub async fn expect_hand_back(&self, job: u64) -> Message {
        let update = self.puma.next().await.ok().await;
        assert_eq!(update.line, format!("PUT /api/v4/jobs/{job} HTTP/1.1"));
        let expected =
            json!({"token": "job-token", "state": "failed", "failure_reason": "scheduler_failure"});
        assert_eq!(update.text().parse::<Value>().unwrap(), expected);
        update
    }

    /// The first line of the log whose message contains `text`.
    pub async fn wait_for_log(&self, text: &str) -> Value {
        let process = self.pod.process();
        let says = |line: &Value| line["msg"].as_str().is_some_and(|msg| msg.contains(text));
        let find = || async {
            let log = process.log();
            let mut lines = log.lines().filter_map(|line| line.parse().ok());
            lines.find(says)
        };
        process.wait_for(text, find).await.unwrap()
    }

    /// Sends SIGSTOP, and returns once every thread has stopped.
    pub async fn freeze(&self) {
        let process = self.pod.process();
        process.signal(Signal::STOP);
        let is_stopped = |thread: fs::DirEntry| {
            let status = fs::read_to_string(thread.path().join("status"));
            status.is_ok_and(|status| status.contains("(stopped)"))
        };
        let threads = || fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap();
        let frozen = async || threads().flatten().all(is_stopped);
        wait::until("the process to stop", frozen).await.unwrap();
    }

    /// Sends SIGTERM, and returns once the drain has begun.
    pub async fn terminate(&self) {
        self.pod.process().signal(Signal::TERM);
        self.wait_for_log("draining").await;
    }

    pub async fn exited(&self) -> ExitStatus {
        let exit = soon("the exit", self.pod.process().exited()).await;
        exit.unwrap()
    }
}
