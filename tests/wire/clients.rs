//! Real clients: curl, h2load and git.

use std::{fs, path::Path, process::Stdio};

use paddock_bench::{
    Token,
    fleet::{POLL_PATH, poll_body},
    process::Signal,
};
use tempfile::TempDir;
use tokio::{io::AsyncWriteExt, process::Command, select};

use crate::support::{Call, Pki, Site, soon};

/// Runs `command` on `input`, apart from the user's own settings, and returns what it prints.
async fn output(command: &mut Command, input: &[u8]) -> Vec<u8> {
    let mut child = command
        .envs([("no_proxy", "*"), ("NO_PROXY", "*")])
        .envs([
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("GIT_CONFIG_NOSYSTEM", "1"),
        ])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input).await.unwrap();
    let output = soon("a client", child.wait_with_output()).await.unwrap();
    assert!(output.status.success(), "{command:?}: {}", output.status);
    output.stdout
}

#[tokio::test]
async fn curl_parks_and_is_woken_in_every_version_of_http() {
    let pki = Pki::new();
    let site = Site::setup().tls(&pki.issue("server")).start().await;
    let versions = [("--http1.0", "1"), ("--http1.1", "1.1"), ("--http2", "2")];
    for (index, (flag, version)) in versions.into_iter().enumerate() {
        let token = Token::numbered(index);
        site.know(&token).await;
        let mut curl = Command::new("curl");
        curl.args(["-qsS", flag, "--write-out", "%{http_code} %{http_version}"])
            .args(["--json", &poll_body(&token, Some("current")), "--cacert"])
            .arg(pki.ca_file())
            .arg(format!("https://{}{POLL_PATH}", site.pod.addr()));
        let wake = async {
            site.wait_for_parked(1).await;
            site.tick(&token).await;
        };
        let (printed, ()) = tokio::join!(output(&mut curl, b""), wake);
        assert_eq!(str::from_utf8(&printed), Ok(&*format!("204 {version}")));
    }
}

#[tokio::test]
async fn h2load_parks_a_thousand_polls_and_sees_a_clean_drain() {
    let (site, token) = (Site::start().await, Token::numbered(1));
    site.know(&token).await;
    let dir = TempDir::new().unwrap();
    let body = dir.path().join("poll.json");
    fs::write(&body, poll_body(&token, Some("current"))).unwrap();
    let mut h2load = Command::new("h2load");
    h2load
        .args(["-n1000", "-m1000", "-Hcontent-type: application/json", "-d"])
        .arg(body)
        .arg(format!("http://{}{POLL_PATH}", site.pod.addr()));
    let drain = async {
        site.wait_for_parked(1000).await;
        site.pod.process().signal(Signal::INT);
    };
    let (report, ()) = tokio::join!(output(&mut h2load, b""), drain);
    let report = String::from_utf8(report).unwrap();
    assert!(report.contains("1000 succeeded, 0 failed"), "{report}");
    assert!(site.exited().await.success());
}

async fn git(dir: &Path, args: &str, input: &[u8]) -> Vec<u8> {
    let mut git = Command::new("git");
    git.current_dir(dir)
        .args(["-c", "user.name=test", "-c", "user.email=test@example.com"])
        .args(args.split(' '));
    output(&mut git, input).await
}

/// Answers one request of Git's smart HTTP protocol, in a body that ends with the connection.
async fn serve_git(repository: &Path, mut call: Call) {
    let (kind, start, args) = match call.request.line.starts_with("GET") {
        true => (
            "advertisement",
            "001e# service=git-upload-pack\n0000",
            "--advertise-refs .",
        ),
        false => ("result", "", "."),
    };
    let args = format!("upload-pack --stateless-rpc {args}");
    let body = git(repository, &args, &call.request.body).await;
    let head = format!("HTTP/1.1 200 OK\r\nContent-Type: application/x-git-upload-pack-{kind}");
    call.socket.send(format!("{head}\r\n\r\n{start}")).await;
    call.socket.send(body).await;
}

#[tokio::test]
async fn git_clones_through_the_proxy() {
    let (site, origin, work) = (
        Site::start().await,
        TempDir::new().unwrap(),
        TempDir::new().unwrap(),
    );
    let mut content = vec![0; 3 << 20];
    fastrand::Rng::with_seed(1).fill(&mut content);
    fs::write(origin.path().join("file"), &content).unwrap();
    for step in ["init -q -b main", "add file", "commit -q -m file"] {
        git(origin.path(), step, b"").await;
    }

    let serve = async {
        loop {
            serve_git(origin.path(), site.workhorse.next().await).await;
        }
    };
    let clone = format!("clone -q http://{}/group/project.git .", site.pod.addr());
    select! {
        () = serve => {}
        _ = git(work.path(), &clone, b"") => {}
    }
    assert!(fs::read(work.path().join("file")).unwrap() == content);
}
