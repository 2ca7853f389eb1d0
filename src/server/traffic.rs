//! What can be seen of a connection while hyper holds it.
//!
//! This is the one place where a job becomes *delivered*, on every protocol: hyper has taken the
//! last byte of its [`Chunk`], and a flush has since brought that byte to the socket.

use std::{
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicUsize,
            Ordering::{Relaxed, SeqCst},
        },
    },
    time::Duration,
};

use bytes::{Buf, Bytes};
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    task::yield_now,
    time::{sleep, timeout},
};

use crate::{
    lifecycle::{Lifecycle, Phase},
    poll::{Job, Runner},
};

/// How long a poll waits for its connection to be read. A busy one may never be read to its end.
const CATCH_UP: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Traffic {
    is_unflushed: AtomicBool,
    has_moved: AtomicBool,
    read: AtomicUsize,
    /// Jobs that hyper has taken whole, and that the next flush delivers.
    taken: Mutex<Vec<Job>>,
    /// Jobs that it has yet to take whole.
    unsent_jobs: AtomicUsize,
    reader: AtomicWaker,
    is_catch_up_wanted: AtomicBool,
    caught_up: Notify,
}

impl Traffic {
    /// Whether hyper still holds bytes that it has tried to write.
    pub fn is_unflushed(&self) -> bool {
        self.is_unflushed.load(Relaxed)
    }

    /// Whether anything was written since the last call.
    pub fn has_moved(&self) -> bool {
        self.has_moved.swap(false, Relaxed)
    }

    /// How many bytes hyper has read since the last call.
    pub fn take_read(&self) -> usize {
        self.read.swap(0, Relaxed)
    }

    pub fn on_read(&self, bytes: usize) {
        self.read.fetch_add(bytes, Relaxed);
    }

    pub fn on_write_attempt(&self) {
        self.is_unflushed.store(true, Relaxed);
    }

    pub fn on_written(&self) {
        self.has_moved.store(true, Relaxed);
    }

    pub fn on_flushed(&self) {
        self.is_unflushed.store(false, Relaxed);
        self.taken.lock().drain(..).for_each(Job::delivered);
    }

    /// hyper has dealt with all that it read, and waits for more. `is_silent` asks the kernel.
    pub fn on_read_pending(&self, reader: &std::task::Waker, is_silent: impl FnOnce() -> bool) {
        self.reader.register(reader);
        if self.is_catch_up_wanted.load(SeqCst) && is_silent() {
            self.is_catch_up_wanted.store(false, SeqCst);
            self.caught_up.notify_waiters();
        }
    }

    /// Resolves when the connection must be dropped, so that a job on it can be handed back.
    pub async fn given_up(&self, lifecycle: &Lifecycle) {
        lifecycle.reached(Phase::GivingUp).await;
        // A job that has only just come gets a moment.
        loop {
            let had_job = self.unsent_jobs.load(Relaxed) > 0;
            sleep(CATCH_UP).await;
            if had_job && self.unsent_jobs.load(Relaxed) > 0 {
                return;
            }
        }
    }

    /// Lets hyper hear all that the client has sent. If it has left, hyper drops the caller.
    pub async fn catch_up(&self) {
        let caught_up = self.caught_up.notified();
        self.is_catch_up_wanted.store(true, SeqCst);
        self.reader.wake();
        let _ = timeout(CATCH_UP, caught_up).await;
        // hyper looks for a reset only after it has found the caller pending.
        yield_now().await;
    }
}

/// A runner whose poll waits inside hyper, which drops the poll's future if the runner leaves.
impl Runner for &Traffic {
    fn departure(&mut self) -> impl Future<Output = ()> {
        std::future::pending()
    }

    async fn has_left(&self) -> bool {
        self.catch_up().await;
        false
    }
}

/// A job on its way to a connection's socket.
pub struct OutgoingJob {
    job: Option<Job>,
    traffic: Arc<Traffic>,
}

impl OutgoingJob {
    pub fn new(job: Job, traffic: &Arc<Traffic>) -> Box<Self> {
        traffic.unsent_jobs.fetch_add(1, Relaxed);
        Box::new(Self {
            job: Some(job),
            traffic: traffic.clone(),
        })
    }

    fn taken(&mut self) {
        if let Some(mut job) = self.job.take() {
            job.may_arrive();
            self.traffic.taken.lock().push(job);
        }
    }
}

impl Drop for OutgoingJob {
    fn drop(&mut self) {
        self.traffic.unsent_jobs.fetch_sub(1, Relaxed);
    }
}

/// A piece of a response's body.
#[derive(Default)]
pub struct Chunk {
    bytes: Bytes,
    /// The job of which this is the last piece.
    pub job: Option<Box<OutgoingJob>>,
    /// Dropped when hyper is done with the chunk.
    receipt: Option<oneshot::Sender<()>>,
}

impl Chunk {
    pub fn new(bytes: Bytes) -> Self {
        Self {
            bytes,
            ..Self::default()
        }
    }

    /// Resolves, with an error, once hyper has written the chunk or given it up.
    pub fn receipt(&mut self) -> oneshot::Receiver<()> {
        let (receipt, received) = oneshot::channel();
        self.receipt = Some(receipt);
        received
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.remaining()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        if self.bytes.is_empty() {
            if let Some(mut job) = self.job.take() {
                job.taken();
            }
            self.receipt = None;
        }
    }
}
