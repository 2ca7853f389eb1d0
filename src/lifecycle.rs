//! The phases of a drain, and the guards that count work in flight.

use std::{
    fmt,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst},
    },
};

use tokio::sync::Notify;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Serving,
    /// Readiness fails and no poll is held, but the listeners stay open.
    Draining,
    /// The listeners close. A request that is already on its way is still taken.
    Closing,
    /// Connections on which no request has arrived are closed.
    Finishing,
    /// The deadline is near. A job that is still unsent is given up, so that it can be handed back.
    GivingUp,
}

/// What the exit waits for.
#[derive(Clone, Copy)]
pub enum Work {
    Listener,
    Connection,
    ForwardedPoll,
}

#[derive(Default)]
pub struct Lifecycle {
    phase: AtomicU8,
    /// One for each phase, so that a drain does not wake every idle connection.
    entered: [Notify; 5],
    in_flight: [AtomicUsize; 3],
    finished: Notify,
}

impl Lifecycle {
    pub fn has_reached(&self, phase: Phase) -> bool {
        self.phase.load(SeqCst) >= phase as u8
    }

    pub fn is_draining(&self) -> bool {
        self.has_reached(Phase::Draining)
    }

    pub fn enter(&self, phase: Phase) {
        self.phase.fetch_max(phase as u8, SeqCst);
        self.entered[..=phase as usize]
            .iter()
            .for_each(Notify::notify_waiters);
    }

    pub async fn reached(&self, phase: Phase) {
        // Made before the check, so that a change in between is not missed.
        let entered = self.entered[phase as usize].notified();
        if !self.has_reached(phase) {
            entered.await;
        }
    }

    pub fn begin(self: &Arc<Self>, work: Work) -> InFlight {
        self.in_flight[work as usize].fetch_add(1, SeqCst);
        InFlight {
            lifecycle: self.clone(),
            work,
        }
    }

    pub fn count(&self, work: Work) -> usize {
        self.in_flight[work as usize].load(SeqCst)
    }

    /// Resolves once nothing is in flight.
    pub async fn finished(&self) {
        // Each kind of work is begun only by the kind before it, so this order misses none.
        for work in [Work::Listener, Work::Connection, Work::ForwardedPoll] {
            loop {
                let finished = pin!(self.finished.notified());
                if self.count(work) == 0 {
                    break;
                }
                finished.await;
            }
        }
    }

    pub fn unfinished(&self) -> Unfinished {
        Unfinished {
            connections: self.count(Work::Connection),
            forwarded_polls: self.count(Work::ForwardedPoll),
        }
    }
}

/// Holds up the exit until it is dropped.
pub struct InFlight {
    lifecycle: Arc<Lifecycle>,
    work: Work,
}

impl Drop for InFlight {
    fn drop(&mut self) {
        if self.lifecycle.in_flight[self.work as usize].fetch_sub(1, SeqCst) == 1 {
            self.lifecycle.finished.notify_waiters();
        }
    }
}

/// What the drain deadline cut.
pub struct Unfinished {
    pub connections: usize,
    pub forwarded_polls: usize,
}

impl fmt::Display for Unfinished {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the drain timed out and cut {} connection(s) with a request in flight \
             and {} forwarded poll(s)",
            self.connections, self.forwarded_polls,
        )?;
        if self.forwarded_polls > 0 {
            f.write_str(", each of which may have stranded a job")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, poll};

    use super::*;

    #[tokio::test]
    async fn a_later_phase_implies_the_earlier_ones() {
        let lifecycle = Lifecycle::default();
        let mut draining = pin!(lifecycle.reached(Phase::Draining));
        assert!(poll!(&mut draining).is_pending());

        lifecycle.enter(Phase::Closing);
        lifecycle.enter(Phase::Serving);
        assert!(poll!(draining).is_ready());
        assert!(lifecycle.reached(Phase::Closing).now_or_never().is_some());
        assert!(lifecycle.reached(Phase::Finishing).now_or_never().is_none());
    }

    #[tokio::test]
    async fn a_forwarded_poll_holds_the_exit_after_its_connection_is_gone() {
        let lifecycle = Arc::new(Lifecycle::default());
        let connection = lifecycle.begin(Work::Connection);
        let mut finished = pin!(lifecycle.finished());
        assert!(poll!(&mut finished).is_pending());

        let forwarded = lifecycle.begin(Work::ForwardedPoll);
        drop(connection);
        assert!(poll!(&mut finished).is_pending());
        drop(forwarded);
        assert!(poll!(finished).is_ready());
    }
}
