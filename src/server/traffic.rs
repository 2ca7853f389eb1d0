//! What can be seen of a connection while hyper holds it.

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

use futures_util::task::AtomicWaker;
use tokio::{sync::Notify, task::yield_now, time::timeout};

use super::delivery::Deliveries;
use crate::poll::Caller;

/// How long a poll waits for its connection to be read. A busy one may never be read to its end.
const CATCH_UP: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Traffic {
    is_unflushed: AtomicBool,
    has_moved: AtomicBool,
    read: AtomicUsize,
    pub deliveries: Arc<Deliveries>,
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
        self.deliveries.on_flushed();
    }

    /// hyper has dealt with all that it read, and waits for more. `is_silent` asks the kernel.
    pub fn on_read_pending(&self, reader: &std::task::Waker, is_silent: impl FnOnce() -> bool) {
        self.reader.register(reader);
        if self.is_catch_up_wanted.load(SeqCst) && is_silent() {
            self.is_catch_up_wanted.store(false, SeqCst);
            self.caught_up.notify_waiters();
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

/// For a poll that waits inside hyper, which drops the poll's future if its caller leaves.
impl Caller for &Traffic {
    fn departure(&mut self) -> impl Future<Output = ()> {
        std::future::pending()
    }

    async fn has_left(&self) -> bool {
        self.catch_up().await;
        false
    }
}
