//! How long a connection stays in hyper in the hope of another request.
//!
//! hyper's header timeout measures it, since that is the only way to learn that hyper is between
//! requests. Whatever hyper has buffered is lost when it is taken apart, so this timer does not
//! fire while the last response is unflushed. It fires early when the budget cannot take
//! hyper's buffers, which no request pays for while hyper waits for a head, or the rest of one.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use hyper::rt::{Sleep, Timer};

use crate::{
    memory::{Ceiling, Charge},
    server::{client::Context as Shared, traffic::Traffic},
};

pub const QUIET: Duration = Duration::from_millis(100);
/// What hyper holds for a connection with small requests.
const HYPER_BYTES: usize = 20 * 1024;

pub struct QuietTimer {
    pub traffic: Arc<Traffic>,
    pub context: Arc<Shared>,
}

impl Timer for QuietTimer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn Sleep>> {
        self.sleep_until(Instant::now() + duration)
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn Sleep>> {
        Box::pin(QuietSleep {
            sleep: Box::pin(tokio::time::sleep_until(deadline.into())),
            traffic: self.traffic.clone(),
            memory: self.context.process.budget.nothing(),
            request_bytes: 0,
            largest_head: self.context.header_bytes as usize,
        })
    }

    fn reset(&self, sleep: &mut Pin<Box<dyn Sleep>>, deadline: Instant) {
        match sleep.as_mut().downcast_mut_pin::<QuietSleep>() {
            Some(mut quiet) => {
                quiet.sleep.as_mut().reset(deadline.into());
                quiet.request_bytes = 0;
            }
            None => *sleep = self.sleep_until(deadline),
        }
    }
}

struct QuietSleep {
    sleep: Pin<Box<tokio::time::Sleep>>,
    traffic: Arc<Traffic>,
    memory: Charge,
    /// Of the head that has begun, and of the request before it, to which the buffer has grown.
    request_bytes: usize,
    largest_head: usize,
}

impl QuietSleep {
    fn has_memory(&mut self) -> bool {
        self.request_bytes += self.traffic.take_read();
        // The buffer grows by doubling.
        let buffer = 2 * self.request_bytes.min(self.largest_head);
        self.memory
            .try_resize(Ceiling::Parking, HYPER_BYTES + buffer)
    }
}

impl Future for QuietSleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if !self.has_memory() && !self.traffic.is_unflushed() {
            return Poll::Ready(());
        }
        match self.sleep.as_mut().poll(cx) {
            Poll::Ready(()) if self.traffic.is_unflushed() => {
                self.sleep.as_mut().reset((Instant::now() + QUIET).into());
                self.poll(cx)
            }
            poll => poll,
        }
    }
}

impl Sleep for QuietSleep {}
