//! Giving a poll its answer, and deciding whether its connection goes on.

use std::{ops::ControlFlow, sync::Arc};

use futures_util::FutureExt;
use hyper::{HeaderMap, StatusCode};
use tokio::io::AsyncWriteExt;

use super::write;
use crate::{
    net::Stream,
    poll::Answer,
    server::{
        client::Client,
        router::{Framing, ResponseBody},
    },
    telemetry::Record,
};

/// Breaks if the connection is to be closed.
pub async fn send(
    client: &mut Client,
    answer: Answer,
    mut framing: Framing,
    mut record: Box<Record>,
) -> ControlFlow<()> {
    let is_draining = client.context.process.lifecycle.is_draining();
    framing.keeps_alive &= !is_draining;
    let (written, record) = match answer {
        Answer::Nobody => return ControlFlow::Break(()),
        // A write to a closed socket succeeds. Unwritten, the job can still be handed back.
        _ if answer.has_job() && client.wire.stream.has_hung_up() => {
            return ControlFlow::Break(());
        }
        Answer::NoJob => {
            record.answered(StatusCode::NO_CONTENT, &HeaderMap::new());
            (write::no_job(client, framing).await, Some(record))
        }
        Answer::Recall(recall) => {
            record.answered(StatusCode::TEMPORARY_REDIRECT, &HeaderMap::new());
            (write::recall(client, framing, recall).await, Some(record))
        }
        answer => {
            let traffic = Arc::default();
            let mut response = ResponseBody::of_answer(answer, record, &traffic);
            let record = response.body_mut().take_record();
            let writing = write::through_hyper(client, framing, response, &traffic);
            (Box::pin(writing).await, record)
        }
    };

    if is_draining {
        // Every other parked poll is waiting for its 204, which comes before closing and logging.
        client.context.router.polls.all_released().await;
    }

    let wire = &mut client.wire;
    match (written, record) {
        (Ok(()), _) if framing.keeps_alive => return ControlFlow::Continue(()),
        (Ok(()), _) if !wire.unread().is_empty() => Box::pin(wire.close()).await,
        // The wire was being read until now, so nothing is left in it to cause a reset.
        (Ok(()), _) if matches!(wire.stream, Stream::Tls(_)) => {
            let _ = wire.stream.shutdown().now_or_never();
        }
        (Err(_), Some(mut record)) => record.abandoned(),
        _ => {}
    }
    ControlFlow::Break(())
}
