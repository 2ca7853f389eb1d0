//! What `compare`, `fanout` and `herd` share beside the rig: their frame and their instruments.

mod http2;
mod setup;
mod usage;

pub use http2::Http2;
pub use setup::Setup;
pub use usage::Usage;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use hyper::Request;

use crate::Token;
use crate::fleet::poll_request;
use crate::net::Client;
use crate::wait::PATIENCE;

/// A poll duration that no measurement outlasts, so that every answer has a known cause.
pub const UNTIL_WOKEN: Duration = Duration::from_secs(600);

/// The poll that a runner would send to `addr`.
pub fn poll(addr: SocketAddr, token: &Token, last_update: Option<&str>) -> Result<Request<Bytes>> {
    let client = Client::new(addr.into(), PATIENCE);
    Ok(poll_request(&client, &token.clone().into(), last_update)?)
}

/// The value in GitLab's 204. A 204 that a proxy made up has none.
pub fn last_update<B>(response: &hyper::Response<B>) -> Option<String> {
    let value = response.headers().get("x-gitlab-last-update")?;
    value.to_str().ok().map(str::to_owned)
}

pub fn millis(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

pub fn micros(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}
