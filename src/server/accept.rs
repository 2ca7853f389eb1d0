//! The loop that takes clients' connections from one listener.

use std::{pin::pin, sync::Arc};

use tokio::{select, task::yield_now};

use super::{
    client::Context,
    connection,
    listener::{Accepted, Listener, Setup},
};
use crate::{
    lifecycle::{InFlight, Phase, Work},
    memory::Ceiling,
    telemetry::Refusal,
};

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Serve,
    /// Serve it, instead of an idle connection that is now closing.
    Replace,
    Refuse(Refusal),
}

/// Runs until the closing phase.
pub async fn serve(listener: Listener, context: Arc<Context>, _open: InFlight) {
    let setup = listener.setup.clone();
    let mut closing = pin!(context.process.lifecycle.reached(Phase::Closing));
    loop {
        let accepted = select! {
            biased;
            () = &mut closing => break,
            accepted = listener.next(&context.process) => accepted,
        };
        if take(accepted, &setup, &context) == Verdict::Replace {
            // Lets the evicted connection give its descriptor back.
            yield_now().await;
        }
    }
    for accepted in listener.close() {
        take(accepted, &setup, &context);
    }
}

fn take(accepted: Accepted, setup: &Arc<Setup>, context: &Arc<Context>) -> Verdict {
    let (verdict, mut refusal) = (judge(setup, context), None);
    if let Verdict::Refuse(reason) = verdict {
        context.process.metrics.server.refuse(reason);
        refusal = context.capacity.refuse();
        if refusal.is_none() {
            return verdict;
        }
    }
    connection::spawn(accepted, setup.clone(), context.clone(), refusal);
    verdict
}

fn judge(setup: &Setup, context: &Context) -> Verdict {
    let (budget, lifecycle) = (&context.process.budget, &context.process.lifecycle);
    if !budget.fits(Ceiling::Serving, connection::weight(setup)) {
        Verdict::Refuse(Refusal::Memory)
    } else if lifecycle.count(Work::Connection) < context.capacity.connections() {
        Verdict::Serve
    } else if budget.idle.evict_connection() {
        Verdict::Replace
    } else {
        Verdict::Refuse(Refusal::Connections)
    }
}
