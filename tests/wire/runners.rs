//! Answers for whoever is on call: the log, `/runners` and `paddock runners`.

use std::process::Output;

use paddock_bench::{Token, fleet::POLL_PATH, net::Port};
use serde_json::{Value, json};
use tokio::{net::TcpSocket, process::Command};

use crate::support::{Message, PADDOCK, Site, Socket, get, post};

const BUSY: &str = "glrt-t1_BusyBusyAndTheRestIsSecret";
const IDLE: &str = "glrt-IdleIdleAndTheRestIsSecret";

fn poll(token: &str, system_id: &str) -> String {
    let body = json!({"token": token, "system_id": system_id, "last_update": "current"});
    post(
        POLL_PATH,
        &["X-Forwarded-For: 192.0.2.7"],
        &body.to_string(),
    )
}

/// One runner that is parked, and one that has had a 204 and then job 7.
async fn site_at_work(config: &str) -> (Site, Socket) {
    let site = Site::setup().config(config).start().await;
    let mut parked = site.connect().await;
    site.park_with(
        &mut parked,
        &Token::from(IDLE),
        poll(IDLE, "s_aaaaaaaaaaaa"),
    )
    .await;
    let mut busy = site.send(poll(BUSY, "s_bbbbbbbbbbbb")).await;
    site.puma.next().await.no_job().await;
    busy.read().await;
    busy.send(poll(BUSY, "s_bbbbbbbbbbbb")).await;
    site.puma.next().await.job(7).await;
    busy.read().await;
    site.wait_for_metric("gitlab_workhorse_http_in_flight_requests", &[], 1)
        .await;
    (site, parked)
}

async fn ask_from(site: &Site, source: &str, target: &str, headers: &[&str]) -> Message {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(format!("{source}:0").parse().unwrap()).unwrap();
    let mut socket = Socket::new(socket.connect(site.pod.admin_addr()).await.unwrap());
    socket.ask(get(target, headers)).await
}

async fn page(site: &Site, query: &str) -> Value {
    let page = ask_from(site, "127.0.0.1", &format!("/runners{query}"), &[]).await;
    assert!(!page.text().contains("Secret"), "{}", page.text());
    page.text().parse().unwrap()
}

async fn command(args: &[&str]) -> (Output, String) {
    let output = Command::new(PADDOCK)
        .arg("runners")
        .args(args)
        .output()
        .await
        .unwrap();
    let text = String::from_utf8(output.stdout.clone()).unwrap();
    (output, text)
}

#[tokio::test]
async fn a_polls_line_names_its_runner_and_its_job_and_no_more_of_the_token() {
    let (site, _parked) = site_at_work("log.level = 'debug'").await;
    let hostile = format!("\"\n\u{1b}[2J{}", "x".repeat(5000));
    let mut runner = site.send(poll("short", &hostile)).await;
    site.puma.next().await.answer(403, &[], "").await;
    runner.read().await;
    site.pod
        .process()
        .signal(paddock_bench::process::Signal::INT);
    site.exited().await;

    let log = site.pod.process().log();
    let lines: Vec<Value> = log.lines().map(|line| line.parse().unwrap()).collect();
    let line = |status: u16| lines.iter().find(|line| line["status"] == status).unwrap();
    let named =
        ["runner", "system_id", "forward_reason", "job_id"].map(|field| line(201)[field].clone());
    assert_eq!(
        json!(named),
        json!(["BusyBusy", "s_bbbbbbbbbbbb", "key-absent", 7])
    );
    assert_eq!(line(403)["runner"], "sh");
    assert_eq!(line(403)["system_id"].as_str().unwrap().len(), 14);
    assert!(!log.contains("BusyBusyA") && !log.contains("IdleIdleA"));

    let way = lines
        .iter()
        .filter(|step| step["correlation_id"] == line(201)["correlation_id"]);
    let way: Vec<_> = way.map(|step| step["msg"].as_str().unwrap()).collect();
    assert!(
        way[0].ends_with("gate: key-absent") && way[2] == "GitLab answered 201 Created",
        "{way:?}"
    );
}

#[tokio::test]
async fn the_page_lists_the_busiest_and_finds_a_runner_or_a_job() {
    let (site, _parked) = site_at_work("").await;
    let all = page(&site, "").await;
    let listed =
        |runner: &Value| json!([runner["runner"], runner["searches"], runner["parked_polls"]]);
    let listed: Vec<_> = all["runners"]
        .as_array()
        .unwrap()
        .iter()
        .map(listed)
        .collect();
    assert_eq!(
        listed,
        [json!(["BusyBusy", 2, 0]), json!(["IdleIdle", 0, 1])]
    );

    for query in ["IdleIdle", "IdleIdleA", IDLE, "s_aaaaaaaaaaaa"] {
        let found = &page(&site, &format!("?runner={query}")).await["runners"];
        let manager = &found[0]["managers"][0];
        assert!(
            manager["parked"] == true && manager["parked_since"].is_string(),
            "{found}"
        );
        assert!(found[1].is_null());
    }
    assert_eq!(
        page(&site, "?runner=192.0.2.7").await["runners"],
        all["runners"]
    );
    assert_eq!(page(&site, "?runner=192.0.2.8").await["runners"], json!([]));

    let job = page(&site, "?job=7").await;
    assert_eq!(job["jobs"][0]["state"], "delivered");
    let manager = &job["runners"][0]["managers"][0];
    assert_eq!(manager["last_job"]["id"], 7);
    assert_eq!(
        [
            &manager["latest"][0]["status"],
            &manager["latest"][1]["status"]
        ],
        [201, 204]
    );
    assert_eq!(
        ask_from(&site, "127.0.0.1", "/runners?job=x", &[])
            .await
            .status(),
        400
    );
}

#[tokio::test]
async fn another_host_needs_the_token() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}open-sesame\r\n").unwrap();
    let site = Site::setup()
        .config(format!("admin_token_file = {:?}", file.path()))
        .start()
        .await;
    for (source, headers, status) in [
        ("127.0.0.6", &[][..], 401),
        ("127.0.0.6", &["Authorization: Bearer open"], 401),
        ("127.0.0.6", &["Authorization: bearer open-sesame"], 200),
        ("127.0.0.1", &["X-Forwarded-For: 192.0.2.7"], 401),
    ] {
        assert_eq!(
            ask_from(&site, source, "/runners", headers).await.status(),
            status,
            "{headers:?}"
        );
    }
    std::fs::write(&file, "\n").unwrap();
    assert_eq!(
        ask_from(&site, "127.0.0.6", "/runners", &["Authorization: Bearer "])
            .await
            .status(),
        401
    );
    assert_eq!(
        ask_from(&site, "127.0.0.6", "/readyz", &[]).await.status(),
        200
    );
}

#[tokio::test]
async fn the_command_merges_pods_and_names_those_that_do_not_answer() {
    let ((one, _parked), (two, _also)) = (site_at_work("").await, site_at_work("").await);
    let closed = Port::reserve().unwrap();
    let pods = format!("{},{}", one.pod.admin_addr(), two.pod.admin_addr());

    let (output, table) = command(&["--admin", &pods, "--admin", &closed.addr().to_string()]).await;
    let first: Vec<_> = table
        .lines()
        .nth(1)
        .unwrap()
        .split_whitespace()
        .take(5)
        .collect();
    assert_eq!(first, ["BusyBusy", "4", "1", "0", "192.0.2.7"], "{table}");
    let complaint = String::from_utf8(output.stderr).unwrap();
    assert!(
        complaint.contains(&format!("{} did not answer", closed.addr())),
        "{complaint}"
    );
    assert_eq!(output.status.code(), Some(1));

    let (output, table) = command(&[IDLE, "--admin", &pods]).await;
    assert!(
        output.status.success() && table.contains("parked for"),
        "{table}"
    );
    let (_, text) = command(&["--job", "7", "--json", "--admin", &pods]).await;
    let merged: Value = text.parse().unwrap();
    assert!(
        merged["pods_answered"] == 2 && merged["jobs"][0]["runner"] == "BusyBusy",
        "{text}"
    );
    let (_, text) = command(&["-unknown", "--admin", &pods]).await;
    assert!(text.contains("no poll from \"-unknown\""), "{text}");
}
