//! `paddock check --connect` tells GitLab from whatever else listens at the jobs pool's address.

use paddock_bench::{
    gitlab::{self, GitLab, Store},
    net::Address,
    process::Redis,
};
use tokio::{join, process::Command};

use crate::support::{PADDOCK, Upstream, soon};

/// The report, as an error if the check failed.
async fn check(args: &[&str]) -> Result<String, String> {
    let mut command = Command::new(PADDOCK);
    command.env_clear().args(["check", "--connect"]).args(args);
    let output = soon("the check", command.output()).await.unwrap();
    let report = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() {
        Ok(report)
    } else {
        Err(report)
    }
}

#[tokio::test]
async fn a_wrong_root_or_port_fails() {
    let redis = Redis::start().await.unwrap();
    let options = gitlab::Options {
        root: "/gitlab".into(),
        ..Default::default()
    };
    let gitlab = GitLab::new(Store::redis(&redis.url()).unwrap(), options);
    let puma = gitlab.listen(&Address::ANY_PORT).unwrap();
    let url = puma.url();
    let rooted = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&rooted, "relative_url_root = '/gitlab'").unwrap();

    check(&[
        "--jobs-upstream",
        &url,
        "--config",
        rooted.path().to_str().unwrap(),
    ])
    .await
    .unwrap();
    for flag in ["--jobs-upstream", "--upstream"] {
        let report = check(&[flag, &url]).await.unwrap_err();
        assert!(report.contains("/api/v4/jobs/request got 404"), "{report}");
    }
    let redis_port = format!("http://{}", redis.addr());
    let report = check(&["--jobs-upstream", &redis_port]).await.unwrap_err();
    assert!(report.contains("no HTTP answer"), "{report}");
}

#[tokio::test]
async fn a_gitlab_in_trouble_passes_and_only_the_jobs_pool_is_asked() {
    let (puma, workhorse) = (Upstream::start().await, Upstream::start().await);
    let args = ["--jobs-upstream", &puma.url, "--upstream", &workhorse.url];
    for status in [429, 500] {
        let answer = async { puma.next().await.answer(status, &[], "").await };
        let (report, _) = join!(check(&args), answer);
        report.unwrap();
    }
    check(&args).await.expect("silence is a busy Puma");
    workhorse.assert_untouched();
}
