//! Taking a poll through the gate to the jobs pool, and what GitLab's answer tells of the setup.

use hyper::{HeaderMap, StatusCode};
use tokio::select;
use tracing::warn;

use super::{
    Answer, Outcome, POLLING_HEADER, Poll, Polls, Relayed, Runner,
    exchange::{Exchange, Exchanged},
    fair_queue::{Flow, Lane},
    request::{Claim, Flaw},
};
use crate::{
    lifecycle::Work,
    telemetry::Held,
    upstream::{Attempts, Error},
    watch::Miss,
};

/// Why a poll goes upstream.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reason {
    Flawed(Flaw),
    /// There is no Redis, or the poll duration is zero.
    NotWatching,
    Missed(Miss),
    Woken,
}

impl Polls {
    pub(super) async fn forward(
        &self,
        poll: Box<Poll>,
        reason: Reason,
        runner: &mut impl Runner,
    ) -> Answer {
        let mut relayed = match self.fetch(&poll, reason, runner).await {
            Ok(relayed) => relayed,
            Err(answer) => return answer,
        };
        self.diagnose(&poll.claim, reason, relayed.response.headers());
        drop(poll);
        let is_empty = relayed.response.status() == StatusCode::NO_CONTENT;
        match reason {
            Reason::Missed(Miss::Unavailable) if is_empty => {
                return self.pace(relayed, runner).await;
            }
            Reason::Woken => relayed.outcome = Outcome::Dispatched,
            _ => {}
        }
        Answer::Relayed(relayed)
    }

    async fn fetch(
        &self,
        poll: &Poll,
        reason: Reason,
        runner: &mut impl Runner,
    ) -> Result<Box<Relayed>, Answer> {
        let _proxying = Held::new(&self.metrics.poll.proxying);
        let lane = match reason {
            Reason::Woken | Reason::Missed(Miss::Different) => Lane::Known,
            _ => Lane::Unknown,
        };
        let flow = Flow {
            lane,
            token: poll.claim.token().cloned(),
            client: poll.client,
        };
        let permit = self
            .unless_interrupted(runner, self.gate.enter(flow))
            .await?;
        let mut permit = permit.ok_or(Answer::Empty(Outcome::Shed))?;

        let mut attempts = Attempts::default();
        loop {
            let lease = self.unless_interrupted(runner, self.pool.lease(&mut attempts));
            let lease = lease.await?.map_err(Answer::Failed)?;
            if runner.has_left().await {
                return Err(Answer::Empty(Outcome::RunnerLeft));
            }

            let exchange = tokio::spawn(
                Exchange {
                    pool: self.pool.clone(),
                    metrics: self.metrics.clone(),
                    in_flight: self.lifecycle.begin(Work::ForwardedPoll),
                    permit,
                }
                .run(lease, poll.to_request()),
            );
            let exchanged = select! {
                biased;
                () = runner.departure() => return Err(Answer::Empty(Outcome::RunnerLeft)),
                exchanged = exchange => exchanged,
            };
            match exchanged.unwrap_or(Exchanged::Failed(Error::Unusable("its reader panicked"))) {
                Exchanged::Answered(relayed) => return Ok(relayed),
                Exchanged::Failed(error) => return Err(Answer::Failed(error)),
                Exchanged::Unsent(unused) => permit = unused,
            }
            self.pool.retry(&mut attempts);
        }
    }

    async fn unless_interrupted<T>(
        &self,
        runner: &mut impl Runner,
        step: impl Future<Output = T>,
    ) -> Result<T, Answer> {
        select! {
            biased;
            outcome = self.interruption(runner) => Err(Answer::Empty(outcome)),
            result = step => Ok(result),
        }
    }

    fn diagnose(&self, claim: &Claim, reason: Reason, answer: &HeaderMap) {
        if answer.contains_key(POLLING_HEADER) {
            self.metrics.poll.upstream_long_polls.inc();
            if let Some(suppressed) = self.complaints.admit("long polls") {
                warn!(
                    suppressed,
                    "the jobs pool does long polling itself, so it may park forwarded polls again \
                     and hold up the gate and the drain; point --jobs-upstream at Puma"
                );
            }
        }

        // Revisions are random and never return. If GitLab still holds one that this Redis had
        // already lost, then GitLab is not using this Redis.
        if let (Claim::Complete { seen, .. }, Reason::Missed(Miss::Absent | Miss::Different)) =
            (claim, reason)
            && answer
                .get("x-gitlab-last-update")
                .is_some_and(|held| held == seen.as_bytes())
        {
            self.metrics.poll.redis_mismatches.inc();
            if let Some(suppressed) = self.complaints.admit("wrong Redis") {
                warn!(
                    suppressed,
                    "GitLab hands out values that this Redis lacks, so polls cannot park; this is \
                     likely the wrong Redis or database: use the one that GitLab gives to Workhorse"
                );
            }
        }
    }
}
