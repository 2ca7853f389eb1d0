//! Logins as people write them in a URL.

use paddock_bench::process::Redis;
use tempfile::NamedTempFile;

use super::{
    findings::Findings,
    rig::{assert_parks_and_wakes, connected, run},
};

async fn with_password(password: &str) -> Redis {
    Redis::start_with(["--requirepass", password])
        .await
        .unwrap()
}

async fn check(redis: &Redis, login: &str) -> Findings {
    Findings::of(&format!("redis://{login}@{}", redis.addr())).await
}

#[tokio::test]
async fn a_password_logs_in_however_it_is_spelt() {
    for (password, login) in [
        ("PASSWORD", "PASSWORD"),
        ("PASSWORD", "default:PASSWORD"),
        ("PASSWORD50%fast", ":PASSWORD50%fast"),
        ("PASSWORD50%fast", ":PASSWORD50%25fast"),
        ("PASSWORD100%", ":PASSWORD100%"),
        ("PASSWORD@a:b+ü[=", ":PASSWORD@a:b+ü[="),
        ("PASSWORD/?#", ":PASSWORD%2F%3F%23"),
    ] {
        check(&with_password(password).await, login)
            .await
            .assert_connects();
    }
}

#[tokio::test]
async fn a_lone_word_is_the_user_name_when_the_password_is_given_apart() {
    let redis = Redis::start().await.unwrap();
    run::<()>(&redis, "ACL SETUSER gitlab on >PASSWORD +@all ~* &*").await;
    let url = format!("redis://gitlab@{}", redis.addr());
    let site = connected(
        redis,
        &format!("redis = {{ url = '{url}', password = 'PASSWORD' }}"),
    )
    .await;
    let clients: String = run(&site.redis, "CLIENT LIST").await;
    assert_eq!(clients.matches(" user=gitlab ").count(), 2, "{clients}");
}

#[tokio::test]
async fn a_user_without_a_password_logs_in() {
    let redis = Redis::start().await.unwrap();
    run::<()>(&redis, "ACL SETUSER open on nopass +@all ~* &*").await;
    run::<()>(&redis, "CONFIG SET requirepass other").await;
    check(&redis, "open:").await.assert_connects();
    check(&redis, "open").await.assert("failed", "write user:@");
}

#[tokio::test]
async fn a_user_name_alone_does_no_harm_where_no_login_is_wanted() {
    for login in ["default", "unknown", "unknown:"] {
        let redis = Redis::start().await.unwrap();
        let config = format!("redis.url = 'redis://{login}@{}'", redis.addr());
        assert_parks_and_wakes(&connected(redis, &config).await).await;
    }
}

#[tokio::test]
async fn a_login_that_fails_names_its_cause() {
    let redis = with_password("PASSWORD%41").await;
    check(&redis, ":PASSWORD%41")
        .await
        .assert("failed", "write %25");
    check(&redis, "PASSWORD")
        .await
        .assert("failed", "is not the password");
    let slash = check(&redis, ":PASSWORD/1").await.text;
    assert!(
        slash.contains("%2F") && !slash.contains("PASSWORD"),
        "{slash}"
    );

    let empty = NamedTempFile::new().unwrap();
    let config = format!(
        "redis = {{ url = '{}', password_file = {:?} }}",
        redis.url(),
        empty.path()
    );
    Findings::of_config(&config)
        .await
        .assert("failed", "is empty");

    let open = Redis::start().await.unwrap();
    check(&open, ":PASSWORD")
        .await
        .assert("failed", "asks for no password");
    check(&open, "default:PASSWORD").await.assert_connects();
}
