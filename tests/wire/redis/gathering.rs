//! A pod that keeps meeting new runners, as under round robin, and so lets its commands gather.

use std::{future::pending, time::Instant};

use tokio::select;

use super::rig::{calls, nameless};
use crate::support::{Site, poll_request};

#[tokio::test]
async fn polls_that_keep_coming_share_commands_and_miss_no_tick() {
    let site = Site::setup().config("poll.duration = '1h'").start().await;
    let started = Instant::now();
    let (tokens, mut runners): (Vec<_>, _) = ((0..200).map(nameless).collect(), Vec::new());
    for token in &tokens {
        site.know(token).await;
        runners.push(site.send(poll_request(token)).await);
        // One at a time, so that none shares a command by chance.
        let watchers = "gitlab_workhorse_keywatcher_keywatchers";
        site.wait_for_metric(watchers, &[], runners.len() as u64)
            .await;
    }

    // Wherever its poll has got to, the last runner is woken or taken to GitLab.
    site.tick(&tokens[199]).await;
    let gitlab = async {
        site.puma.next().await.no_job().await;
        pending().await
    };
    let answer = select! { answer = runners[199].read() => answer, never = gitlab => never };
    answer.assert_poll_answer(204);

    site.wait_for_parked(199).await;
    let subscribes = calls(&site.redis).await["subscribe"];
    // The first hundred go alone, and a slow machine leaves time for more.
    let most = 110 + started.elapsed().as_secs();
    assert!(subscribes <= most, "{subscribes} is over {most}");
}
