//! One poll's hold on the scheduler, from its arrival until nothing more can happen to it or its job.

use std::{
    future::poll_fn,
    mem,
    num::{NonZeroU8, NonZeroU64},
    sync::Arc,
    task::{Poll, Waker},
};

use tokio::time::Instant;

use super::{Driver, State};
use crate::{
    poll::scheduler::{Finding, PollId, Timing, Verdict},
    telemetry::{CLIENT_LEFT, JobState, Outcome, Reason, runners::PollEnd},
};

/// Tells the scheduler of the poll's departure when it is dropped, as hyper may do at any time.
pub struct Ticket {
    driver: Arc<Driver>,
    poll: PollId,
}

#[derive(Default)]
pub struct Mailbox {
    /// The verdicts that are yet to be read, oldest first. There are never more.
    verdicts: [Option<Verdict>; 2],
    delivered: Option<Instant>,
    waker: Option<Waker>,
    pub rule: Option<NonZeroU8>,
    /// The rest is for the note on the poll's manager.
    reason: Option<Reason>,
    has_searched: bool,
    is_noted: bool,
}

impl Mailbox {
    /// Returns the poll's task, to be woken.
    pub fn deliver(&mut self, verdict: Verdict, now: Instant) -> Option<Waker> {
        if let Verdict::Queue(reason) = verdict {
            self.reason = Some(reason);
        }
        self.verdicts[usize::from(self.verdicts[0].is_some())] = Some(verdict);
        self.delivered = Some(now);
        self.waker.take()
    }
}

impl Ticket {
    pub(super) fn new(driver: Arc<Driver>, poll: PollId) -> Self {
        Self { driver, poll }
    }

    /// The next one. May be dropped and begun again.
    pub fn verdict(&self) -> impl Future<Output = Verdict> {
        poll_fn(|cx| {
            let mailbox = &mut self.driver.state.lock().mailboxes[self.poll.index()];
            let Some(verdict) = mailbox.verdicts[0].take() else {
                mailbox.waker = Some(cx.waker().clone());
                return Poll::Pending;
            };
            mailbox.verdicts.swap(0, 1);
            if let (Verdict::Wake(_), Some(delivered)) = (verdict, mailbox.delivered) {
                let latencies = &self.driver.process.metrics.poll.wake_seconds;
                latencies.observe(delivered.elapsed().as_secs_f64());
            }
            Poll::Ready(verdict)
        })
    }

    /// Ends the poll's search, which gives up its place in the gate.
    pub fn on_answer(&self, finding: &Finding, timing: Option<Timing>) {
        self.driver.step_with_state(|state, now| {
            state.mailboxes[self.poll.index()].has_searched = *finding != Finding::Unsent;
            state.scheduler.on_answer(self.poll, finding, timing, now);
        });
    }

    /// Returns the rule that held the poll back, if any did.
    pub fn note_end(&self, outcome: Outcome, status: u16) -> Option<NonZeroU8> {
        let mut state = self.driver.state.lock();
        // It is noted when it is dropped, by which time any search that it began has ended.
        if outcome != Outcome::RunnerLeft {
            self.note(&mut state, outcome, status);
        }
        state.mailboxes[self.poll.index()].rule
    }

    fn note(&self, state: &mut State, outcome: Outcome, status: u16) {
        let mailbox = &mut state.mailboxes[self.poll.index()];
        let is_first = !mem::replace(&mut mailbox.is_noted, true);
        if let Some(manager) = state.scheduler.manager_of(self.poll).filter(|_| is_first) {
            let directory = &mut state.scheduler.directory;
            let end = PollEnd {
                at: directory.moment(Instant::now()),
                status,
                outcome,
                reason: mailbox.reason,
            };
            directory.note_end(manager, end, mailbox.has_searched);
        }
    }

    pub fn note_job(&self, id: NonZeroU64, state: JobState) {
        self.driver.step(|scheduler, now| {
            if let Some(manager) = scheduler.manager_of(self.poll) {
                scheduler.directory.note_job(manager, id, state, now);
            }
        });
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.driver.step_with_state(|state, now| {
            self.note(state, Outcome::RunnerLeft, CLIENT_LEFT);
            state.scheduler.on_departure(self.poll, now);
            state.mailboxes[self.poll.index()] = Mailbox::default();
        });
    }
}
