//! Bounds the polls in flight to the jobs pool. One new job ticks every runner that could take it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};

use super::fair_queue::{FairQueue, Flow, Place};
use crate::{config::GateSettings, telemetry::Metrics};

pub struct Gate {
    settings: GateSettings,
    state: Mutex<State>,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct State {
    busy: usize,
    queue: FairQueue<oneshot::Sender<Permit>>,
}

impl Gate {
    pub fn new(settings: GateSettings, metrics: Arc<Metrics>) -> Arc<Self> {
        metrics.poll.gate.limit.set(settings.concurrency as f64);
        metrics.poll.gate.queue_limit.set(settings.queue as f64);
        metrics
            .poll
            .gate
            .queue_timeout
            .set(settings.wait.as_secs_f64());
        Arc::new(Self {
            settings,
            state: Mutex::default(),
            metrics,
        })
    }

    /// `None` if the poll is shed: the queue is full, or the wait ran out.
    pub async fn enter(self: &Arc<Self>, flow: Flow) -> Option<Permit> {
        let GateSettings {
            concurrency,
            queue,
            wait,
        } = self.settings;
        let metrics = &self.metrics.poll.gate;
        let arrived = Instant::now();
        let (admit, admitted) = oneshot::channel();
        let place = self.with(|state| {
            if concurrency == 0 || state.busy < concurrency {
                state.busy += 1;
                return None;
            }
            let place = state.queue.push(flow, admit);
            if state.queue.len() > queue {
                state.queue.shed();
            }
            Some(place)
        });
        let permit = match place.map(|place| Queued {
            gate: self,
            place,
            admitted,
        }) {
            None => Ok(Permit(self.clone())),
            Some(mut queued) => match timeout(wait, &mut queued.admitted).await {
                Ok(permit) => permit.map_err(|_| &metrics.overflows),
                Err(_) => Err(&metrics.timeouts),
            },
        };
        metrics
            .waiting_seconds
            .observe(arrived.elapsed().as_secs_f64());
        permit.inspect_err(|cause| cause.inc()).ok()
    }

    fn with<T>(&self, step: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = step(&mut state);
        self.metrics.poll.gate.busy.set(state.busy as f64);
        self.metrics.poll.gate.waiting.set(state.queue.len() as f64);
        result
    }
}

/// Leaves the queue before it stops listening, so that permits are rarely offered to the absent.
struct Queued<'a> {
    gate: &'a Gate,
    place: Place,
    admitted: oneshot::Receiver<Permit>,
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.gate.with(|state| state.queue.remove(self.place));
    }
}

/// A place in flight. Dropping it passes the place to the next in the queue.
pub struct Permit(Arc<Gate>);

impl Drop for Permit {
    fn drop(&mut self) {
        let next = self.0.with(|state| {
            let next = state.queue.pop();
            state.busy -= usize::from(next.is_none());
            next
        });
        if let Some(next) = next {
            // If that poll has just left, the permit is dropped again and so moves on.
            let _ = next.send(Permit(self.0.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::poll;

    use super::*;
    use crate::poll::fair_queue::Lane;

    const WAIT: Duration = Duration::from_secs(10);

    fn gate(queue: usize) -> Arc<Gate> {
        Gate::new(
            GateSettings {
                concurrency: 1,
                queue,
                wait: WAIT,
            },
            Arc::default(),
        )
    }

    fn flow() -> Flow {
        Flow {
            lane: Lane::Known,
            token: None,
            client: None,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_queue_sheds_at_once_and_a_long_wait_later() {
        let (gate, start) = (gate(1), Instant::now());
        let _inside = gate.enter(flow()).await.unwrap();
        let mut waiting = Box::pin(gate.enter(flow()));
        assert!(poll!(&mut waiting).is_pending());

        assert!(gate.enter(flow()).await.is_none());
        assert_eq!(start.elapsed(), Duration::ZERO);
        assert!(waiting.await.is_none());
        assert_eq!(start.elapsed(), WAIT);
    }

    #[tokio::test(start_paused = true)]
    async fn a_place_given_to_a_poll_that_leaves_moves_on() {
        let gate = gate(2);
        let inside = gate.enter(flow()).await.unwrap();
        let (mut first, mut second) = (Box::pin(gate.enter(flow())), Box::pin(gate.enter(flow())));
        assert!(poll!(&mut first).is_pending() && poll!(&mut second).is_pending());

        drop(inside);
        drop(first);
        drop(second.await.unwrap());
        assert_eq!(gate.state.lock().busy, 0);
    }
}
