//! A runner's polls on the wire: a kept-alive connection for each, and the hang-ups.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::Response;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::caller::Caller;
use super::options::Habits;
use super::tally::{HangUp, Record};
use super::wire;
use crate::Manager;
use crate::net::Target;

/// Takes one runner's polls to whatever answers them.
pub trait Poller: Send + Sync + 'static {
    /// The final answer, or none after a transport error.
    fn poll(
        &self,
        last_update: Option<String>,
    ) -> impl Future<Output = Option<Response<Bytes>>> + Send;
}

pub(super) struct Http1 {
    pub target: Target,
    pub manager: Manager,
    pub habits: Habits,
    pub record: Arc<Record>,
    pub rng: Mutex<fastrand::Rng>,
    pub idle: Mutex<Vec<Caller>>,
}

impl Http1 {
    /// How long the next poll waits before it hangs up.
    fn patience(&self) -> Duration {
        let mut rng = self.rng.lock();
        match self.habits.hang_up_within {
            Some(most) if rng.f64() < self.habits.hang_up_share => most.mul_f64(rng.f64()),
            _ => Duration::MAX,
        }
    }
}

impl Poller for Http1 {
    async fn poll(&self, last_update: Option<String>) -> Option<Response<Bytes>> {
        let connect = || Caller::new(&self.target, &self.record, |tally| &mut tally.polls);
        let mut caller = self.idle.lock().pop().unwrap_or_else(connect);
        let request = wire::poll(&caller.client, &self.manager, last_update.as_deref()).ok()?;
        let sent_at = Instant::now();
        self.record.tally.lock().open_polls += 1;
        let outcome = timeout(self.patience(), caller.send(request)).await;
        if outcome.is_err() {
            caller.client.hang_up().await;
            self.record.hang_ups.lock().push(HangUp {
                manager: self.manager.clone(),
                sent_at,
                at: Instant::now(),
            });
        }
        self.record.tally.lock().open_polls -= 1;
        self.idle.lock().push(caller);
        outcome.ok().flatten()
    }
}
