//! Answering on a connection that hyper no longer holds.

use std::{convert::Infallible, fmt, future::ready, io, io::Write, time::SystemTime};

use futures_util::FutureExt;
use httpdate::HttpDate;
use hyper::{
    Response,
    header::{CONNECTION, HeaderValue},
    server::conn::http1::Builder,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncWriteExt, join},
    select,
};

use crate::{
    poll::Recall,
    server::{
        client::Client,
        router::{Framing, ResponseBody},
        traffic::Traffic,
        wire::Wire,
    },
};

pub fn builder() -> Builder {
    let mut builder = Builder::new();
    // As Workhorse writes them, for the sake of scripts that match headers by case.
    builder.title_case_headers(true).header_read_timeout(None);
    builder
}

impl Framing {
    fn version(self) -> &'static str {
        if self.is_http10 {
            "HTTP/1.0"
        } else {
            "HTTP/1.1"
        }
    }

    fn connection_header(self) -> &'static str {
        match (self.keeps_alive, self.is_http10) {
            (false, _) => "Connection: close\r\n",
            (true, true) => "Connection: keep-alive\r\n",
            (true, false) => "",
        }
    }
}

pub async fn no_job(client: &mut Client, framing: Framing) -> io::Result<()> {
    let text = head(framing, format_args!("204 No Content"))?;
    by_hand(client, &text).await
}

pub async fn recall(client: &mut Client, framing: Framing, recall: Recall) -> io::Result<()> {
    let location = recall.location();
    let text = head(
        framing,
        format_args!("307 Temporary Redirect\r\nLocation: {location}\r\nContent-Length: 0"),
    )?;
    by_hand(client, &text).await
}

fn head(framing: Framing, start: fmt::Arguments<'_>) -> io::Result<Vec<u8>> {
    let mut text = Vec::with_capacity(192);
    write!(
        text,
        "{} {start}\r\nGitlab-Ci-Builds-Polling: yes\r\nDate: {}\r\n{}\r\n",
        framing.version(),
        HttpDate::from(SystemTime::now()),
        framing.connection_header(),
    )?;
    Ok(text)
}

/// Tells a client whose head is unfinished why it is closed, unless that would mean waiting.
pub fn evicted(wire: &mut Wire) {
    const TEXT: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\n\
        Content-Length: 0\r\nConnection: close\r\n\r\n";
    let _ = wire.stream.write_all(TEXT).now_or_never();
}

/// For the two answers that hold nothing of a client's. They are nearly all, and all of a drain.
async fn by_hand(client: &mut Client, text: &[u8]) -> io::Result<()> {
    let traffic = Traffic::default();
    let mut wire = client.context.monitor(&mut client.wire, &traffic);
    AsyncWriteExt::write_all(&mut wire, text).await?;
    wire.flush().await
}

/// Has hyper write `response`, by feeding it a stand-in for the request that was consumed.
pub async fn through_hyper(
    client: &mut Client,
    framing: Framing,
    mut response: Response<ResponseBody>,
    traffic: &Traffic,
) -> io::Result<()> {
    let (version, connection) = (framing.version(), framing.connection_header());
    let stand_in = format!("POST / {version}\r\n{connection}\r\n");
    if !framing.keeps_alive {
        let close = HeaderValue::from_static("close");
        response.headers_mut().insert(CONNECTION, close);
    }
    let response = Mutex::new(response);
    let service = service_fn(|_| ready(Ok::<_, Infallible>(std::mem::take(&mut *response.lock()))));

    let wire = client.context.monitor(&mut client.wire, traffic);
    let io = TokioIo::new(join(stand_in.as_bytes(), wire));
    // The end of the stand-in reads as a half-close.
    select! {
        written = builder().half_close(true).serve_connection(io, service) => written.map_err(io::Error::other),
        () = traffic.deliveries.given_up(&client.context.process.lifecycle) => Err(io::ErrorKind::TimedOut.into()),
    }
}
