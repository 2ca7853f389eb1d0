//! The jobs on their way to one connection's socket.
//!
//! This is the one place where a job becomes *delivered*, on every protocol: hyper has taken the
//! last byte of its [`Chunk`](super::chunk::Chunk), and a flush has since brought it to the socket.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{
    lifecycle::{Lifecycle, Phase},
    poll::Assignment,
};

/// At the end of a drain, a job that has only just come gets this long to be written.
const LAST_CHANCE: Duration = Duration::from_millis(100);

/// Resolves when a job that is being sent from now on must be given up, so as to be handed back.
pub async fn overdue(lifecycle: &Lifecycle) {
    lifecycle.reached(Phase::GivingUp).await;
    sleep(LAST_CHANCE).await;
}

#[derive(Default)]
pub struct Deliveries {
    /// Jobs that hyper has taken whole, and that the next flush delivers.
    taken: Mutex<Vec<Assignment>>,
    /// Jobs that it has yet to take whole.
    unsent: AtomicUsize,
}

impl Deliveries {
    pub fn on_flushed(&self) {
        self.taken.lock().drain(..).for_each(Assignment::delivered);
    }

    /// Resolves when a job on the connection has had its last chance, and is still unsent.
    pub async fn given_up(&self, lifecycle: &Lifecycle) {
        lifecycle.reached(Phase::GivingUp).await;
        loop {
            let had_job = self.unsent.load(Relaxed) > 0;
            sleep(LAST_CHANCE).await;
            if had_job && self.unsent.load(Relaxed) > 0 {
                return;
            }
        }
    }
}

pub struct OutgoingJob {
    job: Option<Assignment>,
    deliveries: Arc<Deliveries>,
}

impl OutgoingJob {
    pub fn new(job: Assignment, deliveries: &Arc<Deliveries>) -> Box<Self> {
        deliveries.unsent.fetch_add(1, Relaxed);
        Box::new(Self {
            job: Some(job),
            deliveries: deliveries.clone(),
        })
    }

    pub fn taken(&mut self) {
        if let Some(mut job) = self.job.take() {
            job.may_arrive();
            self.deliveries.taken.lock().push(job);
        }
    }
}

impl Drop for OutgoingJob {
    fn drop(&mut self) {
        self.deliveries.unsent.fetch_sub(1, Relaxed);
    }
}
