//! Owning whatever job a poll gets, from the moment it is written until the job is accounted for.

use std::{mem, num::NonZeroU64, sync::Arc};

use bytes::Bytes;
use hyper::header::HeaderValue;
use tokio::runtime::Handle;
use tracing::{error, warn};

use super::{description::Identity, hand_back::HandBack};
use crate::{
    lifecycle::InFlight,
    memory::Charge,
    poll::driver::Ticket,
    telemetry::{JobState, Metrics, RunnerName, log::ESSENTIAL},
};

/// A hand-back's task and request. A full pod forwards no poll, which bounds how many there are.
const HAND_BACK_BYTES: usize = 8 * 1024;

/// However this is dropped, a job that was not delivered is handed back or else reported.
pub struct Assignment {
    state: State,
    /// The body of GitLab's answer, as far as it has come.
    pub body: Vec<u8>,
    pub memory: Charge,
    hand_back: Option<HandBack>,
    witness: Arc<Witness>,
}

enum State {
    /// GitLab may have assigned a job.
    Unanswered,
    /// GitLab has said 201.
    Receiving,
    Sending(Identity),
    /// There was no job, or it was delivered.
    Settled,
}

/// What it takes to tell of a job in the log, the metrics and the directory.
pub struct Witness {
    pub ticket: Arc<Ticket>,
    pub name: RunnerName,
    pub request_id: Option<HeaderValue>,
    pub metrics: Arc<Metrics>,
    /// Keeps the process from exiting before the job is accounted for.
    pub _in_flight: InFlight,
}

/// Logs a line that is among the last to be dropped, and that names the runner and the request.
macro_rules! log_for {
    ($witness:expr, $level:ident, $($rest:tt)+) => {
        $level!(
            target: ESSENTIAL,
            runner = $witness.name.runner.text(),
            system_id = $witness.name.system_id.text(),
            correlation_id = $witness.request_id.as_ref().and_then(|id| id.to_str().ok()),
            $($rest)+
        )
    };
}

impl Witness {
    fn note(&self, id: Option<NonZeroU64>, state: JobState) {
        id.inspect(|id| self.ticket.note_job(*id, state));
    }
}

impl Assignment {
    pub(super) fn new(witness: Witness, hand_back: Option<HandBack>, memory: Charge) -> Self {
        Self {
            state: State::Unanswered,
            body: Vec::new(),
            memory,
            hand_back,
            witness: witness.into(),
        }
    }

    /// Nothing was written after all, or GitLab has answered with no job.
    pub(super) fn on_no_job(&mut self) {
        self.state = State::Settled;
    }

    pub(super) fn on_job(&mut self) {
        self.state = State::Receiving;
    }

    /// Whether enough of a job has come to hand it back.
    pub(super) fn can_hand_back(&self) -> bool {
        let is_job = matches!(self.state, State::Receiving) && self.hand_back.is_some();
        is_job && Identity::read(&self.body).is_whole()
    }

    /// Ends the receiving, whether or not all has come.
    pub(super) fn take_body(&mut self) -> Bytes {
        if matches!(self.state, State::Receiving) {
            let identity = Identity::read(&self.body);
            self.witness.note(identity.id, JobState::Sending);
            self.state = State::Sending(identity);
        }
        mem::take(&mut self.body).into()
    }

    pub(super) fn has_job(&self) -> bool {
        matches!(self.state, State::Receiving | State::Sending(_))
    }

    pub fn job_id(&self) -> Option<NonZeroU64> {
        match &self.state {
            State::Sending(identity) => identity.id,
            _ => None,
        }
    }

    /// The last byte is on its way to the socket, so the runner may get the job whatever happens.
    /// A job that runs twice is worse than a stuck one, so from here on it is never handed back.
    pub fn may_arrive(&mut self) {
        self.hand_back = None;
    }

    /// The last byte was written to the socket. That is as much as can be known.
    pub fn delivered(mut self) {
        self.witness.note(self.job_id(), JobState::Delivered);
        self.state = State::Settled;
    }
}

impl Drop for Assignment {
    fn drop(&mut self) {
        self.take_body();
        let witness = &self.witness;
        let Identity { id: job_id, token } = match mem::replace(&mut self.state, State::Settled) {
            State::Sending(identity) => identity,
            State::Receiving | State::Settled => return,
            State::Unanswered => {
                witness.metrics.poll.unanswered.inc();
                return log_for!(
                    witness,
                    warn,
                    "a poll was written to GitLab and got no usable answer; if GitLab gave it a \
                     job, that job is stuck"
                );
            }
        };
        witness.metrics.poll.undelivered_jobs.inc();
        let mut undelivered = Undelivered {
            witness: witness.clone(),
            job_id,
            result: Err("it may have arrived, has no id or token, or poll.hand_back is off".into()),
        };
        if let (Some(hand_back), Some(id), Some(token), Ok(runtime)) =
            (self.hand_back.take(), job_id, token, Handle::try_current())
        {
            undelivered.result = Err("the process is exiting".into());
            witness.note(job_id, JobState::HandingBack);
            log_for!(
                witness,
                warn,
                job_id,
                "a job was assigned but not delivered to its runner; handing it back"
            );
            let mut memory = self.memory.beside();
            memory.add(HAND_BACK_BYTES);
            runtime.spawn(async move {
                undelivered.hand_back(hand_back, id, token).await;
                drop(memory);
            });
        }
    }
}

/// The end of an assignment whose job reached no runner. It is logged when this is dropped.
struct Undelivered {
    witness: Arc<Witness>,
    job_id: Option<NonZeroU64>,
    /// Whether it was handed back, or why not.
    result: Result<(), String>,
}

impl Undelivered {
    async fn hand_back(mut self, hand_back: HandBack, id: NonZeroU64, token: String) {
        self.result = hand_back.send(id, &token).await.map_err(|e| e.to_string());
        let metrics = &self.witness.metrics.poll;
        match self.result {
            Ok(()) => metrics.handed_back.inc(),
            Err(_) => metrics.hand_back_errors.inc(),
        }
    }
}

impl Drop for Undelivered {
    fn drop(&mut self) {
        let (witness, job_id) = (&self.witness, self.job_id);
        let Err(error) = &self.result else {
            witness.note(job_id, JobState::HandedBack);
            return log_for!(
                witness,
                warn,
                job_id,
                "handed a job back; GitLab retries it unless it has used up its retries, has \
                 retry: 0, or its user may not retry it"
            );
        };
        witness.note(job_id, JobState::Undelivered);
        log_for!(
            witness,
            error,
            job_id,
            error,
            "a job was assigned but not delivered to its runner, and not handed back; retry it, or \
             it stays running until GitLab times it out"
        );
    }
}
