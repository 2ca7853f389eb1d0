//! Logs and metrics.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use paddock_bench::{
    Token,
    net::{self, Port},
    process::Signal,
    wait,
};
use rustix::process::{Pid, kill_process};
use serde_json::json;

use crate::support::{PADDOCK, Site, Socket, get, soon};

/// The names that dashboards of Workhorse's long poll use, without `gitlab_workhorse_`.
const INHERITED: &str = "builds_register_handler_requests builds_register_handler_open \
    keywatcher_keywatchers keywatcher_redis_subscriptions keywatcher_total_messages \
    keywatcher_received_bytes_total keywatcher_actions_total redis_total_connections \
    redis_client_requests_total redis_errors redis_client_requests_duration_seconds \
    queueing_limit queueing_queue_limit queueing_queue_timeout queueing_busy queueing_waiting \
    queueing_waiting_time queueing_errors http_requests_total http_request_duration_seconds \
    http_request_size_bytes http_response_size_bytes http_time_to_write_header_seconds \
    http_in_flight_requests";

/// The metrics of a process that has served a poll and another request.
async fn scrape_after_work(site: &Site) -> String {
    let token = Token::numbered(1);
    let mut runner = site.park(&token).await;
    site.tick(&token).await;
    runner.read().await;
    let odd = get("/made-up-path", &[]).replace("GET", "MADEUP");
    site.pass(&mut runner, odd).await;
    site.wait_for_metric("gitlab_workhorse_http_requests_total", &[], 2)
        .await;
    let scraped = net::get(site.pod.admin_addr(), "/metrics").await.unwrap();
    String::from_utf8(scraped.body().to_vec()).unwrap()
}

#[tokio::test]
async fn metrics_keep_workhorses_names_and_take_no_label_from_a_client() {
    let metrics = scrape_after_work(&Site::start().await).await;
    for name in INHERITED.split(' ') {
        let declared = format!("# TYPE gitlab_workhorse_{name} ");
        assert!(metrics.contains(&declared), "{name} is missing");
    }
    for sent in ["made", "MADE", Token::numbered(1).as_str()] {
        let mut series = metrics.lines().filter(|line| !line.starts_with('#'));
        assert_eq!(series.find(|line| line.contains(sent)), None);
    }
}

#[tokio::test]
async fn statuses_that_an_upstream_makes_up_share_a_series_past_a_limit() {
    let site = Site::start().await;
    let mut client = site.connect().await;
    for status in 500..1000 {
        client.send(get("/", &[])).await;
        site.workhorse.next().await.answer(status, &[], "").await;
        assert_eq!(client.read().await.status(), status);
    }
    let requests = "gitlab_workhorse_http_requests_total";
    site.wait_for_metric(requests, &[], 500).await;
    assert_eq!(site.metric(requests, &[("code", "500")]).await, 1);
    assert!(site.metric(requests, &[("code", "0")]).await >= 100);
}

#[tokio::test]
async fn promtool_objects_only_to_inherited_names() {
    let metrics = scrape_after_work(&Site::start().await).await;
    let mut promtool = Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let input = promtool.stdin.as_mut().unwrap();
    input.write_all(metrics.as_bytes()).unwrap();
    let objections = String::from_utf8(promtool.wait_with_output().unwrap().stderr).unwrap();
    assert!(objections.contains("builds_register_handler_requests"));
    for line in objections.lines() {
        assert!(line.starts_with("gitlab_workhorse_"), "{line}");
    }
}

#[tokio::test]
async fn the_manual_lists_every_metric() {
    let manual = include_str!("../../docs/metrics.md");
    let metrics = scrape_after_work(&Site::start().await).await;
    for line in metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE "))
    {
        let name = line.split(' ').next().unwrap();
        let listed = format!("`{}`", name.trim_start_matches("gitlab_workhorse_"));
        assert!(
            name.starts_with("process_") || manual.contains(&listed),
            "{name}"
        );
    }
}

#[tokio::test]
async fn an_access_line_has_workhorses_fields_and_no_token() {
    let site = Site::start().await;
    let agent = r#"a "quoted", \ agent"#;
    let headers = [&*format!("User-Agent: {agent}"), "X-Request-Id: id-1"];
    let request = get("/api/v4/jobs/1/artifacts?token=secret&x=1", &headers);
    site.pass(&mut site.connect().await, request).await;

    let line = site.wait_for_log("access").await;
    let expected = json!({
        "level": "info", "system": "http", "method": "GET", "status": 200, "proto": "HTTP/1.1",
        "uri": "/api/v4/jobs/1/artifacts?token=[FILTERED]&x=1", "host": "gitlab.test",
        "user_agent": agent, "correlation_id": "id-1", "remote_ip": "127.0.0.1",
        "written_bytes": 2, "route": "^/api/", "route_id": "api", "backend_id": "rails",
        "referrer": "", "content_type": "",
    });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&line[field], value, "{field}");
    }
    for field in ["time", "duration_ms", "ttfb_ms", "remote_addr"] {
        assert!(!line[field].is_null(), "{field}");
    }
}

#[tokio::test]
async fn a_poll_is_logged_with_its_outcome_and_without_its_token() {
    let site = Site::setup().config("log.level = 'debug'").start().await;
    let token = Token::numbered(1);
    let _runner = site.park(&token).await;
    site.pod.process().signal(Signal::INT);
    site.exited().await;
    let line = site.wait_for_log("access").await;
    assert_eq!(line["poll_outcome"], "drained");
    assert_eq!(line["route_id"], "api_jobs_request");
    assert!(!site.pod.process().log().contains(token.as_str()));
}

#[tokio::test]
async fn the_access_log_can_be_turned_off() {
    let site = Site::setup().args(["--access-log", "off"]).start().await;
    site.pass(&mut site.connect().await, get("/", &[])).await;
    site.pod.process().signal(Signal::INT);
    site.exited().await;
    assert!(!site.pod.process().log().contains(r#""msg":"access""#));
}

#[tokio::test]
async fn a_blocked_log_pipe_stalls_neither_requests_nor_the_exit() {
    let [port, admin, unused] = [(); 3].map(|()| Port::reserve().unwrap());
    let mut paddock = tokio::process::Command::new(PADDOCK)
        .args(["serve", "--drain-delay", "0s"])
        .arg(format!("--listen={}", port.addr()))
        .arg(format!("--admin-listen={}", admin.addr()))
        .arg(format!("--jobs-upstream=http://{}", unused.addr()))
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let scrape = async || paddock_bench::metrics::Metrics::scrape(admin.addr()).await;
    wait::until("start-up", async || scrape().await.is_ok())
        .await
        .unwrap();

    // Each byte that is not UTF-8 takes three in the log.
    let long = [0xff; 2000];
    let request = [
        b"GET / HTTP/1.1\r\nHost: a\r\nUser-Agent: ",
        &long[..],
        b"\r\nReferer: ",
        &long,
        b"\r\n\r\n",
    ]
    .concat();
    let mut client = Socket::connect(port.addr()).await;
    let is_dropping = async || {
        client.send(request.repeat(20)).await;
        for _ in 0..20 {
            assert_eq!(client.read().await.status(), 404);
        }
        scrape()
            .await
            .unwrap()
            .sum("paddock_log_dropped_lines_total", &[])
            > 0.0
    };
    wait::until("lines to be dropped", is_dropping)
        .await
        .unwrap();

    let counted = scrape()
        .await
        .unwrap()
        .sum("paddock_memory_used_bytes", &[]);
    assert!(counted > f64::from(1 << 20), "{counted}");

    let pid = Pid::from_raw(paddock.id().unwrap() as i32).unwrap();
    kill_process(pid, Signal::TERM).unwrap();
    assert!(soon("the exit", paddock.wait()).await.unwrap().success());
}
