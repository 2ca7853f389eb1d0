//! Fetching `/runners` from every pod behind the given addresses.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use futures_util::future::join_all;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::{
    Request, StatusCode,
    body::Bytes,
    client::conn::http1,
    header::{AUTHORIZATION, HOST},
};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use tokio::time::timeout;
use url::form_urlencoded::byte_serialize;

use crate::{
    config::{Address, Secret, Service},
    net::{Socket, Stream, TlsClient, names},
    telemetry::runners::{Query, Report},
};

const PATIENCE: Duration = Duration::from_secs(5);
const LARGEST_PAGE: usize = 16 * 1024 * 1024;

/// A pod that gave no report.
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

pub async fn all(
    services: &[Service],
    query: &Query,
    token: Option<&Secret>,
) -> Vec<Result<Report, Silent>> {
    let (mut pods, mut answers) = (Vec::new(), Vec::new());
    for service in services {
        match resolve(&service.address).await {
            Ok(found) => pods.extend(found.into_iter().map(|pod| (pod, service))),
            Err(error) => answers.push(Err(Silent::new(&service.address, error))),
        }
    }
    pods.sort_by_key(|(pod, _)| pod.to_string());
    pods.dedup_by(|a, b| a.0 == b.0);
    let asking = pods.iter().map(|(pod, service)| async move {
        let report = in_time(fetch(pod, service, query, token)).await;
        report.map_err(|error| Silent::new(pod, error))
    });
    answers.extend(join_all(asking).await);
    answers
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

async fn fetch(
    pod: &Address,
    service: &Service,
    query: &Query,
    token: Option<&Secret>,
) -> anyhow::Result<Report> {
    let socket = Socket::connect(pod).await?;
    let stream = match service.tls {
        true => {
            let tls = TlsClient::new(None).map_err(|error| anyhow!(error))?;
            tls.handshake(socket, &service.address).await?
        }
        false => Stream::Plain(socket),
    };
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);

    let target = match query {
        Query::Busiest => "/runners".into(),
        Query::Job(id) => format!("/runners?job={id}"),
        Query::Runner(text) => {
            format!(
                "/runners?runner={}",
                byte_serialize(text.as_bytes()).collect::<String>()
            )
        }
    };
    let mut request = Request::get(target).header(HOST, "paddock");
    if let Some(token) = token {
        request = request.header(AUTHORIZATION, format!("Bearer {}", token.expose()));
    }
    let response = sender
        .send_request(request.body(Empty::<Bytes>::new())?)
        .await?;
    match response.status() {
        StatusCode::OK => {}
        StatusCode::UNAUTHORIZED => {
            bail!("it wants a token from other hosts; give --token-file, or run this in the pod")
        }
        StatusCode::NOT_FOUND => bail!("this is not an admin listener, or its Paddock is older"),
        status => bail!("it said {status}"),
    }
    let page = Limited::new(response.into_body(), LARGEST_PAGE)
        .collect()
        .await;
    let page = page.map_err(|error| anyhow!(error))?.to_bytes();
    serde_json::from_slice(&page).context("this is not Paddock's admin listener")
}
