//! Holding an answer back while something is broken, or every runner would ask again at once.
//!
//! A runner that gets 204 is back within 3 s, and one that gets an error tries five times within
//! two. Parking normally prevents that, but it needs both Redis and a revision from GitLab.

use std::{
    sync::atomic::{AtomicU8, Ordering::Relaxed},
    time::Duration,
};

use hyper::{StatusCode, header::RETRY_AFTER};
use tokio::time::{sleep, timeout};

use super::{answer::Answer, room::SearchResult};
use crate::{
    config::PollSettings,
    telemetry::Reason,
    upstream,
    watch::{Known, Miss, Revision, Token, Watcher},
};

/// GitLab counts as failing once its errors lead its other answers by this many. A lone error is
/// passed on at once, since the runner's retry may well get a job.
const FAILING: u8 = 5;
const MOST_EXCESS: u8 = 3 * FAILING;
/// How often a held answer looks whether the reason for holding it has gone.
const LOOK: Duration = Duration::from_millis(400);

#[derive(Default)]
pub struct Pacer {
    excess_errors: AtomicU8,
}

pub struct Pause {
    pub length: Duration,
    cause: Cause,
}

enum Cause {
    /// GitLab found no job at this revision, but the poll could not have parked on it.
    RedisAway(Option<Revision>),
    Failing,
    RateLimited,
}

impl Pacer {
    /// To be told of every answer to a forwarded poll.
    pub fn pause_after(
        &self,
        answer: &Answer,
        reason: Reason,
        settings: &PollSettings,
    ) -> Option<Pause> {
        let (cause, runners_own_wait) = match answer {
            Answer::GitLab(answer) => {
                let status = answer.response.status();
                let is_failing = self.count(status.is_server_error());
                let cause = match (status, answer.search_result()) {
                    (StatusCode::TOO_MANY_REQUESTS, _) => Cause::RateLimited,
                    _ if is_failing => Cause::Failing,
                    _ if reason != Reason::RedisAway => return None,
                    (_, SearchResult::Empty(revision)) => Cause::RedisAway(Some(revision)),
                    (StatusCode::NO_CONTENT, _) => Cause::RedisAway(None),
                    _ => return None,
                };
                let wait = answer.response.headers().get(RETRY_AFTER);
                let wait = wait.and_then(|wait| wait.to_str().ok()?.parse().ok());
                (cause, Duration::from_secs(wait.unwrap_or(0)))
            }
            // A poll that reached no endpoint cost GitLab nothing.
            Answer::Failed(error) if !matches!(**error, upstream::Error::Unreachable(_)) => {
                (self.count(true).then_some(Cause::Failing)?, Duration::ZERO)
            }
            _ => return None,
        };
        let length = settings.outage_hold.mul_f32(0.75 + fastrand::f32() / 2.0);
        let length = length
            .min(settings.duration)
            .checked_sub(runners_own_wait)?;
        (!length.is_zero()).then_some(Pause { length, cause })
    }

    /// Returns whether this is an error of a GitLab that is failing.
    fn count(&self, is_error: bool) -> bool {
        let step = |excess_errors: u8| match is_error {
            true => MOST_EXCESS.min(excess_errors + 1),
            false => excess_errors.saturating_sub(1),
        };
        step(self.excess_errors.update(Relaxed, Relaxed, step)) >= FAILING && is_error
    }

    /// Ends early when a new poll could get a job.
    pub async fn sit_out(&self, pause: Pause, key: Option<(&Watcher, &Token)>) {
        let until_needless = async {
            loop {
                sleep(LOOK).await;
                let is_needless = match (&pause.cause, key) {
                    (Cause::Failing, _) => self.excess_errors.load(Relaxed) == 0,
                    (Cause::RedisAway(Some(seen)), Some((watcher, token))) => {
                        has_changed(watcher, token, seen).await
                    }
                    _ => false,
                };
                if is_needless {
                    return;
                }
            }
        };
        let _ = timeout(pause.length, until_needless).await;
    }
}

async fn has_changed(watcher: &Watcher, token: &Token, seen: &Revision) -> bool {
    match (watcher.known(token), watcher.watch(token)) {
        (Known::Current(revision), _) => revision != *seen,
        (_, Ok(watch)) => watch.check(seen).await == Err(Miss::Different),
        (_, Err(_)) => false,
    }
}
