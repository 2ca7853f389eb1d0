//! Subscriptions whose runner is at another pod.

use paddock_bench::{Token, wait};

use super::rig::{calls, channel, channels, run};
use crate::support::Site;

/// Takes ten seconds, for which any key is kept and read as if its poll were still there.
#[tokio::test]
async fn a_quiet_key_is_kept_for_its_runners_return_and_a_busy_or_expired_one_is_not() {
    let config = "redis.reread_interval = '500ms'";
    let site = Site::setup().config(config).start().await;
    let [quiet, busy, expired] = [1, 2, 3].map(Token::numbered);
    for token in [&quiet, &busy, &expired] {
        drop(site.park(token).await);
        site.wait_for_parked(0).await;
    }
    site.wait_for_metric("gitlab_workhorse_keywatcher_keywatchers", &[], 0)
        .await;
    site.tick(&busy).await;
    site.tick(&busy).await;
    run::<()>(&site.redis, &format!("DEL {}", expired.queue_key())).await;

    let only_quiet = async || channels(&site.redis).await == [channel(&quiet)];
    wait::until("one subscription", only_quiet).await.unwrap();

    let before = calls(&site.redis).await["subscribe"];
    let mut runner = site.park(&quiet).await;
    assert_eq!(calls(&site.redis).await["subscribe"], before);
    // Its notification is lost.
    run::<()>(&site.redis, &format!("SET {} new", quiet.queue_key())).await;
    runner.read().await.assert_released();
}
