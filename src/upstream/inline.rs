//! Runs hyper's future for an upstream connection inside the task that waits for it.
//!
//! With a task of its own, every request and every answer would cost a switch between tasks.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll, Wake, Waker},
};

use futures_util::task::AtomicWaker;
use tokio::runtime::Handle;

/// After so many, the rest of the task gets its turn.
const ROUNDS: usize = 4;

/// Nothing happens on the connection between two calls, until it is [spawned](Self::spawn).
pub struct Inline {
    /// `None` once it has ended, or has a task of its own.
    connection: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
    signal: Arc<Signal>,
    waker: Waker,
}

/// Stands between hyper and the task, so that hyper's channels do not wake a task that is running.
struct Signal {
    is_woken: AtomicBool,
    /// Set only while the task waits.
    task: AtomicWaker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        self.task.wake();
    }
}

impl Inline {
    pub fn new(connection: impl Future<Output = ()> + Send + Sync + 'static) -> Self {
        let signal = Arc::new(Signal {
            is_woken: true.into(),
            task: AtomicWaker::new(),
        });
        Self {
            connection: Some(Box::pin(connection)),
            waker: signal.clone().into(),
            signal,
        }
    }

    /// Awaits something that the connection must bring about.
    pub async fn until<T>(&mut self, awaited: impl Future<Output = T>) -> T {
        let mut awaited = pin!(awaited);
        poll_fn(|cx| self.poll_until(cx, |cx| awaited.as_mut().poll(cx))).await
    }

    pub fn poll_until<T>(
        &mut self,
        cx: &mut Context<'_>,
        mut awaited: impl FnMut(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        for _ in 0..ROUNDS {
            self.signal.task.take();
            if let Poll::Ready(output) = awaited(&mut Context::from_waker(&self.waker)) {
                return Poll::Ready(output);
            }
            if !self.catch_up() {
                self.signal.task.register(cx.waker());
                if !self.signal.is_woken.load(SeqCst) {
                    return Poll::Pending;
                }
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Lets the connection deal with whatever has happened since it last ran. False if nothing has.
    pub fn catch_up(&mut self) -> bool {
        let is_woken = self.signal.is_woken.swap(false, SeqCst);
        let cx = &mut Context::from_waker(&self.waker);
        self.connection
            .take_if(|connection| is_woken && connection.as_mut().poll(cx).is_ready());
        is_woken
    }

    /// Gives the connection a task, for when it has work to do while nobody waits for it.
    pub fn spawn(&mut self) {
        if let (Some(connection), Ok(runtime)) = (self.connection.take(), Handle::try_current()) {
            runtime.spawn(connection);
        }
    }
}

impl Drop for Inline {
    /// hyper ends a connection in good order, with TLS's `close_notify`.
    fn drop(&mut self) {
        self.spawn();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use tokio::sync::oneshot;

    use super::*;

    #[derive(Default)]
    struct Task(AtomicUsize);

    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
        }
    }

    #[test]
    fn the_task_is_woken_by_the_peer_and_not_by_its_own_connection() {
        let ((peer, socket), (answer, mut answered)) = (oneshot::channel(), oneshot::channel());
        let mut inline = Inline::new(async { answer.send(socket.await.unwrap()).unwrap() });
        let task = Arc::new(Task::default());
        let waker = task.clone().into();
        let cx = &mut Context::from_waker(&waker);
        let mut poll = || inline.poll_until(cx, |cx| Pin::new(&mut answered).poll(cx));

        assert!(poll().is_pending());
        peer.send(204).unwrap();
        assert_eq!(task.0.load(SeqCst), 1);
        assert_eq!((poll(), task.0.load(SeqCst)), (Poll::Ready(Ok(204)), 1));
    }

    #[tokio::test]
    async fn a_connection_that_nobody_holds_runs_to_its_end() {
        let (end, ended) = oneshot::channel();
        drop(Inline::new(async { end.send(()).unwrap() }));
        assert_eq!(ended.await, Ok(()));
    }
}
