//! The runner at the other end of a poll, as far as it can be told to be there.

use tokio::select;

use crate::{
    lifecycle::{Lifecycle, Phase},
    telemetry::Outcome,
};

pub trait Runner {
    /// Resolves when the runner hangs up. May be dropped and begun again.
    fn departure(&mut self) -> impl Future<Output = ()>;

    /// The last look before a poll is written upstream, with news as fresh as can be had.
    fn has_left(&self) -> impl Future<Output = bool>;
}

/// Runs a step of a poll that is not yet written upstream, unless the poll must end first.
pub(super) async fn unless_interrupted<T>(
    lifecycle: &Lifecycle,
    runner: &mut impl Runner,
    step: impl Future<Output = T>,
) -> Result<T, Outcome> {
    select! {
        biased;
        () = runner.departure() => Err(Outcome::RunnerLeft),
        () = lifecycle.reached(Phase::Draining) => Err(Outcome::Drained),
        result = step => Ok(result),
    }
}
