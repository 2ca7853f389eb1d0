//! How long a connection stays in hyper in the hope of another request.
//!
//! hyper's header timeout measures it, since that is the only way to learn that hyper is between
//! requests. Whatever hyper has buffered is lost when it is taken apart, so this timer does not
//! fire while the last response is unflushed.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use hyper::rt::{Sleep, Timer};

use crate::server::traffic::Traffic;

pub const WARM: Duration = Duration::from_millis(100);

pub struct WhenFlushed(pub Arc<Traffic>);

impl Timer for WhenFlushed {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn Sleep>> {
        self.sleep_until(Instant::now() + duration)
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn Sleep>> {
        Box::pin(Cooling {
            sleep: Box::pin(tokio::time::sleep_until(deadline.into())),
            traffic: self.0.clone(),
        })
    }

    fn reset(&self, sleep: &mut Pin<Box<dyn Sleep>>, deadline: Instant) {
        match sleep.as_mut().downcast_mut_pin::<Cooling>() {
            Some(mut cooling) => cooling.sleep.as_mut().reset(deadline.into()),
            None => *sleep = self.sleep_until(deadline),
        }
    }
}

struct Cooling {
    sleep: Pin<Box<tokio::time::Sleep>>,
    traffic: Arc<Traffic>,
}

impl Future for Cooling {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        match self.sleep.as_mut().poll(cx) {
            Poll::Ready(()) if self.traffic.is_unflushed() => {
                self.sleep.as_mut().reset((Instant::now() + WARM).into());
                self.poll(cx)
            }
            poll => poll,
        }
    }
}

impl Sleep for Cooling {}
