//! An HTTP/1 connection, which moves between three states.
//!
//! hyper parses every request, but it holds some 16 KiB while it owns a connection. So it owns
//! one only while it is [`active`]. An [`idle`] or parked connection is a bare stream.

mod active;
mod idle;
mod quiet;
mod reply;
mod tunnel;
mod write;

use std::mem;

use self::{
    active::Handoff,
    idle::{Next, Wait},
};
use super::{client::Client, router::Arrival};

#[derive(PartialEq)]
pub enum Ending {
    Closed,
    /// The client opened with HTTP/2's preface, which is still unread.
    Http2,
}

pub async fn serve(client: &mut Client) -> Ending {
    let mut is_first = true;
    loop {
        let Arrival {
            poll,
            mut record,
            framing,
        } = match Box::pin(until_poll(client, mem::take(&mut is_first))).await {
            Ok(arrival) => arrival,
            Err(ending) => return ending,
        };
        let polls = &client.context.router.polls;
        let answer = polls.serve(poll, &mut record, &mut client.wire).await;
        if Box::pin(reply::send(client, answer, framing, record))
            .await
            .is_break()
        {
            return Ending::Closed;
        }
    }
}

/// Goes back and forth between idle and active, until a poll is read or the connection ends.
async fn until_poll(client: &mut Client, is_first: bool) -> Result<Arrival, Ending> {
    let mut wait = if is_first {
        Wait::for_first_request()
    } else {
        Wait::for_next_request()
    };
    let mut is_pipelined = !is_first && !client.wire.unread().is_empty();
    loop {
        if !mem::take(&mut is_pipelined) {
            match idle::wait(client, &mut wait).await {
                Next::Request => {}
                Next::Http2 => return Err(Ending::Http2),
                Next::Closed => return Err(Ending::Closed),
            }
        }
        match Box::pin(active::serve(client, &mut wait)).await {
            Handoff::Idle => {}
            Handoff::Poll(arrival) => return Ok(arrival),
            Handoff::Closed => return Err(Ending::Closed),
        }
    }
}
