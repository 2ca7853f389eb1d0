//! An HTTP/1 connection, which moves between three states.
//!
//! hyper parses every request, but it holds some 16 KiB while it owns a connection. So it owns
//! one only while it is [`active`]. An [`idle`] or [`parked`] connection is a bare stream.

mod active;
mod answer;
mod idle;
mod parked;
mod tunnel;

use self::{
    active::Handoff,
    idle::{Wait, Woken},
    parked::After,
};
use super::connection::Connection;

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
    let mut wait = Wait::for_first_request();
    let mut is_pipelined = false;
    loop {
        if !is_pipelined {
            match idle::wait(connection, &mut wait).await {
                Woken::Request => {}
                Woken::Http2 => return End::Http2,
                Woken::Closed => return End::Closed,
            }
        }
        is_pipelined = false;
        match Box::pin(active::serve(connection, &mut wait)).await {
            Handoff::Idle => {}
            Handoff::Poll(arrival) => match parked::serve(connection, arrival).await {
                After::KeepAlive => {
                    wait = Wait::for_next_request();
                    is_pipelined = !connection.wire.unread.is_empty();
                }
                After::Close => return End::Closed,
            },
            Handoff::Closed => return End::Closed,
        }
    }
}
