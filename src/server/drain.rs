//! Walks the lifecycle through its phases when told to stop. This is the only deadline.

use std::{pin::pin, time::Duration};

use futures_util::{Stream, StreamExt, stream};
use humantime::format_duration;
use sd_notify::NotifyState;
use tokio::{
    select,
    time::{Instant, sleep, timeout, timeout_at},
};
use tracing::{error, info, warn};

use crate::{
    config::DrainSettings,
    lifecycle::{Lifecycle, Phase},
    telemetry::log::ESSENTIAL,
};

/// How long after the listeners close a request that is already on its way is still taken.
const LAST_CALL: Duration = Duration::from_millis(500);
/// Closing takes a moment, so it starts this early even if the delay equals the timeout.
const CLOSING_MARGIN: Duration = Duration::from_millis(250);
/// The end of the drain that is kept for handing jobs back.
const HAND_BACK: Duration = Duration::from_secs(2);

/// A request to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// SIGTERM: release the polls now, and keep listening for the drain delay.
    Terminate,
    /// SIGINT: the same, without the delay.
    Interrupt,
}

/// How a drain ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exit {
    /// Nothing was left in flight.
    Drained,
    /// The drain timeout passed first, or the proxy stopped itself because a part of it failed.
    /// The text says what happened.
    Cut(String),
}

pub async fn serve_then_drain(
    stops: impl Stream<Item = Stop>,
    lifecycle: &Lifecycle,
    settings: &DrainSettings,
) -> Exit {
    let mut stops = pin!(stops.chain(stream::pending()));
    tell_systemd(NotifyState::Ready);
    let delay = match stops.next().await {
        Some(Stop::Terminate) => settings
            .delay
            .min(settings.timeout.saturating_sub(CLOSING_MARGIN)),
        _ => Duration::ZERO,
    };
    let signalled = Instant::now();
    let deadline = signalled + settings.timeout;

    lifecycle.enter(Phase::Draining);
    tell_systemd(NotifyState::Stopping);
    info!(delay = %format_duration(delay), timeout = %format_duration(settings.timeout), "draining");
    select! {
        () = sleep(delay) => {}
        _ = stops.next() => {}
    }

    lifecycle.enter(Phase::Closing);
    info!("closing");
    let last_call = LAST_CALL.min(deadline.saturating_duration_since(Instant::now()) / 2);
    let _ = timeout(last_call, lifecycle.finished()).await;

    lifecycle.enter(Phase::Finishing);
    let give_up = deadline - HAND_BACK.min(settings.timeout / 4);
    let _ = timeout_at(give_up, lifecycle.finished()).await;

    lifecycle.enter(Phase::GivingUp);
    if timeout_at(deadline, lifecycle.finished()).await.is_ok() {
        info!(
            duration_ms = signalled.elapsed().as_millis() as u64,
            "drained"
        );
        return Exit::Drained;
    }
    let cut = lifecycle.unfinished();
    error!(target: ESSENTIAL, connections = cut.connections, forwarded_polls = cut.forwarded_polls, "{cut}");
    Exit::Cut(cut.to_string())
}

/// Does nothing unless systemd started the process.
pub fn tell_systemd(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        warn!(%error, "cannot notify systemd");
    }
}
