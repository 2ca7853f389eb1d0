//! Simulated runners, which poll, follow redirects, retry and give up as gitlab-runner does.

mod caller;
mod counts;
mod job;
mod options;
mod runner;
mod tally;
mod wire;

pub use counts::Counts;
pub use options::{Habits, Options};
pub use tally::{HangUp, Receipt, Tally};
pub use wire::poll as poll_request;
pub use wire::{JOB_ROUTER_POLL_PATH, POLL_PATH, manager_poll_body, poll_body};

use std::pin::pin;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::net::Target;
use crate::{Manager, SystemId, Token};
use runner::Shared;

/// Dropping the fleet stops every runner, which hangs up on its open poll.
pub struct Fleet {
    shared: Arc<Shared>,
    managers: Vec<Manager>,
    vanished: watch::Sender<bool>,
    _runners: JoinSet<()>,
}

impl Fleet {
    /// Starts a runner for each token. Repeat a token to give one runner several managers.
    pub fn start(
        target: Target,
        tokens: impl IntoIterator<Item = Token>,
        options: Options,
    ) -> Self {
        Self::start_with(target, tokens, options, Habits::default())
    }

    pub fn start_with(
        target: Target,
        tokens: impl IntoIterator<Item = Token>,
        options: Options,
        habits: Habits,
    ) -> Self {
        Self::start_split(target.clone(), target, tokens, options, habits)
    }

    /// Sends only the polls to `target`, and what running jobs report to `job_target`.
    pub(crate) fn start_split(
        target: Target,
        job_target: Target,
        tokens: impl IntoIterator<Item = Token>,
        options: Options,
        habits: Habits,
    ) -> Self {
        let shared = Arc::new(Shared {
            target,
            job_target,
            options,
            habits,
            record: Arc::default(),
        });
        let mut rng = fastrand::Rng::with_seed(habits.seed);
        let manager = |token| Manager {
            token,
            system_id: SystemId::random(&mut rng),
        };
        let managers: Vec<_> = tokens.into_iter().map(manager).collect();
        let vanished = watch::Sender::new(false);
        let runner = |manager: &Manager| {
            let (shared, manager, rng) = (shared.clone(), manager.clone(), rng.fork());
            let mut vanished = vanished.subscribe();
            async move {
                // Kept but no longer polled once it has vanished, so that its sockets stay open.
                let mut runner = pin!(runner::run(&shared, &manager, rng));
                tokio::select! {
                    biased;
                    _ = vanished.changed() => {}
                    () = &mut runner => {}
                }
                std::future::pending().await
            }
        };
        Self {
            _runners: managers.iter().map(runner).collect(),
            shared,
            managers,
            vanished,
        }
    }

    /// In the order of the tokens, each with a `system_id` of its own.
    pub fn managers(&self) -> &[Manager] {
        &self.managers
    }

    /// Every runner falls silent with its sockets still open, as when its machine loses power.
    pub fn vanish(&self) {
        self.vanished.send_replace(true);
    }

    pub fn tally(&self) -> Tally {
        self.shared.record.tally.lock().clone()
    }

    pub fn receipts(&self) -> Vec<Receipt> {
        self.shared.record.receipts.lock().clone()
    }

    pub fn hang_ups(&self) -> Vec<HangUp> {
        self.shared.record.hang_ups.lock().clone()
    }
}
