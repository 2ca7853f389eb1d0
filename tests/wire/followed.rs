//! Files that change under a running Paddock, with no signal to say so.

use std::{fs, os::unix::net::UnixDatagram, process::Command};

use paddock_bench::{
    Token,
    process::{Pod, Process, Redis},
    wait,
};

use crate::support::{Mount, Names, PADDOCK, Pki, Site, Upstream, get};

const RELOADS: &str = "paddock_config_reloads_total";
const LAST_RELOAD: &str = "paddock_config_last_reload_successful";
const RENEWALS: &str = "paddock_tls_reloads_total";
const OK: &[(&str, &str)] = &[("result", "ok")];

fn config_map(settings: &str) -> Mount {
    let mount = Mount::new();
    mount.publish(&[("paddock.toml", settings)]);
    mount
}

fn config_flag(mount: &Mount) -> [String; 1] {
    [format!("--config={}", mount.path("paddock.toml").display())]
}

async fn site_on(mount: &Mount, redis: Redis) -> Site {
    let (puma, workhorse) = (Upstream::start().await, Upstream::start().await);
    let launch = Pod::launch(PADDOCK).args(config_flag(mount));
    let launch = launch.args(["--jobs-upstream", &puma.url]);
    Site {
        pod: launch.start().await.unwrap(),
        redis,
        puma,
        workhorse,
    }
}

#[tokio::test]
async fn a_swapped_config_map_applies_under_a_poll_that_stays_parked() {
    let mount = config_map("");
    let site = Site::setup().args(config_flag(&mount)).start().await;
    let token = Token::numbered(1);
    let mut runner = site.park(&token).await;

    mount.publish(&[("paddock.toml", "log.level = 'debug'")]);
    site.wait_for_metric(RELOADS, OK, 1).await;
    site.wait_for_parked(1).await;
    site.tick(&token).await;
    runner.read().await.assert_released();
    let has_debug_line = async || site.pod.process().log().contains(r#""level":"debug""#);
    wait::until("a debug line", has_debug_line).await.unwrap();
    assert_eq!(site.metric("paddock_redis_faults_total", &[]).await, 0);
}

#[tokio::test]
async fn a_file_that_is_bad_empty_or_gone_changes_nothing_and_systemd_is_told_why() {
    let mount = config_map("trusted_proxies = ['10.0.0.0/8']");
    let (file, socket) = (mount.path("paddock.toml"), mount.path("notify"));
    let systemd = UnixDatagram::bind(&socket).unwrap();
    systemd.set_read_timeout(Some(wait::PATIENCE)).unwrap();
    let told = || {
        let mut message = [0; 1024];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).into_owned()
    };
    let launch = Pod::launch(PADDOCK).env("NOTIFY_SOCKET", &socket);
    let launch = launch.args(["--upstream=unix:none"]);
    let pod = launch.args(config_flag(&mount)).start().await.unwrap();
    let last_reload = async || pod.metrics().await.unwrap().sum(LAST_RELOAD, &[]);
    assert_eq!(told(), "READY=1\n");

    for (text, cause) in [
        (Some("log.levle = 'debug'"), "`levle`"),
        (Some(""), "is empty"),
        (None, "cannot read"),
    ] {
        match text {
            Some(text) => fs::write(&file, text).unwrap(),
            None => fs::remove_file(&file).unwrap(),
        }
        let status = told();
        assert!(status.starts_with("STATUS=running on its old"), "{status}");
        assert!(status.contains(cause), "{status}");
        assert_eq!(last_reload().await, 0.0);
    }
    fs::write(&file, "\u{feff}log.level = 'debug'\r\n").unwrap();
    assert_eq!(told(), "STATUS=\n");
    assert_eq!(last_reload().await, 1.0);
}

#[tokio::test]
async fn a_file_that_names_another_redis_moves_the_parked_polls_to_it() {
    let (old, new) = (Redis::start().await.unwrap(), Redis::start().await.unwrap());
    let settings = |redis: &Redis| format!("redis.url = '{}'", redis.url());
    let mount = config_map(&settings(&old));
    let mut site = site_on(&mount, old).await;
    site.wait_for_metric("paddock_redis_up", &[], 1).await;
    let token = Token::numbered(1);
    let mut runner = site.park(&token).await;

    let _old = std::mem::replace(&mut site.redis, new);
    site.know(&token).await;
    mount.publish(&[("paddock.toml", settings(&site.redis))]);
    site.wait_for_metric("paddock_redis_faults_total", &[], 1)
        .await;
    site.wait_for_metric("paddock_redis_up", &[], 1).await;
    site.wait_for_parked(1).await;
    site.tick(&token).await;
    runner.read().await.assert_released();
    assert!(!site.pod.process().log().contains("after a restart"));
}

#[tokio::test]
async fn a_pool_whose_name_does_not_resolve_yet_is_taken_up_once_it_does() {
    Names::private(async |names| {
        let (mount, redis) = (config_map(""), Redis::start().await.unwrap());
        let site = site_on(&mount, redis).await;
        let url = site.workhorse.url.replace("127.0.0.1", "new.test");
        mount.publish(&[("paddock.toml", format!("upstream.urls = ['{url}']"))]);
        site.wait_for_metric(LAST_RELOAD, &[], 0).await;

        let check = || {
            let mut check = Command::new(PADDOCK);
            check.env_clear().args(["check", "--connect=names"]);
            check.args(config_flag(&mount)).output().unwrap()
        };
        let refused = check();
        assert_eq!(refused.status.code(), Some(1));
        let report = String::from_utf8(refused.stdout).unwrap();
        assert!(report.contains("resolves (new.test:"), "{report}");

        names.set("127.0.0.1 new.test");
        assert!(check().status.success());
        site.wait_for_metric(LAST_RELOAD, &[], 1).await;
        site.pass(&mut site.connect().await, get("/", &[])).await;
    })
    .await;
}

#[tokio::test]
async fn workhorses_file_is_followed_and_refused_in_its_own_words() {
    let (old, new) = (Redis::start().await.unwrap(), Redis::start().await.unwrap());
    let settings = |redis: &Redis| format!("[redis]\nURL = 'tcp://{}'", redis.addr());
    let mount = config_map(&settings(&old));
    let mut command = Command::new(PADDOCK);
    command
        .args(["workhorse", "-authSocket=/none", "-listenAddr=127.0.0.1:0"])
        .args(["-prometheusListenAddr=127.0.0.1:0", "-config"])
        .arg(mount.path("paddock.toml"));
    let process = Process::spawn(command).unwrap();
    let wait_for_log = async |text: &str| {
        let is_logged = || async { process.log().contains(text).then_some(()) };
        process.wait_for(text, is_logged).await.unwrap();
    };
    wait_for_log(&old.addr().to_string()).await;

    mount.publish(&[("paddock.toml", "trusted_cidrs_for_x_forwarded_for = ['x']")]);
    wait_for_log("trusted_cidrs_for_x_forwarded_for").await;
    mount.publish(&[("paddock.toml", settings(&new))]);
    wait_for_log(&new.addr().to_string()).await;
}

#[tokio::test]
async fn a_pool_takes_up_a_new_authority_and_a_new_client_certificate() {
    let (old, new, secret) = (Pki::new(), Pki::new(), Mount::new());
    secret.publish_tls(&old.ca_file(), &old.issue("client"));
    let upstream = Upstream::tls(new.acceptor_that_checks_clients()).await;
    let setup = Site::setup().args(["--upstream", &upstream.url]);
    let setup = setup.config(format!("upstream.tls = {}", secret.tls_table()));
    let mut site = setup.start().await;
    site.workhorse = upstream;
    assert_eq!(site.send(get("/", &[])).await.read().await.status(), 503);

    secret.publish_tls(&new.ca_file(), &new.issue("client"));
    site.wait_for_metric(RENEWALS, OK, 1).await;
    site.pass(&mut site.connect().await, get("/", &[])).await;
}

#[tokio::test]
async fn the_systems_authorities_are_followed_too() {
    let (old, new, store) = (Pki::new(), Pki::new(), Mount::new());
    let trust = |pki: &Pki| store.publish(&[("ca.crt", fs::read(pki.ca_file()).unwrap())]);
    trust(&old);
    let upstream = Upstream::tls(new.issue("server").acceptor()).await;
    let launch = Pod::launch(PADDOCK).env("SSL_CERT_FILE", store.path("ca.crt"));
    let pod = launch.args(["--upstream", &upstream.url]).start();
    let pod = pod.await.unwrap();
    let status = async || {
        let answer = paddock_bench::net::get(pod.addr(), "/").await;
        answer.unwrap().status()
    };
    assert_eq!(status().await, 503);

    trust(&new);
    let is_renewed = async || pod.metrics().await.unwrap().sum(RENEWALS, OK) > 0.0;
    wait::until("the renewal", is_renewed).await.unwrap();
    let answer = async { upstream.next().await.ok().await };
    assert_eq!(tokio::join!(status(), answer).0, 200);
}
