//! One task for each client connection: the handshake, then HTTP/1 or HTTP/2.

use std::{sync::Arc, time::Duration};

use tokio::{sync::OwnedSemaphorePermit, time::timeout};

use super::{
    client::{Client, Context},
    handshake,
    http1::{self, Ending},
    http2,
    listener::{Accepted, Setup},
    wire::Wire,
};
use crate::lifecycle::Work;

/// The whole life of a connection that is past the limit.
const REFUSAL: Duration = Duration::from_secs(2);
/// The kernel's objects for a socket, and the task of an idle or parked connection.
const PLAIN_BYTES: usize = 5 * 1024;
const TLS_BYTES: usize = 9 * 1024;

/// What a connection counts for in the memory budget.
pub fn weight(setup: &Setup) -> usize {
    PLAIN_BYTES + setup.tls.as_ref().map_or(0, |_| TLS_BYTES)
}

/// With a `refusal`, the connection gets one answer, which says that the pod is full.
pub fn spawn(
    accepted: Accepted,
    setup: Arc<Setup>,
    context: Arc<Context>,
    refusal: Option<OwnedSemaphorePermit>,
) {
    let is_refused = refusal.is_some();
    let open = context.process.lifecycle.begin(Work::Connection);
    let mut memory = context.process.budget.nothing();
    memory.add(weight(&setup));
    // A task is as large as its largest state, for life. So the brief states are boxed.
    let opening = Box::pin(async move {
        let (stream, peer) = handshake::perform(accepted, &setup, &context, is_refused).await?;
        Some(Box::new(Client {
            wire: Wire::new(stream, memory),
            peer,
            context,
            _open: open,
        }))
    });
    let serving = async move {
        if let Some(client) = opening.await {
            serve(client).await;
        }
    };
    match refusal {
        None => tokio::spawn(serving),
        Some(refusal) => tokio::spawn(async move {
            let _ = timeout(REFUSAL, serving).await;
            drop(refusal);
        }),
    };
}

async fn serve(mut client: Box<Client>) {
    if client.wire.stream.alpn() == Some(b"h2") || http1::serve(&mut client).await == Ending::Http2
    {
        Box::pin(http2::serve(&mut client)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::telemetry::Record;

    fn size_of_future<F: Future>(_: fn(Box<Client>) -> F) -> usize {
        size_of::<F>()
    }

    /// Each limit is where the allocator's next size begins. tokio adds about 128 bytes to a task.
    #[test]
    fn a_parked_poll_stays_small() {
        let sizes = [
            size_of_future(serve),
            size_of::<Client>(),
            size_of::<Record>(),
        ];
        assert!(
            sizes[0] <= 256 && sizes[1] <= 160 && sizes[2] <= 160,
            "{sizes:?}"
        );
    }
}
