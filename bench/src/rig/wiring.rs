//! All that a pod needs to know of the backend.

use std::net::SocketAddr;

use anyhow::{Context, Result};

use super::proxy::Proxy;
use crate::process::Pod;

#[derive(Clone)]
pub struct Wiring {
    pub pumas: Vec<SocketAddr>,
    pub(super) redis: SocketAddr,
    /// Paddock's setting for it, which then replaces `redis`.
    pub(super) sentinel: Option<String>,
}

impl Wiring {
    pub(super) async fn start_pod(&self, proxy: &Proxy, addr: SocketAddr) -> Result<Pod> {
        // Workhorse takes one backend: in GitLab's chart, the Puma in its own pod.
        let puma = *fastrand::choice(&self.pumas).context("there is no Puma")?;
        match proxy.clone() {
            Proxy::Paddock(paddock) => {
                let flag = |addr| format!("--upstream=http://{addr}");
                let paddock = paddock.listen(addr).args(self.pumas.iter().map(flag));
                let paddock = match &self.sentinel {
                    Some(setting) => paddock.more_config(setting),
                    None => paddock.args([format!("--redis=redis://{}", self.redis)]),
                };
                paddock.start().await
            }
            Proxy::Workhorse {
                binary,
                poll_duration,
            } => Pod::workhorse(&binary, addr, &puma.into(), self.redis, poll_duration).await,
            Proxy::WorkhorseModel { poll_duration } => {
                Pod::workhorse_model(addr, puma, self.redis, poll_duration).await
            }
        }
    }
}
