//! Where settings come from, and what an operator is told about a bad one.

use std::{
    fs,
    net::TcpListener,
    process::{Command, Output},
};

use paddock_bench::{
    Token,
    gitlab::{self, GitLab, Store},
    net::{self, Address, Port},
    process::{Process, Redis},
    wait::PATIENCE,
};
use tempfile::TempDir;
use tokio::time::timeout;

use crate::{PADDOCK, instance::Ports, isolated, repository, stdout_of};

const PASSWORD: &str = "hunter2";
/// Lets a file start, so that only the setting under test can stop it.
const BASE: &str = "listeners = [{ addr = '127.0.0.1:0' }]\nadmin_listeners = []\n\
                    jobs_upstream.urls = ['unix:puma.sock']\n";

/// A working directory with a `paddock.toml`.
struct Home(TempDir);

impl Home {
    fn new(config: &str) -> Self {
        let home = Self(tempfile::tempdir().unwrap());
        home.write("paddock.toml", config);
        home
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    /// As in a shell, `line` may set variables before the subcommand.
    fn command(&self, line: &str) -> Command {
        let mut command = isolated(PADDOCK);
        command
            .current_dir(&self.0)
            .env("PADDOCK_CONFIG", "paddock.toml");
        for word in line.split_whitespace() {
            match word.split_once('=') {
                Some((name, value)) if name.starts_with("PADDOCK_") => command.env(name, value),
                _ => command.arg(word),
            };
        }
        command
    }

    /// All that a command said before it gave up on its settings.
    async fn refusal(&self, line: &str) -> String {
        let process = Process::spawn(self.command(line)).unwrap();
        let status = timeout(PATIENCE, process.exited())
            .await
            .expect(line)
            .unwrap();
        assert_eq!(status.code(), Some(2), "{line}: {}", process.log());
        process.log()
    }
}

#[track_caller]
fn assert_says(message: &str, words: &[&str]) {
    for word in words {
        assert!(message.contains(word), "no {word:?} in: {message}");
    }
    assert!(!message.contains(PASSWORD), "{message}");
}

#[tokio::test]
async fn flags_override_variables_which_override_the_file() {
    let (ports, overridden) = (Ports::reserve(), Ports::reserve());
    let home = Home::new(&format!(
        "listeners = [{{ addr = '{}' }}]\nadmin_listeners = [{{ addr = '{}' }}]\n\
         jobs_upstream.urls = ['unix:puma.sock']\ngate.concurrency = 1",
        overridden.proxy(),
        overridden.admin(),
    ));
    let addresses = format!(
        "PADDOCK_ADMIN_LISTEN={} PADDOCK_LISTEN={} serve --listen {}",
        ports.admin(),
        overridden.proxy(),
        ports.proxy(),
    );
    for (more, concurrency) in [
        ("", 1.0),
        ("PADDOCK_JOBS_CONCURRENCY=2", 2.0),
        ("PADDOCK_JOBS_CONCURRENCY=2 --jobs-concurrency 3", 3.0),
    ] {
        let paddock = ports
            .start(home.command(&format!("{addresses} {more}")))
            .await;
        let limit = ports
            .metrics()
            .await
            .sum("gitlab_workhorse_queueing_limit", &[]);
        assert_eq!(limit, concurrency, "{more}");
        assert_eq!(net::get(ports.proxy(), "/").await.unwrap().status(), 404);
        for unused in [overridden.proxy(), overridden.admin()] {
            assert!(net::get(unused, "/").await.is_err());
        }
        paddock.kill().await.unwrap();
    }
}

#[tokio::test]
async fn a_bad_setting_in_the_file_is_named_with_what_is_accepted() {
    let cases: &[(&str, &[&str])] = &[
        (
            "poll.duraton = '5s'",
            &["paddock.toml", "line 4", "`duraton`", "`duration`"],
        ),
        ("[pol]", &["`pol`", "`poll`"]),
        ("poll.duration = 50", &["poll.duration", "\"50s\""]),
        (
            "poll.on_wake = 'forward'",
            &["poll.on_wake", "recall", "release"],
        ),
        ("gate.queue = -1", &["gate.queue", "a whole number"]),
        ("gate.queue = '10'", &["gate.queue", "a whole number"]),
        ("threads = 0", &["threads", "a whole number above zero"]),
        (
            "upstream.urls = ['workhorse:8181']",
            &["upstream.urls", "http://host:port"],
        ),
        (
            "upstream.urls = 'http://workhorse'",
            &["upstream.urls", "a list"],
        ),
        ("redis.url = 'http://redis'", &["redis.url", "redis://"]),
        (
            "trusted_proxies = ['lb']",
            &["trusted_proxies", "10.0.0.0/8"],
        ),
        (
            "drain.delay = '26s'",
            &["drain.delay", "26s", "drain.timeout", "25s", "at most"],
        ),
        (
            "redis = { url = 'unix:r.sock', password_file = 'gone' }",
            &["password_file", "gone"],
        ),
        (
            "gitlab.api_token_file = 'glpat-0123456789abcdefghij'",
            &["api_token_file: no file has that name"],
        ),
    ];
    for (setting, words) in cases {
        let home = Home::new(&format!("{BASE}{setting}"));
        for subcommand in ["serve", "check"] {
            assert_says(&home.refusal(subcommand).await, words);
        }
    }
}

#[tokio::test]
async fn a_bad_flag_or_variable_is_named_with_what_is_accepted() {
    let cases: &[(&str, &[&str])] = &[
        ("--poll-duration 50", &["--poll-duration", "\"50s\""]),
        (
            "PADDOCK_POLL_DURATION=soon",
            &["PADDOCK_POLL_DURATION", "\"50s\""],
        ),
        ("--on-wake forward", &["--on-wake", "recall", "release"]),
        ("--listen 8282", &["--listen", "host:port"]),
        (
            "--upstream workhorse:8181",
            &["--upstream", "http://host:port"],
        ),
        ("PADDOCK_REDIS=redis:6379", &["PADDOCK_REDIS", "redis://"]),
        (
            "--drain-delay 9s PADDOCK_DRAIN_TIMEOUT=8s",
            &["--drain-delay", "9s", "--drain-timeout", "8s"],
        ),
        ("--tls-cert gone.crt", &["--tls-key"]),
        (
            "--tls-cert gone.crt --tls-key gone.key",
            &["--tls-key", "gone.key"],
        ),
        ("--config gone.toml", &["--config", "gone.toml"]),
        ("--config /dev/zero", &["--config", "1 MiB"]),
        ("--config /dev/null", &["--upstream", "--jobs-upstream"]),
    ];
    let home = Home::new(BASE);
    for (line, words) in cases {
        assert_says(&home.refusal(&format!("check {line}")).await, words);
    }
}

#[tokio::test]
async fn a_port_in_use_stops_the_start_but_not_a_check() {
    let holder = TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = holder.local_addr().unwrap().to_string();
    let home = Home::new(BASE);
    for flag in ["--listen", "--admin-listen"] {
        let message = home.refusal(&format!("serve {flag} {taken}")).await;
        assert_says(&message, &[flag, &taken, "in use", "choose a free address"]);
        stdout_of(&mut home.command(&format!("check {flag} {taken}")));
    }
}

#[tokio::test]
async fn no_refusal_and_no_help_shows_a_password() {
    let home = Home::new(BASE);
    for line in [
        "--redis redis://:hunter2@redis:port",
        "--redis hunter2@redis",
        "PADDOCK_REDIS=redis://:hunter2/x@redis",
        "--upstream http://me:hunter2@workhorse",
        "PADDOCK_JOBS_UPSTREAM=ftp://me:hunter2@puma",
    ] {
        assert_says(&home.refusal(&format!("check {line}")).await, &["URL"]);
    }
    for setting in [
        "redis.password = hunter2",
        "redis.password = \"hunter2",
        "redis.password = ['hunter2']",
        "redis.pasword = 'hunter2'",
        "redis.url = 'redis://:hunter2@'",
        "redis.url = 'unix://:hunter2@/redis.sock'",
        "redis = 'redis://:hunter2@redis'",
        "redis.sentinel = 'redis://:hunter2@sentinel'",
        "redis.sentinel = { master = 'm', urls = 'redis://:hunter2@sentinel' }",
        "upstream = 'http://me:hunter2@workhorse'",
    ] {
        let message = Home::new(&format!("{BASE}{setting}"))
            .refusal("check")
            .await;
        assert_says(&message, &["line 4"]);
    }
    let help =
        "PADDOCK_REDIS=redis://:hunter2@redis PADDOCK_UPSTREAM=http://me:hunter2@h serve --help";
    assert_says(&stdout_of(&mut home.command(help)), &["PADDOCK_REDIS"]);
}

#[tokio::test]
async fn check_connects_only_when_asked_and_reports_on_each_server() {
    let redis = Redis::start_with(["--requirepass", PASSWORD])
        .await
        .unwrap();
    let store = Store::redis(&format!("redis://:{PASSWORD}@{}", redis.addr())).unwrap();
    let gitlab = GitLab::new(store, gitlab::Options::default());
    let puma = gitlab.listen(&Address::ANY_PORT).unwrap();
    let home = Home::new(&format!(
        "jobs_upstream.urls = [{:?}]\nredis = {{ url = 'redis://{}', password_file = 'password' }}",
        puma.url(),
        redis.addr(),
    ));
    let check = async |flags: &str, status: i32, words: &[&str]| {
        let mut command = tokio::process::Command::from(home.command(&format!("check {flags}")));
        let Output {
            status: exit,
            stdout,
            stderr,
        } = command.output().await.unwrap();
        let report = String::from_utf8([stdout, stderr].concat()).unwrap();
        assert_eq!(exit.code(), Some(status), "{report}");
        assert_says(&report, words);
        report
    };

    home.write("password", "hunter2, but wrong");
    check("", 0, &["ok       settings"]).await;
    check("--connect", 1, &["failed   redis", "ok       jobs pool"]).await;

    home.write("password", "\u{feff}hunter2\r\n");
    check(
        "--connect",
        0,
        &["ok       redis", "warning  redis: found no runner"],
    )
    .await;
    gitlab.last_update(&Token::numbered(0)).await;
    assert!(
        !check("--connect", 0, &["ok       redis"])
            .await
            .contains("warning")
    );

    let closed = Port::reserve().unwrap();
    let flags = format!("--connect --upstream http://{}", closed.addr());
    check(
        &flags,
        1,
        &[&format!("failed   default pool, {}", closed.addr())],
    )
    .await;
}

#[test]
fn check_keeps_its_verdict_when_its_reader_has_left() {
    let (_, abandoned) = std::io::pipe().unwrap();
    let home = Home::new(BASE);
    assert!(
        home.command("check")
            .stdout(abandoned)
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn every_example_under_config_loads() {
    for (dir, arguments) in [
        ("config", &["check", "--config"][..]),
        (
            "config/workhorse",
            &["workhorse", "--print-config", "-config"],
        ),
    ] {
        let entries = fs::read_dir(repository().join(dir)).unwrap();
        let files: Vec<_> = entries
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.is_file())
            .collect();
        assert!(!files.is_empty());
        for file in files {
            stdout_of(isolated(PADDOCK).args(arguments).arg(file));
        }
    }
}
