//! A connection whose poll has been read: a bare stream, until the poll has its answer.

use hyper::{HeaderMap, StatusCode};
use tokio::{io::AsyncWriteExt, task::yield_now};

use super::answer;
use crate::{
    net::Stream,
    poll::{Answer, Outcome},
    server::{
        connection::Connection,
        router::{Arrival, Framing, PollReply},
    },
    telemetry::Record,
};

pub enum After {
    KeepAlive,
    Close,
}

/// `arrival` stays in its box, which would be kept to the end even if it were emptied.
pub async fn serve(connection: &mut Connection, mut arrival: Box<Arrival>) -> After {
    let polls = &connection.shared.router.polls;
    let answer = polls.serve(arrival.poll, &mut connection.wire).await;
    arrival.record.outcome = Some(answer.outcome().label());
    if answer.outcome() == Outcome::RunnerLeft {
        return After::Close;
    }
    Box::pin(reply(
        connection,
        answer,
        arrival.framing,
        &mut arrival.record,
    ))
    .await
}

async fn reply(
    connection: &mut Connection,
    answer: Answer,
    mut framing: Framing,
    record: &mut Record,
) -> After {
    let is_draining = connection.shared.lifecycle.is_draining();
    framing.keeps_alive &= !is_draining;
    let written = if let Answer::Empty(_) = answer {
        record.answered(StatusCode::NO_CONTENT, &HeaderMap::new());
        answer::no_content(connection, framing).await
    } else {
        let PollReply { response, job } = answer.into();
        record.answered(response.status(), response.headers());
        record.written_bytes = response.body().len() as u64;
        let written = answer::through_hyper(connection, framing, response).await;
        if let (Ok(()), Some(job)) = (&written, job) {
            job.delivered();
        }
        written
    };

    if is_draining {
        // Every other parked poll is waiting for its 204, which comes before closing and logging.
        yield_now().await;
    }

    let wire = &mut connection.wire;
    match written {
        Ok(()) if framing.keeps_alive => return After::KeepAlive,
        Ok(()) if !wire.unread.is_empty() => wire.close().await,
        // The wire was being read until now, so nothing is left in it to cause a reset.
        Ok(()) if matches!(wire.stream, Stream::Tls(_)) => {
            let _ = futures_util::FutureExt::now_or_never(wire.stream.shutdown());
        }
        Ok(()) => {}
        Err(_) => record.abandoned(),
    }
    After::Close
}
