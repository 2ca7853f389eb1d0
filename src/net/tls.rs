//! TLS towards upstreams and Redis.

use std::{convert::Infallible, io, sync::Arc};

use rustls::{ClientConfig, client::Resumption, pki_types::ServerName, sign::SingleCertAndKey};
use tokio_rustls::TlsConnector;

use super::{
    identity::Identity,
    provider::provider,
    renewable::Renewable,
    stream::{Socket, Stream},
    trust::Trust,
    wording::in_plain_words,
};
use crate::{
    config::{Address, ClientTls},
    telemetry::Metrics,
};

#[derive(Clone)]
pub struct TlsClient {
    config: Arc<Renewable<ClientConfig>>,
    server_name: Option<ServerName<'static>>,
}

impl TlsClient {
    pub fn new(settings: Option<&ClientTls>) -> Result<Self, String> {
        let settings = settings.cloned().unwrap_or_default();
        let server_name = settings.server_name.clone().filter(|name| !name.is_empty());
        let server_name = server_name.map(ServerName::try_from).transpose();
        let identity = settings.cert_file.iter().chain(&settings.key_file).cloned();
        let files = identity.chain(Trust::files(settings.ca_file.as_deref()));
        Ok(Self {
            config: Renewable::new(files.collect(), move || client_config(&settings))?.into(),
            server_name: server_name.map_err(|_| "server_name is not a host name or an address")?,
        })
    }

    /// Has new connections use the files as they change.
    pub async fn keep_renewed(&self, metrics: &Metrics) -> Infallible {
        self.config.keep_renewed(metrics).await
    }

    /// The certificate must name `address`, unless the settings give another name.
    pub async fn handshake(&self, socket: Socket, address: &Address) -> io::Result<Stream> {
        let name = match (&self.server_name, address) {
            (Some(name), _) => name.clone(),
            (None, Address::Tcp { host, .. }) => {
                host.clone().try_into().map_err(io::Error::other)?
            }
            (None, Address::Unix(_)) => {
                return Err(io::Error::other(
                    "TLS over a Unix socket needs a server_name",
                ));
            }
        };
        let connector = TlsConnector::from(self.config.current());
        let stream = connector
            .connect(name, super::Metered::new(socket, None))
            .await;
        Ok(Stream::Tls(Box::new(
            stream.map_err(in_plain_words)?.into(),
        )))
    }
}

fn client_config(settings: &ClientTls) -> Result<ClientConfig, String> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Trust::read(settings.ca_file.as_deref())?));
    let mut config = match (&settings.cert_file, &settings.key_file) {
        (None, None) => builder.with_no_client_auth(),
        (Some(cert), Some(key)) => {
            let identity = SingleCertAndKey::from(Identity::read(cert, key)?.certify()?);
            builder.with_client_cert_resolver(Arc::new(identity))
        }
        _ => return Err("give the client certificate and its key together".into()),
    };
    // A server on OpenSSL that checks clients and keeps no sessions, as Redis can be set to, still
    // issues tickets, and then fails every handshake that offers one.
    config.resumption = Resumption::disabled();
    Ok(config)
}
