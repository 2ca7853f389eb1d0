//! Bounds the polls in flight to the jobs pool. One new job ticks every runner that could take it.

mod bound;
mod fair_queue;

use std::{iter, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};

use self::{
    bound::Bound,
    fair_queue::{FairQueue, Place},
};
pub use self::{
    bound::Timing,
    fair_queue::{Flow, Lane},
};
use crate::{config::GateSettings, telemetry::Metrics};

pub struct Gate {
    state: Mutex<State>,
    metrics: Arc<Metrics>,
}

struct State {
    settings: GateSettings,
    bound: Bound,
    busy: usize,
    /// Those of the busy that count only towards the ceiling; see [`Permit::mark_slow`].
    slow: usize,
    queue: FairQueue<oneshot::Sender<Permit>>,
}

impl State {
    fn places(&self) -> usize {
        // Polls that may not wait at all would be shed at the lower bound.
        match self.settings.adaptive && !self.settings.wait.is_zero() {
            true => self.bound.places(self.settings.concurrency),
            false => self.settings.concurrency,
        }
    }

    /// The places that the bound withholds count as room in the queue.
    fn is_overflowing(&self) -> bool {
        let GateSettings {
            concurrency, queue, ..
        } = self.settings;
        concurrency != 0
            && self.queue.len() > queue.saturating_add(concurrency.saturating_sub(self.busy))
    }

    fn has_place(&self) -> bool {
        let ceiling = self.settings.concurrency;
        ceiling == 0 || (self.busy < ceiling && self.busy - self.slow < self.places())
    }
}

impl Gate {
    pub fn new(settings: GateSettings, metrics: Arc<Metrics>) -> Arc<Self> {
        let state = State {
            settings,
            bound: Bound::default(),
            busy: 0,
            slow: 0,
            queue: FairQueue::default(),
        };
        let gate = Arc::new(Self {
            state: Mutex::new(state),
            metrics,
        });
        gate.reconfigure(settings);
        gate
    }

    pub fn reconfigure(self: &Arc<Self>, settings: GateSettings) {
        let metrics = &self.metrics.poll.gate;
        metrics.limit.set(settings.concurrency as f64);
        metrics.queue_limit.set(settings.queue as f64);
        metrics.queue_timeout.set(settings.wait.as_secs_f64());
        self.with(|state| state.settings = settings);
    }

    /// `None` if the poll is shed: the queue is full, or the wait ran out.
    pub async fn enter(self: &Arc<Self>, flow: Flow, is_woken: bool) -> Option<Permit> {
        let arrived = Instant::now();
        let (admit, admitted) = oneshot::channel();
        let (place, wait) = self.with(|state| {
            let ceiling = state.settings.concurrency;
            state.bound.on_arrival(state.busy, ceiling, arrived);
            let place = match is_woken {
                true => state.queue.push_woken(flow, admit, arrived),
                false => state.queue.push(flow, admit),
            };
            if state.is_overflowing() {
                state.queue.shed();
            }
            (place, state.settings.wait)
        });
        let mut queued = Queued {
            gate: self,
            place,
            admitted,
        };
        let metrics = &self.metrics.poll.gate;
        let permit = match timeout(wait, &mut queued.admitted).await {
            Ok(permit) => permit.map_err(|_| &metrics.overflows),
            Err(_) => Err(&metrics.timeouts),
        };
        let waited = arrived.elapsed().as_secs_f64();
        metrics.waiting_seconds.observe(waited);
        permit.inspect_err(|cause| cause.inc()).ok()
    }

    /// Takes a step, then gives every free place to the poll whose turn it is.
    fn with<T>(self: &Arc<Self>, step: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = step(&mut state);
        let next = || {
            let next = state.has_place().then(|| state.queue.pop())??;
            state.busy += 1;
            Some(next)
        };
        let admitted: Vec<_> = iter::from_fn(next).collect();
        let metrics = &self.metrics.poll.gate;
        metrics.busy.set(state.busy as f64);
        metrics.waiting.set(state.queue.len() as f64);
        metrics.bound.set(state.places() as i64);
        drop(state);

        for poll in admitted {
            // If that poll has just left, the permit is dropped again and so moves on.
            let _ = poll.send(Permit {
                gate: self.clone(),
                is_slow: false,
            });
        }
        result
    }
}

/// Leaves the queue before it stops listening, so that permits are rarely offered to the absent.
struct Queued<'a> {
    gate: &'a Arc<Gate>,
    place: Place,
    admitted: oneshot::Receiver<Permit>,
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.gate.with(|state| state.queue.remove(self.place));
    }
}

/// A place in flight. Dropping it passes the place to the next in the queue.
pub struct Permit {
    gate: Arc<Gate>,
    is_slow: bool,
}

impl Permit {
    pub fn answered(&self, timing: Timing<'_>) {
        self.gate.with(|state| {
            let (is_full, ceiling) = (!state.has_place(), state.settings.concurrency);
            state
                .bound
                .on_answer(timing, is_full, ceiling, Instant::now());
        });
    }

    /// The adaptive bound can be as low as one, and a single long search must not fill it.
    pub fn mark_slow(&mut self) {
        if !std::mem::replace(&mut self.is_slow, true) {
            self.gate.with(|state| state.slow += 1);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.gate.with(|state| {
            state.busy -= 1;
            state.slow -= usize::from(self.is_slow);
        });
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::poll;

    use super::*;

    const WAIT: Duration = Duration::from_secs(10);

    fn gate(queue: usize) -> Arc<Gate> {
        let settings = GateSettings {
            concurrency: 1,
            queue,
            wait: WAIT,
            adaptive: true,
        };
        Gate::new(settings, Arc::default())
    }

    async fn enter(gate: &Arc<Gate>) -> Option<Permit> {
        let flow = Flow {
            lane: Lane::Known,
            token: None,
            client: None,
        };
        gate.enter(flow, false).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_queue_sheds_at_once_and_a_long_wait_later() {
        let (gate, start) = (gate(1), Instant::now());
        let _inside = enter(&gate).await.unwrap();
        let mut waiting = Box::pin(enter(&gate));
        assert!(poll!(&mut waiting).is_pending());

        assert!(enter(&gate).await.is_none());
        assert_eq!(start.elapsed(), Duration::ZERO);
        assert!(waiting.await.is_none());
        assert_eq!(start.elapsed(), WAIT);
    }

    #[tokio::test(start_paused = true)]
    async fn a_lowered_bound_sheds_nothing_that_the_ceiling_would_take() {
        let gate = gate(0);
        let settings = gate.state.lock().settings;
        gate.reconfigure(GateSettings {
            concurrency: 20,
            ..settings
        });
        enter(&gate).await.unwrap().answered(Timing {
            endpoint: &crate::config::Address::Unix("puma".into()),
            latency: WAIT,
            runtime: Some(WAIT),
        });
        let mut polls: Vec<_> = (0..20).map(|_| Box::pin(enter(&gate))).collect();
        let mut inside = Vec::new();
        for poll in &mut polls {
            if let std::task::Poll::Ready(permit) = poll!(poll) {
                inside.push(permit.expect("it was shed"));
            }
        }
        assert_eq!(inside.len(), 3);
        assert!(enter(&gate).await.is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn a_place_given_to_a_poll_that_leaves_moves_on() {
        let gate = gate(2);
        let inside = enter(&gate).await.unwrap();
        let (mut first, mut second) = (Box::pin(enter(&gate)), Box::pin(enter(&gate)));
        assert!(poll!(&mut first).is_pending() && poll!(&mut second).is_pending());

        drop(inside);
        drop(first);
        drop(second.await.unwrap());
        assert_eq!(gate.state.lock().busy, 0);
    }
}
