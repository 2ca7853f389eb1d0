//! Runs the steps of TLS handshakes away from the threads that serve.
//!
//! One RSA signature takes milliseconds. A few thousand of them in the runtime's own queue would
//! keep probes, Redis and wake-ups waiting for seconds.

use std::{
    io,
    num::NonZeroUsize,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    thread,
    time::Duration,
};

use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    task::spawn_blocking,
    time::timeout,
};

pub struct Signers {
    first_steps: Arc<Semaphore>,
    /// A queue apart, so that a handshake that has cost its signature does not wait again.
    later_steps: Arc<Semaphore>,
}

pub struct Turn(#[expect(dead_code, reason = "held until it is dropped")] OwnedSemaphorePermit);

#[derive(Default)]
struct Readiness(Notify);

impl Wake for Readiness {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl Signers {
    pub fn for_each_core() -> Self {
        Self::new(thread::available_parallelism().map_or(1, NonZeroUsize::get))
    }

    fn new(threads: usize) -> Self {
        Self {
            first_steps: Semaphore::new(threads).into(),
            later_steps: Semaphore::new(threads).into(),
        }
    }

    /// `None` if those ahead in the queue take longer than `patience`.
    pub async fn turn(&self, patience: Duration) -> Option<Turn> {
        let permit = timeout(patience, self.first_steps.clone().acquire_owned());
        permit.await.ok()?.ok().map(Turn)
    }

    /// Polls `handshake` only on other threads, and holds none while the client is silent. Any
    /// step may sign, since a client can be asked for a second hello.
    pub async fn run<T, F>(&self, mut turn: Turn, mut handshake: F) -> io::Result<T>
    where
        T: Send + 'static,
        F: Future<Output = io::Result<T>> + Unpin + Send + 'static,
    {
        let readiness = Arc::new(Readiness::default());
        loop {
            let waker = Waker::from(readiness.clone());
            let step = spawn_blocking(move || {
                let _turn = turn;
                let progress = Pin::new(&mut handshake).poll(&mut Context::from_waker(&waker));
                (progress, handshake)
            });
            handshake = match step.await? {
                (Poll::Ready(outcome), _) => return outcome,
                (Poll::Pending, handshake) => handshake,
            };
            readiness.0.notified().await;
            let permit = self.later_steps.clone().acquire_owned().await;
            turn = Turn(permit.map_err(io::Error::other)?);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::poll;
    use tokio::sync::oneshot;

    use super::*;

    const LONG: Duration = Duration::from_secs(60);

    /// The test's runtime has one thread, which a step that ran on it would block for good.
    #[tokio::test]
    async fn a_slow_step_leaves_the_runtime_free_and_the_next_handshake_gives_up() {
        let signers = Signers::new(1);
        let (finish, finished) = mpsc::channel();
        let slow = Box::pin(async move { Ok(finished.recv_timeout(LONG)) });
        let mut first = Box::pin(signers.run(signers.turn(LONG).await.unwrap(), slow));
        assert!(poll!(&mut first).is_pending());

        assert!(signers.turn(Duration::from_millis(1)).await.is_none());
        finish.send(()).unwrap();
        assert_eq!(first.await.unwrap(), Ok(()));
    }

    #[tokio::test]
    async fn a_handshake_that_waits_for_its_client_holds_no_turn_and_does_not_queue_again() {
        let signers = Signers::new(1);
        let (answer, answered) = oneshot::channel();
        let waiting = Box::pin(async move { Ok(answered.await) });
        let mut first = Box::pin(signers.run(signers.turn(LONG).await.unwrap(), waiting));
        assert!(poll!(&mut first).is_pending());

        let _second = signers.turn(LONG).await.unwrap();
        answer.send(()).unwrap();
        assert_eq!(first.await.unwrap(), Ok(()));
    }
}
