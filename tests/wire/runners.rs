//! Answers for whoever is on call: the log, `/runners` and `paddock runners`.

use std::{process::Output, time::Duration};

use paddock_bench::{Token, fleet::POLL_PATH, net::Port};
use serde_json::{Value, json};
use tokio::{net::TcpSocket, process::Command, time::sleep};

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
    assert_eq!(page(&site, "?runner=192.0.2.7").await["runner_count"], 2);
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
        .nth(3)
        .unwrap()
        .split_whitespace()
        .take(5)
        .collect();
    assert_eq!(first, ["BusyBusy", "4", "0", "0", "192.0.2.7"], "{table}");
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

#[tokio::test]
async fn a_crowd_that_has_left_hides_no_connected_manager_and_counts_nowhere() {
    const CROWD: usize = 3000;
    let setup = || Site::setup().config("log.access = false").start();
    let (one, two) = (setup().await, setup().await);
    let token = Token::from("glrt-ShaRedOnAndTheRestIsSecret");
    let mut parked = Vec::new();
    // A third of the crowd was seen by both pods.
    for (site, crowd) in [(&one, 0..2000), (&two, 1000..CROWD)] {
        site.know(&token).await;
        for batch in Vec::from_iter(crowd).chunks(250) {
            let mut open = Vec::new();
            for number in batch {
                open.push(
                    site.send(poll(token.as_str(), &format!("r_{number:012}")))
                        .await,
                );
            }
            site.wait_for_parked(250).await;
            drop(open);
            site.wait_for_parked(0).await;
        }
    }
    for (site, id) in [
        (&one, "s_aaaaaaaaaaaa"),
        (&two, "s_bbbbbbbbbbbb"),
        (&two, "r_000000000007"),
    ] {
        let mut socket = site.connect().await;
        site.park_with(&mut socket, &token, poll(token.as_str(), id))
            .await;
        parked.push(socket);
    }
    let pods = format!("{},{}", one.pod.admin_addr(), two.pod.admin_addr());

    let (_, text) = command(&["glrt-Sha", "--admin", &pods]).await;
    assert!(
        text.starts_with("1 runner with 3002 managers: 3 idle, 2999 left.\n"),
        "{text}"
    );
    let rows = text
        .lines()
        .skip_while(|line| !line.contains("SYSTEM ID"))
        .skip(1);
    let rows: Vec<_> = rows.filter(|row| row.starts_with("ShaRedOn")).collect();
    assert!(
        rows[..3].iter().all(|row| row.contains("idle, parked for")),
        "{text}"
    );
    assert!(text.lines().count() < 30, "{text}");

    for query in [&[][..], &["ShaRedOn"]] {
        let (_, text) = command(&[query, &["--json", "--admin", &pods]].concat()).await;
        let runner = &text.parse::<Value>().unwrap()["runners"][0];
        let counts = ["manager_count", "parked_polls", "states"].map(|field| &runner[field]);
        assert_eq!(json!(counts), json!([3, 3, {"idle": 3, "left": 2999}]));
    }
}

#[tokio::test]
async fn a_managers_polls_on_two_pods_are_in_order_within_a_second() {
    let sites = [Site::start().await, Site::start().await];
    let pods = format!(
        "{},{}",
        sites[0].pod.admin_addr(),
        sites[1].pod.admin_addr()
    );
    let tell = async |site: &Site, system_id: &str, status: u16| {
        let mut runner = site.send(poll(BUSY, system_id)).await;
        site.puma.next().await.answer(status, &[], "").await;
        runner.read().await;
        // Times are kept to the millisecond.
        sleep(Duration::from_millis(3)).await;
    };
    for (site, status) in [(1, 409), (0, 204), (1, 409), (0, 500), (1, 204)] {
        tell(&sites[site], "s_bbbbbbbbbbbb", status).await;
    }
    tell(&sites[0], "s_cccccccccccc", 403).await;

    for query in [&[][..], &["BusyBusy"]] {
        let (_, text) = command(&[query, &["--json", "--admin", &pods]].concat()).await;
        let runner = &text.parse::<Value>().unwrap()["runners"][0];
        let latest = runner["managers"][0]["latest"].as_array().unwrap().iter();
        assert_eq!(
            latest.map(|told| &told["status"]).collect::<Vec<_>>(),
            [204, 500, 409]
        );
        assert_eq!(
            json!([runner["searches"], runner["last_told"]["status"]]),
            json!([6, 403])
        );
        assert_eq!(runner["managers"][1]["state"], "refused");
    }
}
