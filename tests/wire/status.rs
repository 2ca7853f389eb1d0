//! `paddock status`, and who may ask a pod.

use std::{fs, net::SocketAddr};

use paddock_bench::{
    net::Port,
    process::{Pod, Process, Signal},
    wait,
};
use serde_json::{Value, json};
use tokio::{net::TcpSocket, process::Command};

use crate::support::{Names, PADDOCK, Site, Socket, get};

async fn status(admin: &str) -> (Option<i32>, Value) {
    let mut command = Command::new(PADDOCK);
    command.args(["status", "--json", "--admin", admin]);
    let output = command.output().await.unwrap();
    let page = serde_json::from_slice(&output.stdout).unwrap_or_default();
    (output.status.code(), page)
}

async fn wait_for_problems(pod: &Pod, kinds: &[&str]) -> Value {
    let mut page = Value::Null;
    let are_these = async || {
        page = status(&pod.admin_addr().to_string()).await.1;
        let problems = page["problems"].as_array().unwrap().iter();
        problems
            .map(|it| it["kind"].as_str().unwrap())
            .eq(kinds.iter().copied())
    };
    assert!(
        wait::until("the problems", are_these).await.is_ok(),
        "{page:#}"
    );
    page
}

#[tokio::test]
async fn a_bad_file_and_a_lost_redis_are_problems_and_a_drain_is_not() {
    let config = "drain = { delay = '1m', timeout = '2m' }\n\
                  rules = [{ address = '10.0.0.0/8', system_id = 's_1', delay = '90s' }, { hold = true }]";
    let mut site = Site::setup().config(config).start().await;
    let admin = site.pod.admin_addr();
    let (code, page) = status(&format!("{admin},localhost:{}", admin.port())).await;
    assert_eq!((code, &page["ok"]), (Some(0), &json!(true)), "{page:#}");
    assert_eq!(page["pods"].as_array().unwrap().len(), 1);
    let rules = json!([
        "delay 1m 30s: system_id s_1, address 10.0.0.0/8",
        "hold: everyone"
    ]);
    assert_eq!(page["pods"][0]["rules"], rules);
    assert_eq!(page["pods"][0]["version"], env!("CARGO_PKG_VERSION"));

    fs::write(site.pod.process().dir().join("paddock.toml"), "rules = 7").unwrap();
    site.pod.process().signal(Signal::HUP);
    site.redis.stop().await.unwrap();
    let page = wait_for_problems(&site.pod, &["redis-away", "reload-failed"]).await;
    assert_eq!(page["pods"][0]["rules"], rules);

    site.redis.restart().await.unwrap();
    site.terminate().await;
    let page = wait_for_problems(&site.pod, &["reload-failed"]).await;
    let pod = &page["pods"][0];
    assert_eq!(pod["phase"], "draining");
    assert!(pod["redis"]["last_gap"].is_object() && pod["redis"]["last_change"].is_null());
    assert_eq!(status("http://").await.0, Some(2));
}

#[tokio::test]
async fn a_puma_that_is_down_shows_before_any_poll_comes() {
    let (closed, token) = (
        Port::reserve().unwrap(),
        tempfile::NamedTempFile::new().unwrap(),
    );
    fs::write(&token, "glpat-0123456789abcdefghij").unwrap();
    let config = format!(
        "jobs_upstream = {{ urls = ['http://{}'], health_interval = '100ms' }}\n\
         gitlab.api_token_file = {:?}",
        closed.addr(),
        token.path(),
    );
    let pod = Pod::launch(PADDOCK).config(config).start().await.unwrap();
    let page = wait_for_problems(&pod, &["no-puma", "listing-failed"]).await;
    let message = page["problems"][0]["message"].as_str().unwrap();
    assert!(message.contains(&closed.addr().to_string()), "{message}");
}

async fn answer_to(source: &str, pod: &str, headers: &[&str]) -> u16 {
    let mut statuses = Vec::new();
    for page in ["/status", "/runners", "/notes?part=0"] {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(format!("{source}:0").parse().unwrap()).unwrap();
        let pod: SocketAddr = format!("{pod}:9292").parse().unwrap();
        let mut socket = Socket::new(socket.connect(pod).await.unwrap());
        statuses.push(socket.ask(get(page, headers)).await.status());
    }
    statuses.dedup();
    assert_eq!(statuses.len(), 1, "{statuses:?}");
    statuses[0]
}

#[tokio::test]
async fn pods_that_share_a_name_answer_each_other_and_no_stranger() {
    Names::private(async |names| {
        let mut add = Command::new("sh");
        add.args([
            "-c",
            "for n in 1 2 3 7; do PATH=$PATH:/usr/sbin ip address add 10.9.0.$n dev lo; done",
        ]);
        assert!(add.status().await.unwrap().success());
        names.set("10.9.0.1 pods\n10.9.0.2 other-pods");
        fs::write("token", "open-sesame").unwrap();
        fs::write("guarded.toml", "admin_token_file = 'token'").unwrap();
        let mut pods = Vec::new();
        for (address, more) in [
            ("10.9.0.1", None),
            ("10.9.0.2", None),
            ("10.9.0.3", Some("--config=guarded.toml")),
        ] {
            let mut serve = std::process::Command::new(PADDOCK);
            serve.args([
                "serve",
                "--listen=127.0.0.1:0",
                "--upstream=http://127.0.0.1:9",
            ]);
            serve.args([
                "--admin-peers=pods,other-pods",
                "--admin-listen",
                address_of(address).as_str(),
            ]);
            serve.args(more);
            pods.push(Process::spawn_in(Process::scratch_dir().unwrap(), serve).unwrap());
            let listens = async || {
                tokio::net::TcpStream::connect(address_of(address))
                    .await
                    .is_ok()
            };
            wait::until("the pod to listen", listens).await.unwrap();
        }

        for (source, pod, headers, expected) in [
            ("10.9.0.2", "10.9.0.1", &[][..], 200),
            ("10.9.0.1", "10.9.0.2", &[], 200),
            ("10.9.0.7", "10.9.0.1", &[], 401),
            // As sidecars bring strangers in.
            ("10.9.0.1", "10.9.0.1", &[], 401),
            ("127.0.0.6", "10.9.0.1", &[], 401),
            ("10.9.0.2", "10.9.0.1", &["X-Forwarded-For: 10.9.0.7"], 401),
            ("10.9.0.2", "10.9.0.3", &[], 401),
            (
                "10.9.0.7",
                "10.9.0.3",
                &["Authorization: Bearer open-sesame"],
                200,
            ),
        ] {
            assert_eq!(
                answer_to(source, pod, headers).await,
                expected,
                "{source} to {pod}"
            );
        }
        // The command reaches the pod that it runs in under that pod's own address.
        let (_, page) = status("pods").await;
        assert_eq!(page["pods"][0]["address"], "10.9.0.1:9292", "{page:#}");

        names.set("10.9.0.1 pods");
        assert_eq!(answer_to("10.9.0.2", "10.9.0.1", &[]).await, 401);
    })
    .await;
}

fn address_of(pod: &str) -> String {
    format!("{pod}:9292")
}
