//! Accounting for a job between GitLab's 201 and the runner's socket.

use std::{fmt, num::NonZeroU64, sync::Arc};

use hyper::header::HeaderValue;
use serde::{
    Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use tokio::runtime::Handle;
use tracing::{error, warn};

use super::hand_back::HandBack;
use crate::{
    lifecycle::InFlight,
    memory::Charge,
    telemetry::{JobState, ManagerRef, Metrics, log::ESSENTIAL},
};

/// What it takes to answer for a poll that was written upstream, and for any job that it gets.
pub struct WrittenPoll {
    pub manager: Option<ManagerRef>,
    pub request_id: Option<HeaderValue>,
    pub hand_back: Option<HandBack>,
    pub memory: Charge,
    pub metrics: Arc<Metrics>,
    /// Keeps the process from exiting before the job is accounted for.
    pub _in_flight: InFlight,
}

/// Logs a line that is never dropped, and that names the runner and the request.
macro_rules! log_for {
    ($written_poll:expr, $level:ident, $($rest:tt)+) => {{
        let name = $written_poll.manager.as_ref().map(ManagerRef::name).unwrap_or_default();
        $level!(
            target: ESSENTIAL,
            runner = name.runner.text(),
            system_id = name.system_id.text(),
            correlation_id = $written_poll.request_id.as_ref().and_then(|id| id.to_str().ok()),
            $($rest)+
        );
    }};
}

impl WrittenPoll {
    pub fn report_unanswered(&self) {
        self.metrics.poll.unanswered.inc();
        log_for!(
            self,
            warn,
            "a poll was written to GitLab and got no usable answer; if GitLab gave it a job, that \
             job is stuck"
        );
    }

    fn note(&self, id: Option<NonZeroU64>, state: JobState) {
        if let (Some(manager), Some(id)) = (&self.manager, id) {
            manager.note_job(id, state);
        }
    }
}

/// A job that GitLab has assigned. Dropped in any way but [`Job::delivered`], it is reported.
pub struct Job {
    identity: Identity,
    /// `None` once delivered.
    written_poll: Option<WrittenPoll>,
}

impl Job {
    pub(super) fn new(description: &[u8], written_poll: WrittenPoll) -> Self {
        let identity = Identity::read(description);
        written_poll.note(identity.id, JobState::Sending);
        Self {
            identity,
            written_poll: Some(written_poll),
        }
    }

    pub fn id(&self) -> Option<NonZeroU64> {
        self.identity.id
    }

    /// The last byte is on its way to the socket, so the runner may get the job whatever happens.
    /// A job that runs twice is worse than a stuck one, so from here on it is never handed back.
    pub fn may_arrive(&mut self) {
        if let Some(written_poll) = &mut self.written_poll {
            written_poll.hand_back = None;
        }
    }

    /// The last byte was written to the socket. That is as much as can be known.
    pub fn delivered(mut self) {
        if let Some(written_poll) = self.written_poll.take() {
            written_poll.note(self.id(), JobState::Delivered);
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let Some(mut written_poll) = self.written_poll.take() else {
            return;
        };
        let (job_id, token) = (self.id(), self.identity.token.take());
        written_poll.metrics.poll.undelivered_jobs.inc();
        written_poll.memory.shrink_to(0);
        let hand_back = written_poll.hand_back.take();
        let mut stuck = Stuck {
            written_poll,
            job_id,
            cause: Some("it may have arrived, has no id or token, or poll.hand_back is off".into()),
        };
        if let (Some(hand_back), Some(id), Some(token), Ok(runtime)) =
            (hand_back, job_id, token, Handle::try_current())
        {
            stuck.cause = Some("the process is exiting".into());
            stuck.written_poll.note(job_id, JobState::HandingBack);
            log_for!(
                stuck.written_poll,
                warn,
                job_id,
                "a job was assigned but not delivered to its runner; handing it back"
            );
            runtime.spawn(stuck.hand_back(hand_back, id, token));
        }
    }
}

/// An undelivered job. However this is dropped, it is logged as stuck unless GitLab took it back.
struct Stuck {
    written_poll: WrittenPoll,
    job_id: Option<NonZeroU64>,
    /// Why it was not handed back.
    cause: Option<String>,
}

impl Stuck {
    async fn hand_back(mut self, hand_back: HandBack, id: NonZeroU64, token: String) {
        self.cause = hand_back
            .send(id, &token)
            .await
            .err()
            .map(|e| e.to_string());
        let metrics = &self.written_poll.metrics.poll;
        match self.cause {
            None => metrics.handed_back.inc(),
            Some(_) => metrics.hand_back_errors.inc(),
        }
    }
}

impl Drop for Stuck {
    fn drop(&mut self) {
        let (poll, job_id) = (&self.written_poll, self.job_id);
        let Some(error) = &self.cause else {
            poll.note(job_id, JobState::HandedBack);
            return log_for!(poll, warn, job_id, "handed a job back, for GitLab to retry");
        };
        poll.note(job_id, JobState::Undelivered);
        log_for!(
            poll,
            error,
            job_id,
            error,
            "a job was assigned but not delivered to its runner, and not handed back; retry it, or \
             it stays running until GitLab times it out"
        );
    }
}

/// The top-level `id` and `token` of a job's description.
#[derive(Default)]
struct Identity {
    id: Option<NonZeroU64>,
    token: Option<String>,
}

impl Identity {
    /// Stops once it has both, so that it also reads a description that was cut short.
    fn read(description: &[u8]) -> Self {
        // Digits at the very end are a number that was cut, and would name another job.
        let digits = description.iter().rev().take_while(|b| b.is_ascii_digit());
        let description = &description[..description.len() - digits.count()];
        let mut identity = Self::default();
        let _ = serde_json::Deserializer::from_slice(description).deserialize_map(&mut identity);
        identity
    }
}

impl<'de> Visitor<'de> for &mut Identity {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a job")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while self.id.is_none() || self.token.is_none() {
            match fields.next_key::<String>()?.as_deref() {
                Some("id") if self.id.is_none() => self.id = Some(fields.next_value()?),
                Some("token") if self.token.is_none() => self.token = Some(fields.next_value()?),
                Some(_) => drop(fields.next_value::<IgnoredAny>()?),
                None => break,
            }
        }
        Ok(())
    }
}

/// A description that is cut short may name no job, but never another.
#[cfg(any(test, fuzzing))]
pub fn fuzz(description: &[u8]) {
    let whole = Identity::read(description);
    for length in 0..description.len() {
        let cut = Identity::read(&description[..length]);
        assert!(cut.id.is_none() || cut.id == whole.id);
        assert!(cut.token.is_none() || cut.token == whole.token);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_and_token_are_the_top_level_ones_even_in_a_cut_description() {
        let read = |text: &str| {
            let Identity { id, token } = Identity::read(text.as_bytes());
            (id.map(NonZeroU64::get), token)
        };
        let nested = r#"{"job_info":{"id":1,"token":"no"},"#;
        let cut = read(&format!(r#"{nested}"id":42,"token":"se"#));
        assert_eq!(cut, (Some(42), None));
        let whole = read(&format!(r#"{nested}"token":"secret","id":42,"st"#));
        assert_eq!(whole, (Some(42), Some("secret".into())));
        assert_eq!(read(r#"{"job_info":{"id":1}}"#), (None, None));
        assert_eq!(read("<html>"), (None, None));
        assert_eq!(read(r#"{"id":4"#), (None, None));
        assert_eq!(read(r#"{"id":42,"id":43}"#), (Some(42), None));
    }
}
