//! The service unit's own command line, started as systemd starts it: on a socket that the test
//! holds, with a socket for notifications.

use std::{
    cell::{Cell, RefCell},
    fs::{self, File},
    net::TcpListener,
    os::fd::OwnedFd,
    path::Path,
    time::Duration,
};

use hyper::{Method, header};
use paddock_bench::{
    Token,
    fleet::{Counts, POLL_PATH, poll_body},
    gitlab::{self, GitLab, Store, Tag},
    net::{Address, Client, Port, full},
    process::Redis,
    wait::{PATIENCE, until},
};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    net::UnixDatagram,
    process::{Child, Command},
    time::timeout,
};

use crate::{PADDOCK, deploy_file, isolated, replaced, repository, stdout_of};

const RUNNERS: usize = 40;

fn directive(unit: &str, name: &str) -> String {
    let unit = deploy_file(&format!("systemd/{unit}"));
    let value = unit
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    value
        .unwrap_or_else(|| panic!("no {name} in:\n{unit}"))
        .into()
}

/// Paddock's, on the first line that starts with `name`.
fn arguments(name: &str, config: &Path) -> Vec<String> {
    let line = replaced(
        &directive("paddock.service", name),
        "/etc/paddock/paddock.toml",
        config.display(),
    );
    let (_, arguments) = line.split_once("/usr/local/bin/paddock ").unwrap();
    arguments.split(' ').map(Into::into).collect()
}

struct Manager {
    socket: TcpListener,
    notifications: UnixDatagram,
    dir: tempfile::TempDir,
}

impl Manager {
    fn new(config: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("paddock.toml"), config).unwrap();
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        rustix::net::listen(&socket, 4096).unwrap();
        Self {
            socket,
            notifications: UnixDatagram::bind(dir.path().join("notify")).unwrap(),
            dir,
        }
    }

    async fn start(&self) -> Child {
        // A shell can move the socket to descriptor 3, and knows its pid before it becomes Paddock.
        let mut command = isolated("/bin/sh");
        command
            .args([
                "-c",
                r#"LISTEN_PID=$$ exec "$@" 3<&0 </dev/null"#,
                "sh",
                PADDOCK,
            ])
            .args(arguments(
                "ExecStart",
                &self.dir.path().join("paddock.toml"),
            ))
            .env("LISTEN_FDS", "1")
            .env(
                "LISTEN_FDNAMES",
                directive("paddock.socket", "FileDescriptorName"),
            )
            .env("NOTIFY_SOCKET", self.dir.path().join("notify"));
        let socket = OwnedFd::from(self.socket.try_clone().unwrap());
        command
            .stdin(socket)
            .stderr(File::create(self.dir.path().join("log")).unwrap());
        let service = Command::from(command).kill_on_drop(true).spawn().unwrap();
        self.expect("READY=1").await;
        service
    }

    async fn stop(&self, mut service: Child) {
        let pid = Pid::from_raw(service.id().unwrap().cast_signed()).unwrap();
        kill_process(pid, Signal::TERM).unwrap();
        self.expect("STOPPING=1").await;
        assert!(service.wait().await.unwrap().success(), "{}", self.log());
    }

    fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap()
    }

    async fn expect(&self, state: &str) {
        let mut message = Vec::with_capacity(1024);
        let received = timeout(PATIENCE, self.notifications.recv_buf(&mut message)).await;
        let message = String::from_utf8(message).unwrap();
        assert!(
            message.lines().any(|line| line == state),
            "{received:?}: {message}\n{}",
            self.log()
        );
    }
}

/// A poll on a connection of its own, as the snippets send it.
async fn poll_once(manager: &Manager, last_update: Option<&str>, counts: &RefCell<Counts>) {
    let mut client = Client::new(manager.socket.local_addr().unwrap().into(), PATIENCE);
    let request = client
        .request(Method::POST, POLL_PATH)
        .header(header::CONTENT_TYPE, "application/json")
        .header(header::CONNECTION, "close")
        .body(full(poll_body(&Token::numbered(0), last_update)));
    let outcome = client.send(request.unwrap()).await;
    counts.borrow_mut().record(&outcome);
}

#[tokio::test]
async fn restarts_under_load_refuse_no_connection_and_fail_no_poll() {
    let redis = Redis::start().await.unwrap();
    let gitlab = GitLab::new(
        Store::redis(&redis.url()).unwrap(),
        gitlab::Options::default(),
    );
    gitlab.register([Token::numbered(0)], Tag::default());
    let current = gitlab.last_update(&Token::numbered(0)).await;
    let puma = gitlab.listen(&Address::ANY_PORT).unwrap();
    let manager = Manager::new(&format!(
        "admin_listeners = []\nlog.access = false\njobs_upstream.urls = [{:?}]\nredis.url = {:?}",
        puma.url(),
        redis.url(),
    ));

    let counts = RefCell::default();
    let done = Cell::new(false);
    // Half of the runners park, and the others reach GitLab again and again.
    let runner = async |index: usize| {
        while !done.get() {
            poll_once(
                &manager,
                index.is_multiple_of(2).then_some(&*current),
                &counts,
            )
            .await;
        }
    };
    let restarts = async {
        for last in [false, false, false, false, true] {
            let service = manager.start().await;
            let enough = gitlab.stats().polls + 100;
            until("polls to flow", async || gitlab.stats().polls > enough)
                .await
                .unwrap();
            done.set(last);
            manager.stop(service).await;
        }
    };
    tokio::join!(
        futures_util::future::join_all((0..RUNNERS).map(runner)),
        restarts
    );

    let counts = counts.into_inner();
    assert!(counts.failed() == 0 && counts.status(204) > 500, "{counts}");
}

#[test]
fn the_unit_takes_the_example_for_the_linux_package_and_outwaits_the_drain() {
    let mut arguments = arguments("ExecStart", &repository().join("config/omnibus.toml"));
    assert_eq!(
        std::mem::replace(&mut arguments[0], "check".into()),
        "serve"
    );
    stdout_of(isolated(PADDOCK).args(&arguments));

    let drain = arguments
        .iter()
        .skip_while(|argument| *argument != "--drain-timeout")
        .nth(1);
    let stop = Duration::from_secs(
        directive("paddock.service", "TimeoutStopSec")
            .parse()
            .unwrap(),
    );
    assert!(humantime::parse_duration(drain.unwrap()).unwrap() < stop);
}

#[test]
fn a_reload_checks_the_file_under_the_services_own_flags_and_names_a_mistake() {
    let config = tempfile::NamedTempFile::new().unwrap();
    let check = arguments("ExecReload", config.path());
    assert!(check.ends_with(&arguments("ExecStart", config.path())[1..]));

    // Nothing listens there: an outage must not stand in the way of a reload.
    let absent = Port::reserve().unwrap();
    let good = format!("jobs_upstream.urls = ['http://{}']\n", absent.addr());
    fs::write(&config, &good).unwrap();
    stdout_of(isolated(PADDOCK).args(&check));

    for (mistake, named) in [
        ("poll.duraton = '5s'", "duraton"),
        ("log.level = 'loud'", "loud"),
        (
            "redis = { url = 'redis://127.0.0.1:1', password_file = '/absent' }",
            "/absent",
        ),
    ] {
        fs::write(&config, format!("{good}{mistake}")).unwrap();
        let output = isolated(PADDOCK).args(&check).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(!output.status.success() && said.contains(named), "{said}");
    }
}
