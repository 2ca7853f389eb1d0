//! `paddock check --connect` tells GitLab from whatever else listens at the jobs pool's address.

use hyper::StatusCode;
use paddock_bench::{
    Token,
    gitlab::{self, GitLab, Store},
    net::Address,
    process::Redis,
};
use serde_json::Value;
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
async fn a_gitlab_in_trouble_gets_a_warning_and_only_the_jobs_pool_is_asked() {
    let (puma, workhorse) = (Upstream::start().await, Upstream::start().await);
    let args = ["--jobs-upstream", &puma.url, "--upstream", &workhorse.url];
    for status in [429, 500, 503] {
        let answer = async { puma.next().await.answer(status, &[], "").await };
        let (report, _) = join!(check(&args), answer);
        let report = report.unwrap();
        assert!(
            report.contains(&format!("a poll with {status}")),
            "{report}"
        );
    }
    let report = check(&args).await.expect("silence is a busy Puma");
    assert!(report.contains("no answer in 3s"), "{report}");
    workhorse.assert_untouched();
}

#[tokio::test]
async fn a_strict_check_fails_while_every_poll_gets_500() {
    let redis = Redis::start().await.unwrap();
    let gitlab = GitLab::new(Store::redis(&redis.url()).unwrap(), Default::default());
    gitlab.tick(&[Token::numbered(1)]).await.unwrap();
    let puma = gitlab.listen(&Address::ANY_PORT).unwrap();
    let (url, redis_url) = (puma.url(), redis.url());
    let args = ["--strict", "--jobs-upstream", &url, "--redis", &redis_url];
    check(&args).await.unwrap();

    puma.fail_with(StatusCode::INTERNAL_SERVER_ERROR);
    let report = check(&args).await.unwrap_err();
    assert!(report.contains("answers a poll with 500"), "{report}");

    puma.recover();
    check(&args).await.unwrap();
}

/// As when Rails has lost its database: it can still tell that a request is incomplete.
#[tokio::test]
async fn the_poll_is_one_that_rails_has_to_look_up() {
    let puma = Upstream::start().await;
    let rails = async {
        let call = puma.next().await;
        let poll: Value = serde_json::from_slice(&call.request.body).unwrap();
        let status = if poll["token"].is_string() { 500 } else { 400 };
        call.answer(status, &[], "").await
    };
    let args = ["--jobs-upstream", &puma.url];
    let report = join!(check(&args), rails).0.unwrap();
    assert!(report.contains("answers a poll with 500"), "{report}");
}
