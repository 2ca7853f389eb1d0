//! An HTTP/1 connection, which moves between three states.
//!
//! hyper parses every request, but it holds some 16 KiB while it owns a connection. So it owns
//! one only while it is [`active`]. An [`idle`] or [`parked`] connection is a bare stream.

mod active;
mod answer;
mod idle;
mod parked;
mod tunnel;

use std::mem;

use self::{
    active::Handoff,
    idle::{Wait, Woken},
    parked::After,
};
use super::{connection::Connection, router::Arrival};

#[derive(PartialEq)]
pub enum End {
    Closed,
    /// The client opened with HTTP/2's preface, which is still unread.
    Http2,
}

impl End {
    pub fn is_http2(&self) -> bool {
        *self == Self::Http2
    }
}

pub async fn serve(connection: &mut Connection) -> End {
    let mut is_first = true;
    loop {
        let arrival = match until_poll(connection, is_first).await {
            Ok(arrival) => arrival,
            Err(end) => return end,
        };
        is_first = false;
        match parked::serve(connection, arrival).await {
            After::KeepAlive => {}
            After::Close => return End::Closed,
        }
    }
}

/// Goes back and forth between idle and active, until a poll is read or the connection ends.
async fn until_poll(connection: &mut Connection, is_first: bool) -> Result<Box<Arrival>, End> {
    let mut wait = if is_first {
        Wait::for_first_request()
    } else {
        Wait::for_next_request()
    };
    let mut is_pipelined = !is_first && !connection.wire.unread.is_empty();
    loop {
        if !mem::take(&mut is_pipelined) {
            match idle::wait(connection, &mut wait).await {
                Woken::Request => {}
                Woken::Http2 => return Err(End::Http2),
                Woken::Closed => return Err(End::Closed),
            }
        }
        match Box::pin(active::serve(connection, &mut wait)).await {
            Handoff::Idle => {}
            Handoff::Poll(arrival) => return Ok(arrival),
            Handoff::Closed => return Err(End::Closed),
        }
    }
}
