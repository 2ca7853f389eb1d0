//! The drain, phase by phase. A long delay and a second signal let a test choose when it closes.

use std::{fs, process::Command, time::Duration};

use paddock_bench::{
    Token,
    net::{self, Port},
    process::{Process, Signal},
    runner_tokens, wait,
};
use rustix::process::{Pid, kill_process};
use tempfile::NamedTempFile;
use tokio::net::TcpStream;

use crate::support::{PADDOCK, Site, Socket, get, poll_request, post, soon};

const UNTIL_TOLD: [&str; 4] = ["--drain-delay", "5m", "--drain-timeout", "10m"];
const NO_DELAY: [&str; 4] = ["--drain-delay", "0s", "--drain-timeout", "10m"];

#[tokio::test]
async fn sigterm_releases_every_parked_poll_and_fails_only_readiness() {
    let site = Site::setup().args(UNTIL_TOLD).start().await;
    let mut runners = Vec::new();
    for token in runner_tokens(20) {
        runners.push(site.park(&token).await);
    }
    site.terminate().await;
    for mut runner in runners {
        let answer = runner.read().await;
        answer.assert_released();
        assert!(answer.closes());
        runner.assert_closed().await;
    }
    assert!(!site.pod.is_ready().await);
    let alive = net::get(site.pod.admin_addr(), "/livez").await.unwrap();
    assert_eq!(alive.status(), 200);
    let draining = [("phase", "draining")];
    assert_eq!(site.metric("paddock_drain_phase", &draining).await, 1);
    site.puma.assert_untouched();
}

#[tokio::test]
async fn through_the_delay_new_and_idle_connections_are_served_and_told_to_close() {
    let site = Site::setup().args(UNTIL_TOLD).start().await;
    let mut clients = Vec::new();
    for _ in 0..50 {
        let mut warm = site.connect().await;
        site.pass(&mut warm, get("/", &[])).await;
        clients.push(warm);
    }
    site.terminate().await;
    clients.extend([site.connect().await, site.connect().await]);

    for (index, mut client) in clients.into_iter().enumerate() {
        let answer = if index % 2 == 0 {
            let answer = client.ask(poll_request(&Token::numbered(index))).await;
            answer.assert_released();
            answer
        } else {
            client.send(post("/api/v4/jobs/1", &[], "{}")).await;
            site.workhorse.next().await.ok().await;
            client.read().await
        };
        assert!(answer.status() < 300 && answer.closes(), "{answer:?}");
        client.assert_closed().await;
    }
    site.puma.assert_untouched();
}

#[tokio::test]
async fn the_exit_follows_the_delay_and_does_not_wait_for_idle_clients() {
    let delay = ["--drain-delay", "300ms", "--drain-timeout", "10m"];
    let setup = Site::setup().args(delay).config("timeouts.header = '10m'");
    let site = setup.start().await;
    let mut silent = Vec::new();
    for start in ["", "GET / HT", "PRI * HTTP/2.0\r\n"] {
        silent.push(site.send(start).await);
    }
    let mut kept_alive = site.connect().await;
    site.pass(&mut kept_alive, get("/", &[])).await;
    let request = poll_request(&Token::numbered(1));
    let mut half_a_poll = site.send(&request[..request.len() - 1]).await;

    site.terminate().await;
    half_a_poll.read().await.assert_released();
    assert!(site.exited().await.success());
    let drained = site.wait_for_log("drained").await;
    assert!(drained["duration_ms"].as_u64() >= Some(300));
}

#[tokio::test]
async fn sigint_or_a_second_signal_skips_the_delay() {
    for first in [None, Some(Signal::TERM)] {
        let site = Site::setup().args(UNTIL_TOLD).start().await;
        let mut runner = site.park(&Token::numbered(1)).await;
        if first.is_some() {
            site.terminate().await;
        }
        site.pod.process().signal(first.unwrap_or(Signal::INT));
        runner.read().await.assert_released();
        assert!(site.exited().await.success());
    }
}

#[tokio::test]
async fn sighup_changes_nothing() {
    let (site, token) = (Site::start().await, Token::numbered(1));
    let mut runner = site.park(&token).await;
    site.pod.process().signal(Signal::HUP);
    runner.assert_quiet(Duration::from_millis(200)).await;
    assert!(site.pod.is_ready().await);
}

#[tokio::test]
async fn connections_still_in_the_accept_queue_are_served() {
    let site = Site::setup().args(NO_DELAY).start().await;
    site.freeze().await;
    let mut runners = Vec::new();
    for token in runner_tokens(100) {
        site.know(&token).await;
        runners.push(site.send(poll_request(&token)).await);
    }
    site.pod.process().signal(Signal::TERM);
    site.pod.process().signal(Signal::CONT);
    for mut runner in runners {
        runner.read().await.assert_released();
    }
    assert!(site.exited().await.success());
}

#[tokio::test]
async fn work_in_flight_outlasts_the_listeners() {
    let site = Site::setup().args(NO_DELAY).start().await;
    let upload = post("/api/v4/jobs/1/artifacts", &[], "first,second");
    let (start, end) = upload.split_at(upload.len() - "second".len());
    let mut uploader = site.send(start).await;
    let mut upload = site.workhorse.next_head().await;
    let mut downloader = site.send(get("/archive", &[])).await;
    let mut download = site.workhorse.next().await;
    let begun = "HTTP/1.1 200 OK\r\nContent-Length: 12\r\n\r\nfirst,";
    download.socket.send(begun).await;
    let mut downloaded = downloader.read_head().await;
    let mut idle = site.connect().await;

    site.terminate().await;
    idle.assert_closed().await;
    assert!(TcpStream::connect(site.pod.addr()).await.is_err());

    uploader.send(end).await;
    upload.socket.read_body(&mut upload.request).await;
    assert_eq!(upload.ok().await.text(), "first,second");
    assert!(uploader.read().await.closes());
    download.socket.send("second").await;
    downloader.read_body(&mut downloaded).await;
    assert_eq!(downloaded.text(), "first,second");
    assert!(site.exited().await.success());
}

#[tokio::test]
async fn the_deadline_cuts_what_is_left_and_says_so() {
    let message = NamedTempFile::new().unwrap();
    let site = Site::setup()
        .args(["--drain-delay", "0s", "--drain-timeout", "500ms"])
        .config(format!("drain.termination_log = {:?}", message.path()))
        .start()
        .await;
    let _runner = site.send(poll_request(&Token::numbered(1))).await;
    let _unanswered = site.puma.next().await;
    site.pod.process().signal(Signal::TERM);

    assert_eq!(site.exited().await.code(), Some(1));
    let logged = site.wait_for_log("the drain timed out").await;
    assert_eq!(logged["forwarded_polls"], 1);
    let told = fs::read_to_string(message.path()).unwrap();
    assert_eq!(told.trim(), logged["msg"]);
}

#[tokio::test]
async fn parked_polls_get_204_though_gitlab_and_redis_went_first() {
    let site = Site::setup().args(NO_DELAY).start().await;
    let mut runner = site.park(&Token::numbered(1)).await;
    let Site { pod, redis, .. } = { site };
    redis.freeze();
    pod.process().signal(Signal::TERM);
    runner.read().await.assert_released();
    let exit = soon("the exit", pod.process().exited()).await;
    assert!(exit.unwrap().success());
}

/// The kernel gives PID 1 no default action for SIGTERM.
#[tokio::test]
async fn it_drains_as_pid_1() {
    let (site, token) = (Site::start().await, Token::numbered(1));
    let (port, admin) = (Port::reserve().unwrap(), Port::reserve().unwrap());
    let mut command = Command::new("unshare");
    command
        .args(["--map-root-user", "--pid", "--fork", PADDOCK, "serve"])
        .arg(format!("--listen={}", port.addr()))
        .arg(format!("--admin-listen={}", admin.addr()))
        .args(["--upstream", &site.puma.url, "--redis", &site.redis.url()])
        .args(NO_DELAY);
    let unshare = Process::spawn(command).unwrap();
    let metrics = async || paddock_bench::metrics::Metrics::scrape(admin.addr()).await;
    let watching =
        || async { (metrics().await.ok()?.sum("paddock_redis_up", &[]) > 0.0).then_some(()) };
    unshare.wait_for("Redis", watching).await.unwrap();

    site.know(&token).await;
    let mut runner = Socket::connect(port.addr()).await;
    runner.send(poll_request(&token)).await;
    let parked = async || metrics().await.unwrap().parked() == 1;
    wait::until("the poll to park", parked).await.unwrap();

    let children = format!("/proc/{0}/task/{0}/children", unshare.pid());
    let pid: i32 = fs::read_to_string(children)
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    assert!(status.contains(&format!("\t{pid}\t1\n")), "{status}");
    kill_process(Pid::from_raw(pid).unwrap(), Signal::TERM).unwrap();
    runner.read().await.assert_released();
    assert!(soon("the exit", unshare.exited()).await.unwrap().success());
}
