//! The loop that takes runners' connections from one listener.

use std::{pin::pin, sync::Arc};

use tokio::{select, task::yield_now};

use super::{
    admission::Admittance,
    client::Context,
    connection,
    listener::{Accepted, Listener, Setup},
};
use crate::{
    lifecycle::{InFlight, Phase, Work},
    memory::Purpose,
    telemetry::Refusal,
};

/// Runs until the closing phase.
pub async fn serve(listener: Listener, context: Arc<Context>, _open: InFlight) {
    let setup = listener.setup.clone();
    let mut closing = pin!(context.process.lifecycle.reached(Phase::Closing));
    loop {
        let accepted = select! {
            biased;
            () = &mut closing => break,
            accepted = listener.next(&context.admission, &context.process.metrics) => accepted,
        };
        if admit(accepted, &setup, &context) == Admittance::Replace {
            // Lets the evicted connection give its descriptor back.
            yield_now().await;
        }
    }
    for accepted in listener.close() {
        admit(accepted, &setup, &context);
    }
}

fn admit(accepted: Accepted, setup: &Arc<Setup>, context: &Arc<Context>) -> Admittance {
    let process = &context.process;
    let open = process.lifecycle.count(Work::Connection);
    let has_memory = process
        .budget
        .has_room(Purpose::Brief, connection::weight(setup));
    let admittance = context.admission.judge(open, has_memory);
    match admittance {
        Admittance::Admit => {}
        Admittance::Replace => process.metrics.server.refuse(Refusal::Evicted),
        _ if has_memory => process.metrics.server.refuse(Refusal::Connections),
        _ => process.metrics.server.refuse(Refusal::Memory),
    }
    if admittance != Admittance::Drop {
        let is_refused = admittance == Admittance::Refuse;
        connection::spawn(accepted, setup.clone(), context.clone(), is_refused);
    }
    admittance
}
