//! `paddock-bench gitlab` and `paddock-bench load`, the two halves for a staging cluster.

mod support;

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;

use anyhow::Result;
use paddock_bench::gitlab::{self, GitLab, Store};
use paddock_bench::net::{Address, Port};
use paddock_bench::process::{
    Balancer, BalancerKind, BalancerOptions, Pod, Process, Redis, Signal, paddock_binary,
};
use paddock_bench::report::{Event, Report};
use paddock_bench::wait::until;
use support::{bench, expect_exit, start, text_after};

const SHORT_LOAD: [&str; 4] = [
    "load",
    "--runners=20",
    "--duration=2s",
    "--check-interval=200ms",
];

async fn start_gitlab(redis: &Redis, args: &[&str]) -> Result<(Process, String)> {
    let gitlab = start(bench(
        [
            &["gitlab", "--listen=127.0.0.1:0", "--redis", &redis.url()],
            args,
        ]
        .concat(),
    ))?;
    let url = text_after(&gitlab, "Simulated GitLab at ").await?;
    Ok((gitlab, url))
}

#[tokio::test]
async fn load_reaches_gitlab_through_paddock_over_tls_under_a_root() -> Result<()> {
    let redis = Redis::start().await?;
    let (gitlab, url) = start_gitlab(&redis, &["--relative-url-root=/gitlab"]).await?;
    let (cert, key) = (gitlab.dir().join("tls.crt"), gitlab.dir().join("tls.key"));
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    fs::write(&cert, pair.cert.pem())?;
    fs::write(&key, pair.signing_key.serialize_pem())?;
    let pod = Pod::launch(paddock_binary()?)
        .config("relative_url_root = \"/gitlab\"")
        .args(["--upstream", &url, "--redis", &redis.url()])
        .args([
            "--tls-cert".as_ref(),
            cert.as_os_str(),
            "--tls-key".as_ref(),
            key.as_os_str(),
        ])
        .start()
        .await?;

    let mut load = bench(SHORT_LOAD);
    load.arg(format!("--target=https://{}/gitlab", pod.addr()))
        .env("SSL_CERT_FILE", &cert);
    let load = start(load)?;
    expect_exit(&load, 0).await?;

    let report = Report::open(&load.dir().join("load-report/results.json"))?;
    let jobs = report.cases[0].observed.jobs;
    assert!(jobs.queued > 0 && jobs.received == jobs.queued, "{jobs:?}");
    assert!(pod.metrics().await?.polls("seen-change") > 0);
    gitlab.signal(Signal::INT);
    expect_exit(&gitlab, 0).await
}

async fn pod_for_polls_only(redis: &Redis, gitlab: &str) -> Result<Pod> {
    let launch = Pod::launch(paddock_binary()?);
    let launch = launch.args(["--jobs-upstream", gitlab, "--redis", &redis.url()]);
    launch.start().await
}

#[tokio::test]
async fn load_tries_a_deployment_that_serves_only_polls() -> Result<()> {
    let redis = Redis::start().await?;
    let (_gitlab, url) = start_gitlab(&redis, &[]).await?;
    let pod = pod_for_polls_only(&redis, &url).await?;
    let target = format!("--target=http://{}", pod.addr());

    let refused = start(bench([&SHORT_LOAD[..], &[&target]].concat()))?;
    expect_exit(&refused, 2).await?;
    assert!(
        refused.log().contains("with --control"),
        "{}",
        refused.log()
    );

    let load = start(bench(
        [&SHORT_LOAD[..], &[&target, "--control", &url]].concat(),
    ))?;
    expect_exit(&load, 0).await?;
    let report = Report::open(&load.dir().join("load-report/results.json"))?;
    let jobs = report.cases[0].observed.jobs;
    assert!(jobs.queued > 0 && jobs.finished == jobs.queued, "{jobs:?}");
    assert!(pod.metrics().await?.polls("seen-change") > 0);
    Ok(())
}

#[tokio::test]
async fn a_named_run_shows_pods_killed_by_hand_behind_nginx_beside_a_calm_one() -> Result<()> {
    const NAME: &str = "</text></svg><script>kill -9 & co";
    let redis = Redis::start().await?;
    let gitlab = GitLab::new(Store::redis(&redis.url())?, Default::default());
    paddock_bench::workload::register_runners(&gitlab, 10);
    let puma = gitlab.listen(&Address::ANY_PORT)?;
    let (port, admin) = (Port::reserve()?, Port::reserve()?);
    let launch = Pod::launch(paddock_binary()?)
        .args(["--jobs-upstream", &puma.url(), "--redis", &redis.url()])
        .args(["--drain-delay=5m", "--drain-timeout=10m"]);
    let restartable = launch.clone().listen(port.addr());
    let restartable = restartable.admin_listen(admin.addr());
    let (killed, drained) = (restartable.clone().start().await?, launch.start().await?);
    let mut nginx = Balancer::start(BalancerOptions {
        kind: BalancerKind::Nginx,
        pods: vec![port.addr()],
        ..Default::default()
    })
    .await?;
    nginx.add(port.addr()).await?;
    let load = |name: &str, duration| {
        let mut load = bench(["load", "--runners=10", "--managers=3", "--name", name]);
        load.args(["--check-interval=200ms", "--duration", duration]);
        load.args(["--control", &puma.url(), "--marks=marks"]);
        load.arg(format!("--target=http://{}", nginx.addr()));
        load.args([admin.addr(), drained.admin_addr()].map(|it| format!("--pod=http://{it}")));
        start(load)
    };

    let calm = load("Calm", "2s")?;
    expect_exit(&calm, 0).await?;
    let calm_results = calm.dir().join("load-report/results.json");
    let case = Report::open(&calm_results)?.cases.remove(0);
    let searches = case.searches.clone().expect("they were counted");
    assert!(case.marks.is_empty() && searches.made >= case.observed.jobs.queued);
    assert!(searches.made + 30 <= gitlab.stats().queue_queries);
    assert!((1..=30).contains(&searches.put_off), "{searches:?}");

    let (rough, jobs) = (load(NAME, "1h")?, gitlab.jobs().len());
    until("a job", async || gitlab.jobs().len() > jobs).await?;
    until("a parked poll", async || {
        killed.metrics().await.is_ok_and(|it| it.parked() > 10)
    })
    .await?;
    fs::write(rough.dir().join("marks"), format!("{NAME}\n"))?;
    killed.process().kill().await?;
    let _successor = restartable.start().await?;
    drained.process().signal(Signal::TERM);
    until("the drain", async || !drained.is_ready().await).await?;
    rough.signal(Signal::USR1);
    expect_exit(&rough, 1).await?;
    let rough_results = rough.dir().join("load-report/results.json");
    let marks = Report::open(&rough_results)?.cases.remove(0).marks;
    let mark = |event| marks.iter().find(|it| it.event == event).expect("a mark");
    assert_eq!(mark(Event::Stopped).subject, admin.addr().to_string());
    assert!(mark(Event::Stopped).back_after.is_some(), "{marks:?}");
    assert_eq!(mark(Event::Drained).back_after, None);
    assert_eq!(mark(Event::Note).subject, NAME);

    let mut render = bench(["load", "--render"]);
    render.args([&calm_results, &rough_results]);
    let both = start(render)?;
    expect_exit(&both, 0).await?;
    let page = fs::read_to_string(both.dir().join("load-comparison/report.html"))?;
    for text in ["“Calm” passed, and", "in 2 restarts", "of the searches"] {
        assert!(page.contains(text), "{text} is not in {page}");
    }
    assert!(page.contains("&lt;script&gt;kill -9 &amp; co") && !page.contains("<script"));
    assert_eq!(page.matches("</svg>").count(), 2);
    Ok(())
}

#[tokio::test]
async fn a_bad_name_pod_or_marks_file_is_refused_before_the_first_poll() -> Result<()> {
    let redis = Redis::start().await?;
    let gitlab = GitLab::new(Store::redis(&redis.url())?, Default::default());
    let (puma, closed) = (gitlab.listen(&Address::ANY_PORT)?, Port::reserve()?);
    for (flag, reason) in [
        ("--name= ".to_owned(), "one line of 1 to 50"),
        ("--name=a\nb".to_owned(), "one line of 1 to 50"),
        ("--marks=no/such/file".to_owned(), "--marks: cannot use"),
        (format!("--pod={}", puma.url()), "answered 404"),
        (format!("--pod=http://{}", closed.addr()), "not connect"),
    ] {
        let load = start(bench(["load", "--target", &puma.url(), &flag]))?;
        expect_exit(&load, 2).await?;
        assert!(load.log().contains(reason), "{}", load.log());
    }
    assert_eq!(gitlab.stats().polls, 0);
    Ok(())
}

#[tokio::test]
async fn load_stops_at_one_poll_if_polls_lead_to_another_gitlab() -> Result<()> {
    let redis = Redis::start().await?;
    let (_gitlab, url) = start_gitlab(&redis, &[]).await?;
    let other = GitLab::new(Store::redis(&redis.url())?, Default::default());
    let endpoint = other.listen(&Address::ANY_PORT)?;
    let pod = pod_for_polls_only(&redis, &endpoint.url()).await?;
    let target = format!("--target=http://{}", pod.addr());

    let load = start(bench(
        [&SHORT_LOAD[..], &[&target, "--control", &url]].concat(),
    ))?;
    expect_exit(&load, 2).await?;
    assert!(load.log().contains("do not reach"), "{}", load.log());
    assert_eq!((other.stats().polls, other.stats().queue_queries), (1, 0));
    Ok(())
}

#[tokio::test]
async fn sigusr1_ends_a_load_as_its_duration_would() -> Result<()> {
    let redis = Redis::start().await?;
    let (_gitlab, url) = start_gitlab(&redis, &[]).await?;
    let args = "load --runners=5 --managers=3 --duration=1h --check-interval=200ms --target";
    let load = start(bench(args.split(' ').chain([url.as_str()])))?;
    text_after(&load, "5 runners against").await?;
    load.signal(Signal::USR1);
    expect_exit(&load, 0).await?;
    Report::open(&load.dir().join("load-report/results.json")).map(drop)
}

#[tokio::test]
async fn load_fails_when_requests_do() -> Result<()> {
    let redis = Redis::start().await?;
    let (_gitlab, url) = start_gitlab(&redis, &["--runners=19"]).await?;
    let load = start(bench([&SHORT_LOAD[..], &["--target", &url]].concat()))?;
    expect_exit(&load, 1).await?;
    // The twentieth runner is unknown, and gives up after its third 403.
    assert_eq!(text_after(&load, "FAILED: ").await?, "3 failed requests");
    assert!(load.log().contains("--runners 20 or"), "{}", load.log());
    Ok(())
}

#[tokio::test]
async fn a_load_that_would_end_before_its_first_job_is_refused() -> Result<()> {
    let redis = Redis::start().await?;
    let (_gitlab, url) = start_gitlab(&redis, &[]).await?;
    let load = start(bench(["load", "--duration=6s", "--target", &url]))?;
    expect_exit(&load, 2).await?;
    assert!(load.log().contains("must be above 6s"), "{}", load.log());
    Ok(())
}

#[tokio::test]
async fn load_sends_no_poll_to_anything_but_the_simulated_gitlab() -> Result<()> {
    let redis = Redis::start().await?;
    let options = gitlab::Options {
        root: "/elsewhere".into(),
        ..Default::default()
    };
    let other = GitLab::new(Store::redis(&redis.url())?, options);
    let endpoint = other.listen(&Address::ANY_PORT)?;
    let load = start(bench(["load", "--runners=20", "--target", &endpoint.url()]))?;
    expect_exit(&load, 2).await?;
    assert!(load.log().contains("answered 404"), "{}", load.log());
    assert_eq!(other.stats().connections, 1);
    Ok(())
}

/// The guard takes `127.1` for a host name, and the C library for 127.0.0.1. So even a broken
/// guard reaches only this test's own listener, whose port it could not bind either.
#[tokio::test]
async fn nothing_is_sent_off_loopback_without_the_flag() -> Result<()> {
    let witness = TcpListener::bind("127.0.0.1:0")?;
    witness.set_nonblocking(true)?;
    let port = witness.local_addr()?.port();
    for args in [
        format!("load --runners=1 --target=http://127.1:{port}"),
        format!("load --runners=1 --target=http://127.0.0.1:{port} --control=http://127.1:{port}"),
        format!("load --runners=1 --target=http://127.0.0.1:{port} --pod=http://127.1:{port}"),
        format!("gitlab --listen=127.0.0.1:0 --redis=redis://127.1:{port}"),
        format!("gitlab --listen=0.0.0.0:{port} --redis=redis://127.0.0.1:{port}"),
    ] {
        let refused = start(bench(args.split(' ')))?;
        expect_exit(&refused, 2).await?;
        assert!(
            refused.log().contains("--allow-remote"),
            "{}",
            refused.log()
        );
        assert_eq!(
            witness.accept().unwrap_err().kind(),
            ErrorKind::WouldBlock,
            "{args}"
        );
    }

    let allowed = start(bench([
        "load",
        "--runners=1",
        "--allow-remote",
        &format!("--target=http://127.1:{port}"),
    ]))?;
    allowed
        .wait_for("a connection", || async { witness.accept().ok() })
        .await
        .map(drop)
}
