//! `paddock workhorse`, from Workhorse's flags and file to a delivered job.

use std::{fs, time::Duration};

use hyper::Method;
use paddock_bench::{
    fleet::{self, Fleet},
    gitlab::{self, GitLab, Store, Tag},
    metrics::Metrics,
    net::{self, Address, Client, Port, Target},
    process::{Process, Redis, Signal},
    runner_tokens,
    wait::{PATIENCE, until},
};

use crate::{PADDOCK, isolated, replaced, repository, stdout_of};

const PASSWORD: &str = "only-in-the-command";

#[tokio::test]
async fn it_parks_wakes_and_drains_as_workhorses_settings_say() {
    let redis = Redis::start_with(["--requirepass", PASSWORD])
        .await
        .unwrap();
    let store = Store::redis(&format!("redis://:{PASSWORD}@{}/2", redis.addr())).unwrap();
    let gitlab = GitLab::new(
        store,
        gitlab::Options {
            root: "/gitlab".into(),
            ..Default::default()
        },
    );
    gitlab.register(runner_tokens(3), Tag::default());
    let dir = Process::scratch_dir().unwrap();
    let _puma = gitlab
        .listen(&Address::Unix(dir.path().join("puma.sock")))
        .unwrap();

    let ports = [(); 2].map(|()| Port::reserve().unwrap());
    let [metrics, health] = ports.each_ref().map(Port::addr);
    let config = format!(
        "config_command = '/bin/cat secrets.json'\nshutdown_timeout = '60s'\n\
         [redis]\nPassword = ''\nURL = 'tcp://{}/7'\nDB = 2\n\
         [image_resizer]\nmax_scaler_procs = 2\n\
         [health_check_listener]\nnetwork = 'tcp'\naddr = '{health}'\ngraceful_shutdown_delay = '5m'",
        redis.addr(),
    );
    fs::write(dir.path().join("config.toml"), config).unwrap();
    fs::write(
        dir.path().join("secrets.json"),
        format!(r#"{{"redis": {{"password": "{PASSWORD}"}}}}"#),
    )
    .unwrap();
    let socket = dir.path().join("paddock.sock");
    let mut command = isolated(PADDOCK);
    command
        .current_dir(&dir)
        .args([
            "workhorse",
            "-listenNetwork",
            "unix",
            "-listenUmask",
            "0",
            "-listenAddr",
        ])
        .arg(&socket)
        .args([
            "-authBackend",
            "http://puma.invalid/gitlab",
            "-authSocket=puma.sock",
        ])
        .args([
            "-pprofListenAddr",
            "",
            "--secretPath",
            "/none",
            "-config",
            "config.toml",
        ])
        .args([
            "-prometheusListenAddr",
            &metrics.to_string(),
            "-apiCiLongPollingDuration",
            "5m0s",
        ]);
    let process = Process::spawn_in(dir, command).unwrap();
    let readiness = async || Some(net::get(health, "/readiness").await.ok()?.status().as_u16());
    assert_eq!(
        process.wait_for("readiness", &readiness).await.unwrap(),
        200
    );

    let target = Target::from(Address::Unix(socket)).with_root("/gitlab");
    let options = fleet::Options {
        check_interval: Duration::from_millis(50),
        job_duration: Duration::from_hours(1),
    };
    let fleet = Fleet::start(target.clone(), runner_tokens(3), options);
    let parked = async || Metrics::scrape(metrics).await.unwrap().parked();
    until("three parked polls", async || parked().await == 3)
        .await
        .unwrap();
    let job = gitlab.queue_job(Tag::default()).await;
    until("the job", async || {
        fleet.receipts().iter().any(|receipt| receipt.job == job)
    })
    .await
    .unwrap();
    let clone = Client::new(target, PATIENCE)
        .call(Method::GET, "/group/project.git/info/refs")
        .await;
    assert_eq!(clone.unwrap().status(), 404);

    process.signal(Signal::TERM);
    until("the drain", async || {
        readiness().await == Some(503) && parked().await == 0
    })
    .await
    .unwrap();
    assert_eq!(fleet.tally().polls.failed(), 0);
    process.signal(Signal::TERM);
    assert!(process.exited().await.unwrap().success());

    let log = process.log();
    assert_eq!(
        log.matches("-secretPath, image_resizer").count(),
        1,
        "{log}"
    );
    assert!(!log.contains(PASSWORD), "{log}");
}

#[test]
fn the_printed_config_passes_paddock_check_and_holds_no_password() {
    let dir = tempfile::tempdir().unwrap();
    let example = repository().join("config/workhorse/omnibus.toml");
    let text = replaced(
        &fs::read_to_string(example).unwrap(),
        r#"Password = """#,
        "Password = 'hunter2'",
    );
    fs::write(dir.path().join("config.toml"), text).unwrap();

    let run = |args: &[&str]| stdout_of(isolated(PADDOCK).current_dir(&dir).args(args));
    let printed = run(&[
        "workhorse",
        "-config",
        "config.toml",
        "--print-config",
        "-apiLimit=7",
    ]);
    assert!(
        printed.contains("concurrency = 7") && !printed.contains("hunter2"),
        "{printed}"
    );
    fs::write(dir.path().join("paddock.toml"), printed).unwrap();
    run(&["check", "--config", "paddock.toml"]);
}

#[test]
fn an_empty_file_from_a_failed_export_is_not_translated_in_silence() {
    let arguments = ["workhorse", "--print-config", "-config", "/dev/null"];
    assert!(stdout_of(isolated(PADDOCK).args(arguments)).starts_with("# Warning: "));
}

#[test]
fn help_version_and_mistakes_exit_as_they_do_in_workhorse() {
    let says = |flag| stdout_of(isolated(PADDOCK).args(["workhorse", flag]));
    assert!(says("-version").contains(env!("CARGO_PKG_VERSION")));
    for flag in ["-h", "-help", "--help"] {
        assert!(says(flag).contains("-authBackend"), "{flag}");
    }
    for mistake in ["-noSuchFlag", "stray"] {
        let output = isolated(PADDOCK)
            .args(["workhorse", "--print-config", mistake])
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8(output.stderr).unwrap().contains(mistake));
    }
}

#[tokio::test]
async fn without_a_redis_table_it_advises_no_flag_that_it_would_refuse() {
    let mut command = isolated(PADDOCK);
    command
        .args(["workhorse", "-authSocket=/none", "-listenAddr=127.0.0.1:0"])
        .arg("-prometheusListenAddr=127.0.0.1:0");
    let process = Process::spawn(command).unwrap();
    let ready = || async { Some(process.log()).filter(|log| log.contains("ready")) };
    let log = process.wait_for("readiness", ready).await.unwrap();
    assert!(log.contains("-config gave no [redis] table"), "{log}");
    assert!(!log.contains("--redis"), "{log}");
}
