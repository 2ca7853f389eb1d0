//! The simulated runners poll, follow redirects and leave as gitlab-runner does.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result};
use paddock_bench::fleet::{self, Fleet, Habits, POLL_PATH};
use paddock_bench::wait::{PATIENCE, until};
use paddock_bench::{Token, runner_tokens};
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, timeout};

const OFTEN: Duration = Duration::from_millis(20);

/// A fleet whose processes all have the same tokens, and whose polls the test answers.
struct Site {
    listener: TcpListener,
    addr: SocketAddr,
    fleet: Fleet,
}

struct Connection(BufReader<TcpStream>);

struct Poll {
    head: String,
    body: Value,
}

impl Site {
    async fn start(managers: usize, check_interval: Duration, habits: Habits) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let addr = listener.local_addr()?;
        let options = fleet::Options {
            check_interval,
            ..Default::default()
        };
        let tokens = vec![Vec::from_iter(runner_tokens(habits.entries.get())); managers].concat();
        let fleet = Fleet::start_with(addr.into(), tokens, options, habits);
        Ok(Self {
            listener,
            addr,
            fleet,
        })
    }

    async fn accept(&self) -> Result<Connection> {
        let (stream, _) = timeout(PATIENCE, self.listener.accept()).await??;
        Ok(Connection(BufReader::new(stream)))
    }
}

impl Connection {
    async fn poll(&mut self) -> Result<Poll> {
        let mut head = String::new();
        while timeout(PATIENCE, self.0.read_line(&mut head)).await?? > 2 {}
        let length = head
            .lines()
            .find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.context("the runner left")?.parse()?];
        self.0.read_exact(&mut body).await?;
        let body = serde_json::from_slice(&body)?;
        Ok(Poll { head, body })
    }

    async fn answer(&mut self, status_and_headers: &str) -> Result<()> {
        let answer = format!("HTTP/1.1 {status_and_headers}\r\ncontent-length: 0\r\n\r\n");
        Ok(self.0.write_all(answer.as_bytes()).await?)
    }
}

#[tokio::test]
async fn a_307_is_followed_on_the_same_connection_until_the_tenth() -> Result<()> {
    let site = Site::start(1, OFTEN, Habits::default()).await?;
    let mut runner = site.accept().await?;
    let first = runner.poll().await?;
    let mut previous = POLL_PATH.to_owned();
    for hop in 1..10 {
        runner
            .answer(&format!("307 \r\nlocation: ?hop={hop}"))
            .await?;
        let again = runner.poll().await?;
        let path = format!("{POLL_PATH}?hop={hop}");
        let referer = format!("referer: http://{}{previous}\r\n", site.addr);
        assert!(
            again.head.starts_with(&format!("POST {path} ")),
            "{}",
            again.head
        );
        assert!(again.head.contains(&referer), "{}", again.head);
        assert_eq!(again.body, first.body);
        previous = path;
    }
    assert_eq!(site.fleet.tally().polls.failed(), 0);

    runner.answer("307 \r\nlocation: ?hop=10").await?;
    let fresh = runner.poll().await?;
    assert!(fresh.head.starts_with(&format!("POST {POLL_PATH} ")));
    assert_eq!(
        site.fleet.tally().polls.to_string(),
        "307: 9, redirect not followed: 1"
    );
    Ok(())
}

#[tokio::test]
async fn each_manager_keeps_its_request_concurrency_open_under_its_own_id() -> Result<()> {
    let habits = Habits {
        request_concurrency: 3,
        ..Default::default()
    };
    let site = Site::start(2, OFTEN, habits).await?;
    let (mut open, mut ids) = (Vec::new(), HashSet::new());
    for _ in 0..6 {
        let mut connection = site.accept().await?;
        ids.insert(connection.poll().await?.body["system_id"].to_string());
        open.push(connection);
    }
    assert_eq!(ids.len(), 2);
    assert!(timeout(OFTEN * 5, site.accept()).await.is_err());
    Ok(())
}

#[tokio::test]
async fn after_a_long_hold_only_a_runner_with_no_spare_worker_polls_at_once() -> Result<()> {
    const CHECK: Duration = Duration::from_secs(3);
    let pause = async |concurrent| {
        let habits = Habits {
            concurrent,
            ..Default::default()
        };
        let site = Site::start(1, CHECK, habits).await?;
        let mut runner = site.accept().await?;
        runner.poll().await?;
        sleep(CHECK + OFTEN).await;
        runner.answer("204 ").await?;
        let answered = Instant::now();
        runner.poll().await?;
        anyhow::Ok(answered.elapsed())
    };
    let (alone, with_spare) = tokio::try_join!(pause(1), pause(2))?;
    assert!(
        alone < CHECK / 2 && with_spare > CHECK / 2,
        "{alone:?}, {with_spare:?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_runner_that_hangs_up_closes_its_socket_and_polls_again() -> Result<()> {
    let habits = Habits {
        hang_up_within: Some(OFTEN * 5),
        ..Default::default()
    };
    let site = Site::start(1, OFTEN, habits).await?;
    for _ in 0..3 {
        let mut runner = site.accept().await?;
        timeout(PATIENCE, runner.0.read_to_end(&mut Vec::new())).await??;
    }
    until("the record", async || site.fleet.hang_ups().len() >= 3).await?;
    assert_eq!(site.fleet.tally().polls.total(), 0);
    Ok(())
}

#[tokio::test]
async fn a_vanished_runner_neither_closes_nor_follows_a_redirect() -> Result<()> {
    let site = Site::start(1, OFTEN, Habits::default()).await?;
    let mut runner = site.accept().await?;
    runner.poll().await?;
    site.fleet.vanish();
    runner.answer("307 \r\nlocation: ?again").await?;
    assert!(timeout(OFTEN * 10, runner.0.read_u8()).await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_parked_poll_keeps_the_only_worker_from_the_other_entry() -> Result<()> {
    let habits = Habits {
        entries: NonZeroUsize::new(2).unwrap(),
        concurrent: 1,
        ..Default::default()
    };
    let site = Site::start(1, OFTEN, habits).await?;
    let mut first = site.accept().await?;
    let held = first.poll().await?.body;
    assert!(timeout(OFTEN * 5, site.accept()).await.is_err());

    first.answer("204 \r\nx-gitlab-last-update: new").await?;
    let mut second = site.accept().await?;
    let next = second.poll().await?.body;
    assert_eq!(next["token"], Token::numbered(1).as_str());
    assert_eq!(next["system_id"], held["system_id"]);
    assert!(next["last_update"].is_null());

    second.answer("204 ").await?;
    assert_eq!(first.poll().await?.body["last_update"], "new");
    Ok(())
}
