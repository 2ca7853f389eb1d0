//! Asking every pod behind the given addresses.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use clap::Args;
use futures_util::future::join_all;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{
    Request, StatusCode,
    body::Bytes,
    client::conn::http1::{self, SendRequest},
    header::{AUTHORIZATION, HOST},
};
use hyper_util::rt::TokioIo;
use serde::{Serialize, de::DeserializeOwned};
use tokio::{net::TcpSocket, runtime::Builder, time::timeout};

use crate::{
    config::{Address, AdminAddr, Secret, Service, read_secret},
    net::{Socket, Stream, TlsClient, names},
};

const PATIENCE: Duration = Duration::from_secs(5);
const LARGEST_PAGE: usize = 16 * 1024 * 1024;

#[derive(Args)]
pub struct Pods {
    /// A pod's admin listener: host:port, unix:/path or an https:// URL. Each address of a name is asked
    #[arg(long, env = "PADDOCK_ADMIN_PEERS", value_name = "ADDR")]
    #[arg(value_delimiter = ',', default_value = "127.0.0.1:9292")]
    admin: Vec<AdminAddr>,

    /// The pods' admin_token_file, for asking from another host
    #[arg(long, env = "PADDOCK_ADMIN_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

/// A pod that gave no answer.
#[derive(Serialize)]
pub struct Silent {
    pub pod: String,
    pub error: String,
}

impl Silent {
    fn new(pod: &Address, error: anyhow::Error) -> Self {
        Self {
            pod: pod.to_string(),
            error: format!("{error:#}"),
        }
    }
}

/// A connection to one pod.
pub struct Pod<'a> {
    pub address: &'a Address,
    sender: SendRequest<Empty<Bytes>>,
    token: Option<&'a Secret>,
}

impl Pods {
    /// Asks them all at once. The answers are in the order of the addresses.
    pub fn ask<T>(
        &self,
        question: impl AsyncFn(Pod<'_>) -> anyhow::Result<T>,
    ) -> anyhow::Result<(Vec<T>, Vec<Silent>)> {
        let token = self.token_file.as_deref().map(read_secret).transpose();
        let token = token
            .map_err(|error| anyhow!("--token-file: {error}"))?
            .flatten();
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (mut answers, mut silent) = (Vec::new(), Vec::new());
        runtime.block_on(async {
            let mut pods = Vec::new();
            let lookups = self.admin.iter().map(|it| resolve(&it.0.address));
            for (found, AdminAddr(service)) in join_all(lookups).await.into_iter().zip(&self.admin)
            {
                match found {
                    Ok(found) => pods.extend(found.into_iter().map(|pod| (pod, service))),
                    Err(error) => silent.push(Silent::new(&service.address, error)),
                }
            }
            pods.sort_by_key(|(pod, _)| pod.to_string());
            pods.dedup_by(|a, b| a.0 == b.0);
            let asking = pods.iter().map(async |(address, service)| {
                let pod = Pod {
                    address,
                    sender: in_time(connect(address, service)).await?,
                    token: token.as_ref(),
                };
                question(pod).await
            });
            for (answer, (address, _)) in join_all(asking).await.into_iter().zip(&pods) {
                match answer {
                    Ok(answer) => answers.push(answer),
                    Err(error) => silent.push(Silent::new(address, error)),
                }
            }
        });
        runtime.shutdown_background();
        Ok((answers, silent))
    }
}

impl Pod<'_> {
    pub async fn get<T: DeserializeOwned>(&mut self, target: &str) -> anyhow::Result<T> {
        let page = in_time(self.fetch(target)).await?;
        serde_json::from_slice(&page).context("it is no Paddock, or one of another version")
    }

    async fn fetch(&mut self, target: &str) -> anyhow::Result<Bytes> {
        let mut request = Request::get(target).header(HOST, "paddock");
        if let Some(token) = self.token {
            request = request.header(AUTHORIZATION, format!("Bearer {}", token.expose()));
        }
        self.sender.ready().await?;
        let response = self
            .sender
            .send_request(request.body(Empty::new())?)
            .await?;
        match (response.status(), self.token) {
            (StatusCode::OK, _) => {}
            (StatusCode::UNAUTHORIZED, Some(_)) => bail!("it does not accept this token"),
            (StatusCode::UNAUTHORIZED, None) => bail!(
                "it does not know this host as one of its pods; run this in a pod, or give \
                 --token-file (behind a mesh, set the chart's adminTokenSecret)"
            ),
            (StatusCode::NOT_FOUND, _) => {
                bail!("this is not an admin listener, or its Paddock is older")
            }
            (status, _) => bail!("it said {status}"),
        }
        let page = Limited::new(response.into_body(), LARGEST_PAGE).collect();
        Ok(page.await.map_err(|error| anyhow!(error))?.to_bytes())
    }
}

async fn in_time<T>(step: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let late = |_| anyhow!("timed out after {PATIENCE:?}");
    timeout(PATIENCE, step).await.map_err(late)?
}

/// A pod with an address of each family is still one pod, so only one family is asked.
async fn resolve(address: &Address) -> anyhow::Result<Vec<Address>> {
    let mut found = names::look_up(address).await?;
    let is_ipv4 = |pod: &Address| matches!(pod, Address::Tcp { host, .. } if !host.contains(':'));
    if found.iter().any(is_ipv4) {
        found.retain(is_ipv4);
    }
    Ok(found)
}

async fn connect(pod: &Address, service: &Service) -> anyhow::Result<SendRequest<Empty<Bytes>>> {
    let mut socket = Socket::connect(pod).await?;
    // A pod does not trust its own address, which a mesh's sidecar uses too.
    if let Socket::Tcp(stream) = &socket
        && let (own, to) = (stream.local_addr()?, stream.peer_addr()?)
        && own.ip() == to.ip()
        && !to.ip().is_loopback()
    {
        let (local, loopback) = match to {
            SocketAddr::V4(_) => (TcpSocket::new_v4()?, IpAddr::from(Ipv4Addr::LOCALHOST)),
            SocketAddr::V6(_) => (TcpSocket::new_v6()?, IpAddr::from(Ipv6Addr::LOCALHOST)),
        };
        local.bind((loopback, 0).into())?;
        socket = Socket::Tcp(local.connect(to).await?);
    }
    let stream = match service.tls {
        true => {
            let tls = TlsClient::new(None).map_err(|error| anyhow!(error))?;
            tls.handshake(socket, &service.address).await?
        }
        false => Stream::Plain(socket),
    };
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}
