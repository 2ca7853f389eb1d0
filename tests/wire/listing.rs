//! With an API token, Paddock lists GitLab's runners, and does without whenever that fails.

use std::{fs, ops::Range};

use paddock_bench::{Token, fleet::POLL_PATH, process::Signal};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::{join, process::Command};

use crate::support::{Call, Message, PADDOCK, Site, Upstream, poll_request, post, soon};

const API_TOKEN: &str = "glpat-0123456789abcdefghij";
const UP: &str = "paddock_listing_up";
const RUNNERS: &str = "paddock_listing_runners";

fn file_with(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

fn setting(token_file: &NamedTempFile) -> String {
    format!("gitlab.api_token_file = {:?}\n", token_file.path())
}

/// Instance runners with one tag.
fn runners(numbers: Range<u32>, tag: &str) -> Vec<Value> {
    let runner = |number| {
        json!({
            "shortSha": format!("{number:08}"), "runnerType": "INSTANCE_TYPE", "paused": false,
            "runUntagged": false, "accessLevel": "NOT_PROTECTED", "tagList": [tag], "groups": null,
        })
    };
    numbers.map(runner).collect()
}

fn page(nodes: &[Value], next: Option<&str>) -> Value {
    let info = json!({"hasNextPage": next.is_some(), "endCursor": next.unwrap_or("last")});
    json!({"data": {"runners": {"count": nodes.len(), "pageInfo": info, "nodes": nodes}}})
}

async fn answer(call: Call, body: &Value) -> Message {
    let headers = ["Content-Type: application/json"];
    call.answer(200, &headers, &body.to_string()).await
}

fn sent(request: &Message) -> Value {
    request.text().parse().unwrap()
}

struct Listed {
    site: Site,
    token_file: NamedTempFile,
}

impl Listed {
    /// The first page has been asked for, or soon will be.
    async fn start(settings: &str) -> Self {
        let token_file = file_with(&format!("\u{feff}{API_TOKEN}\r\n"));
        let config = setting(&token_file) + "log.level = 'debug'\n" + settings;
        let site = Site::setup().config(config).start().await;
        Self { site, token_file }
    }

    /// Answers a listing with one set of two.
    async fn succeed(&self) -> Message {
        let pair = page(&runners(0..2, "linux"), None);
        let request = answer(self.site.puma.next().await, &pair).await;
        self.site.wait_for_metric(UP, &[], 1).await;
        assert_eq!(self.counts().await, [1, 2, 0]);
        request
    }

    /// The sets, the runners in them, and the runners that are alone.
    async fn counts(&self) -> [u64; 3] {
        [
            self.site.metric("paddock_listing_sets", &[]).await,
            self.site.metric(RUNNERS, &[("state", "in-set")]).await,
            self.site.metric(RUNNERS, &[("state", "alone")]).await,
        ]
    }

    fn list_again(&self) {
        self.site.pod.process().signal(Signal::HUP);
    }

    /// Has `gitlab` spoil the listing after a good one, whose runners must then be alone.
    async fn expect_failure(&self, cause: &str, gitlab: impl AsyncFnOnce(&Upstream)) {
        self.succeed().await;
        let process = self.site.pod.process();
        let before = process.log().len();
        self.list_again();
        gitlab(&self.site.puma).await;
        let is_news = |line: &str| line.contains("cannot list") && line.contains(cause);
        let is_logged = || async { process.log()[before..].lines().any(is_news).then_some(()) };
        process.wait_for(cause, is_logged).await.unwrap();
        assert_eq!(self.site.metric(UP, &[]).await, 0, "{cause}");
        assert_eq!(self.counts().await, [0, 0, 2], "{cause}");
        assert!(!process.log().contains(API_TOKEN), "{cause}");
        self.list_again();
    }
}

#[tokio::test]
async fn every_page_is_fetched_from_the_jobs_pool_under_the_root() {
    let listed = Listed::start("relative_url_root = '/gitlab'").await;
    let site = &listed.site;
    let first = page(&runners(0..100, "linux"), Some("a\"b"));
    let first = answer(site.puma.next().await, &first).await;
    assert_eq!(first.line, "POST /gitlab/api/graphql HTTP/1.1");
    let bearer = format!("Bearer {API_TOKEN}");
    assert_eq!(first.header("authorization"), Some(&*bearer));
    assert_eq!(first.header("content-type"), Some("application/json"));
    assert_eq!(first.header("host"), site.puma.url.strip_prefix("http://"));
    assert_eq!(sent(&first)["variables"], json!({"after": null}));

    let second = site.puma.next().await;
    assert_eq!(sent(&second.request)["variables"], json!({"after": "a\"b"}));
    assert_eq!(listed.counts().await, [0, 0, 0], "half a listing is used");
    let rest = [(100..101, "linux"), (101..104, "gpu"), (104..105, "mac")];
    let rest = rest.map(|(numbers, tag)| runners(numbers, tag)).concat();
    answer(second, &page(&rest, None)).await;
    let line = site.wait_for_log("listed GitLab's runners").await;
    assert_eq!((&line["runners"], &line["sets"]), (&json!(105), &json!(2)));
    assert_eq!(listed.counts().await, [2, 104, 1]);
    site.workhorse.assert_untouched();
}

#[tokio::test]
async fn the_community_edition_is_asked_again_without_cost_factors() {
    let listed = Listed::start("").await;
    let field = "publicProjectsMinutesCostFactor";
    let refusal = json!({"errors": [{
        "message": format!("Field '{field}' doesn't exist on type 'CiRunner'"),
        "extensions": {"code": "undefinedField", "typeName": "CiRunner", "fieldName": field},
    }]});
    let first = answer(listed.site.puma.next().await, &refusal).await;
    assert!(first.text().contains(field));
    assert!(!listed.succeed().await.text().contains("CostFactor"));
}

#[tokio::test]
async fn a_refusal_or_a_wrong_answer_leaves_every_token_alone() {
    let listed = Listed::start("").await;
    let error = |message: &str| json!({"errors": [{"message": message}]}).to_string();
    let changed = |pointer: &str, value: Value| {
        let mut page = page(&runners(0..2, "linux"), Some("more"));
        *page.pointer_mut(pointer).unwrap() = value;
        page.to_string()
    };
    let mut partial = page(&runners(0..2, "linux"), None);
    partial["errors"] = json!([{"message": "Timeout on CiRunner.tagList"}]);
    let no_cursor = changed("/data/runners/pageInfo/endCursor", Value::Null);
    let many = changed("/data/runners/count", 20_001.into());
    let mut short = page(&[], None);
    short["data"]["runners"]["count"] = 4.into();
    for (status, body, cause) in [
        (401, error("Invalid token"), "wrong, expired or revoked"),
        (302, String::new(), "check relative_url_root"),
        (429, String::new(), "429 Too Many Requests"),
        (200, error("you don't have permission"), "read_admin_cicd"),
        (
            200,
            changed("/data/runners", Value::Null),
            "read_admin_cicd",
        ),
        (200, partial.to_string(), "Timeout on CiRunner.tagList"),
        (200, error(&format!("no {API_TOKEN}")), "no [FILTERED]"),
        (200, changed("/data", API_TOKEN.into()), "[FILTERED]"),
        (200, "<html>".into(), "not a page of runners"),
        (200, no_cursor, "has no cursor"),
        (200, short.to_string(), "counts 4 runners and lists only 0"),
        (200, many, "the limit of 20000"),
    ] {
        let location = format!("Location: {}/api/graphql", listed.site.workhorse.url);
        let gitlab = async |puma: &Upstream| {
            puma.next().await.answer(status, &[&location], &body).await;
        };
        listed.expect_failure(cause, gitlab).await;
    }
    listed.site.workhorse.assert_untouched();
}

#[tokio::test]
async fn a_listing_that_breaks_off_or_does_not_end_leaves_every_token_alone() {
    let listed = Listed::start("").await;
    let half = async |puma: &Upstream| {
        answer(puma.next().await, &page(&runners(5..9, "a"), Some("1"))).await;
        let head = "HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\n{";
        puma.next().await.socket.send(head).await;
    };
    listed.expect_failure("broke off", half).await;

    let circle = async |puma: &Upstream| {
        for cursor in ["1", "2", "1"] {
            answer(puma.next().await, &page(&[], Some(cursor))).await;
        }
    };
    listed.expect_failure("pages repeat", circle).await;

    let endless = async |puma: &Upstream| {
        for cursor in 0..400 {
            answer(puma.next().await, &page(&[], Some(&cursor.to_string()))).await;
        }
    };
    listed.expect_failure("do not end", endless).await;

    let flood = async |puma: &Upstream| {
        let mut call = puma.next().await;
        call.socket.send("HTTP/1.1 200 OK\r\n\r\n").await;
        call.flood_until_closed().await;
    };
    listed.expect_failure("limit of 4 MiB", flood).await;
}

#[tokio::test]
async fn twenty_thousand_runners_are_listed_and_no_more_whatever_their_count_says() {
    let listed = Listed::start("").await;
    let site = &listed.site;
    let pages = (0..200).map(|n| page(&runners(n * 100..(n + 1) * 100, "a"), Some(&n.to_string())));
    let pages: Vec<String> = pages.map(|page| page.to_string()).collect();
    let list_with = async |last: &[Value]| {
        for page in &pages {
            site.puma.next().await.answer(200, &[], page).await;
        }
        answer(site.puma.next().await, &page(last, None)).await;
    };
    list_with(&[]).await;
    site.wait_for_metric(UP, &[], 1).await;
    assert_eq!(listed.counts().await, [1, 20_000, 0]);

    listed.list_again();
    list_with(&runners(20_000..20_001, "a")).await;
    let line = site.wait_for_log("cannot list").await;
    assert!(line["error"].as_str().unwrap().contains("limit of 20000"));
}

#[tokio::test]
async fn a_page_that_stalls_is_given_up() {
    let listed = Listed::start("jobs_upstream.header_timeout = '1s'").await;
    let mut call = listed.site.puma.next().await;
    call.socket.send("HTTP/1.1 200 OK\r\n\r\n{").await;
    let line = listed.site.wait_for_log("cannot list").await;
    assert_eq!(line["error"], "a page took longer than 1s");
}

#[tokio::test]
async fn neither_a_job_nor_the_exit_waits_for_a_listing() {
    let listed = Listed::start("gate.concurrency = 1\ndrain.delay = '0s'").await;
    let site = &listed.site;
    let _unanswered = site.puma.next().await;
    let mut runner = site.send(poll_request(&Token::numbered(1))).await;
    let poll = site.puma.next().await.job(7).await;
    assert_eq!(poll.header("authorization"), None);
    runner.read().await.assert_poll_answer(201);
    drop(runner);
    site.terminate().await;
    assert!(site.exited().await.success());
}

#[tokio::test]
async fn a_hold_by_tag_outlasts_a_listing_that_fails() {
    let listed = Listed::start("rules = [{ tag = 'linux', hold = true }]").await;
    let site = &listed.site;
    let down = async |puma: &Upstream| drop(puma.next().await.answer(502, &[], "").await);
    listed.expect_failure("502", down).await;
    let _unanswered = site.puma.next().await;
    let poll = |short_token: &str| {
        let body = json!({"token": format!("glrt-{short_token}restOfTheSecret")});
        site.send(post(POLL_PATH, &[], &body.to_string()))
    };
    let _held = poll("00000001").await;
    site.wait_for_metric("paddock_rule_polls_total", &[], 1)
        .await;
    let _unlisted = poll("00000002").await;
    assert!(site.puma.next().await.request.text().contains("00000002"));
    site.puma.assert_untouched();
}

#[tokio::test]
async fn under_a_hold_by_tag_a_runner_that_is_not_listed_yet_waits_for_an_early_listing() {
    let listed = Listed::start("rules = [{ tag = 'linux', hold = true }]").await;
    let site = &listed.site;
    let poll = |short_token: &str| {
        let body = json!({"token": format!("glrt-{short_token}restOfTheSecret")});
        site.send(post(POLL_PATH, &[], &body.to_string()))
    };
    listed.succeed().await;
    let (_held, mut free) = (poll("00000002").await, poll("00000003").await);
    site.wait_for_parked(2).await;
    let all = [runners(0..3, "linux"), runners(3..4, "mac")].concat();
    answer(site.puma.next().await, &page(&all, None)).await;
    free.read().await.assert_poll_answer(204);
    site.wait_for_parked(1).await;
}

#[tokio::test]
async fn a_failed_listing_is_repeated_with_what_the_file_then_holds() {
    let listed = Listed::start("").await;
    let call = listed.site.puma.next().await;
    fs::write(&listed.token_file, "glpat-rotated").unwrap();
    call.answer(401, &[], "").await;
    let request = listed.succeed().await;
    assert_eq!(
        request.header("authorization"),
        Some("Bearer glpat-rotated")
    );
}

#[tokio::test]
async fn a_reload_turns_the_listing_on_and_off() {
    let listed = Listed {
        site: Site::setup().config("threads = 1").start().await,
        token_file: file_with(API_TOKEN),
    };
    let site = &listed.site;
    let configure = |text: &str| {
        let file = site.pod.process().dir().join("paddock.toml");
        fs::write(file, format!("threads = 1\n{text}")).unwrap();
    };
    let is_exported = async || {
        let metrics = site.pod.metrics().await.unwrap();
        metrics.series().iter().any(|series| series.name == UP)
    };
    assert!(!is_exported().await);
    site.puma.assert_untouched();

    let empty = file_with("\n");
    configure(&setting(&empty));
    let line = site.wait_for_log("cannot reload").await;
    assert!(line["error"].as_str().unwrap().ends_with("is empty"));

    configure(&setting(&listed.token_file));
    listed.succeed().await;
    configure("");
    let is_off = || async { (!is_exported().await).then_some(()) };
    let process = site.pod.process();
    process
        .wait_for("the listing to end", is_off)
        .await
        .unwrap();
    assert_eq!(listed.counts().await, [0, 0, 0]);
}

/// The report, as an error if the check failed.
async fn check(puma: &Upstream, token: &str, flag: &str) -> Result<String, String> {
    let token_file = file_with(token);
    let rules = "rules = [{ tag = 'linux', hold = true }, { tag = 'Linux', hold = true }]";
    let config = file_with(&(setting(&token_file) + rules));
    let mut command = Command::new(PADDOCK);
    command.env_clear();
    command.args(["check", flag, "--jobs-upstream", &puma.url, "--config"]);
    let output = soon("the check", command.arg(config.path()).output()).await;
    let output = output.unwrap();
    let report = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(!report.contains(API_TOKEN), "{report}");
    if output.status.success() {
        Ok(report)
    } else {
        Err(report)
    }
}

#[tokio::test]
async fn a_check_prints_the_sets_or_why_there_are_none() {
    let puma = Upstream::start().await;
    let gitlab = async |status: u16, body: Value| {
        puma.next().await.answer(400, &[], "").await;
        let call = puma.next().await;
        call.answer(status, &[], &body.to_string()).await;
    };
    let nodes = [(0..4, "linux"), (3..6, "\u{1b}[2J")];
    let nodes = nodes.map(|(numbers, tag)| runners(numbers, tag)).concat();
    let listing = gitlab(200, page(&nodes, None));
    let report = join!(check(&puma, API_TOKEN, "--connect"), listing)
        .0
        .unwrap();
    let expected = "\
        ok       listing: runners: 7, sets: 2, alone: 2\n\
        ok       set instance [\"\\u{1b}[2J\"]: 2 runners\n\
        ok       set instance [linux]: 3 runners\n\
        warning  rule 2: no runner has the tag \"Linux\"\n\
        warning  listing: 2 of 7 runners stay alone because they share a short token";
    assert!(report.contains(expected), "{report}");

    let refusal = gitlab(401, json!({"errors": [{"message": "Invalid token"}]}));
    let report = join!(check(&puma, API_TOKEN, "--connect"), refusal).0;
    assert!(report.unwrap_err().contains("listing: GitLab answered 401"));

    let two_lines = format!("{API_TOKEN}\n{API_TOKEN}");
    let report = check(&puma, &two_lines, "--connect").await.unwrap_err();
    assert!(report.contains("the token and nothing else"), "{report}");
}

#[tokio::test]
async fn a_start_up_probe_does_not_try_the_token() {
    let puma = Upstream::start().await;
    let poll = async { puma.next().await.answer(400, &[], "").await };
    let (report, _) = join!(check(&puma, API_TOKEN, "--connect=jobs-pool"), poll);
    report.unwrap();
    puma.assert_untouched();
}
