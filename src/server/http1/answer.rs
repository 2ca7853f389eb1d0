//! Answering on a connection that hyper no longer holds.

use std::{convert::Infallible, future::ready, io, io::Write, time::SystemTime};

use bytes::Bytes;
use http_body_util::Full;
use httpdate::HttpDate;
use hyper::{Response, server::conn::http1::Builder, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, join};

use crate::server::{connection::Connection, router::Framing, wire::Writes};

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

/// The one answer that is written by hand. It is nearly every answer, and a drain is all of it.
pub async fn no_content(connection: &mut Connection, framing: Framing) -> io::Result<()> {
    let mut text = Vec::with_capacity(128);
    write!(
        text,
        "{} 204 No Content\r\nGitlab-Ci-Builds-Polling: yes\r\nDate: {}\r\n{}\r\n",
        framing.version(),
        HttpDate::from(SystemTime::now()),
        framing.connection_header(),
    )?;
    let writes = Writes::default();
    let mut wire = connection
        .wire
        .lend(&writes, &connection.shared)
        .into_inner();
    AsyncWriteExt::write_all(&mut wire, &text).await?;
    wire.flush().await
}

/// Has hyper write `response`, by feeding it a stand-in for the request that was consumed.
pub async fn through_hyper(
    connection: &mut Connection,
    framing: Framing,
    response: Response<Bytes>,
) -> io::Result<()> {
    let stand_in = format!(
        "POST / {}\r\n{}\r\n",
        framing.version(),
        framing.connection_header()
    );
    let mut response = response.map(Full::new);
    if !framing.keeps_alive {
        response.headers_mut().insert(
            hyper::header::CONNECTION,
            hyper::header::HeaderValue::from_static("close"),
        );
    }
    let response = Mutex::new(response);
    let service = service_fn(|_| ready(Ok::<_, Infallible>(std::mem::take(&mut *response.lock()))));

    let writes = Writes::default();
    let wire = connection
        .wire
        .lend(&writes, &connection.shared)
        .into_inner();
    let io = TokioIo::new(join(stand_in.as_bytes(), wire));
    // The end of the stand-in reads as a half-close.
    builder()
        .half_close(true)
        .serve_connection(io, service)
        .await
        .map_err(io::Error::other)
}
