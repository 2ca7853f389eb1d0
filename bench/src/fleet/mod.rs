//! Simulated runners, which poll, follow redirects, retry and give up as gitlab-runner does.

mod caller;
mod counts;
mod feeder;
mod job;
mod options;
mod poller;
mod runner;
mod tally;
mod wire;

pub use counts::Counts;
pub use options::{Habits, Options};
pub use poller::Poller;
pub use runner::{Entry, Runner};
pub use tally::{HangUp, Receipt, Tally};
pub use wire::poll as poll_request;
pub use wire::{JOB_ROUTER_POLL_PATH, POLL_PATH, manager_poll_body, poll_body};

use std::pin::pin;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::net::Target;
use crate::{Manager, SystemId, Token};
use poller::Http1;
use runner::Shared;
use tally::Record;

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
        let record = Arc::<Record>::default();
        let mut rng = fastrand::Rng::with_seed(habits.seed);
        let tokens: Vec<_> = tokens.into_iter().collect();
        let mut managers = Vec::new();
        let process = |tokens: &[Token]| {
            let system_id = SystemId::random(&mut rng);
            let entry = |token: &Token| {
                let manager = Manager {
                    token: token.clone(),
                    system_id: system_id.clone(),
                };
                managers.push(manager.clone());
                let poller = Http1 {
                    target: target.clone(),
                    manager,
                    habits,
                    record: record.clone(),
                    rng: rng.fork().into(),
                    idle: Default::default(),
                };
                Entry {
                    poller,
                    last_update: None,
                }
            };
            Runner {
                entries: tokens.iter().map(entry).collect(),
                first_poll_after: options.check_interval.mul_f64(rng.f64()),
            }
        };
        let shared = Shared {
            job_target,
            options: options.clone(),
            habits,
            record: record.clone(),
        };
        let fleet = Self::spawn(shared, tokens.chunks(habits.entries.get()).map(process));
        Self { managers, ..fleet }
    }

    /// Runners whose polls travel in some other way, and are counted by that.
    pub fn of<P: Poller>(
        runners: impl Iterator<Item = Runner<P>>,
        job_target: Target,
        options: Options,
    ) -> Self {
        let shared = Shared {
            job_target,
            options,
            habits: Habits::default(),
            record: Arc::default(),
        };
        Self::spawn(shared, runners)
    }

    fn spawn<P: Poller>(shared: Shared, runners: impl Iterator<Item = Runner<P>>) -> Self {
        let (shared, vanished) = (Arc::new(shared), watch::Sender::new(false));
        let run = |runner| {
            let (shared, mut vanished) = (shared.clone(), vanished.subscribe());
            async move {
                // Kept but no longer polled once it has vanished, so that its sockets stay open.
                let mut runner = pin!(runner::run(&shared, runner));
                tokio::select! {
                    biased;
                    _ = vanished.changed() => {}
                    () = &mut runner => {}
                }
                std::future::pending().await
            }
        };
        Self {
            _runners: runners.map(run).collect(),
            shared,
            managers: Vec::new(),
            vanished,
        }
    }

    /// In the order of the tokens, each with the `system_id` of its process.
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
