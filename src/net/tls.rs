//! TLS towards upstreams and Redis.

use std::{io, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore, crypto::CryptoProvider, pki_types::ServerName,
    sign::SingleCertAndKey,
};
use tokio_rustls::TlsConnector;

use super::{Identity, Socket, Stream, pem};
use crate::config::{Address, ClientTls};

#[allow(
    deprecated,
    reason = "rustls marks ring for its lack of post-quantum key exchange"
)]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

#[derive(Clone)]
pub struct TlsClient {
    connector: TlsConnector,
    server_name: Option<ServerName<'static>>,
}

impl TlsClient {
    pub fn new(settings: Option<&ClientTls>) -> Result<Self, String> {
        let settings = settings.cloned().unwrap_or_default();
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_root_certificates(roots(&settings)?);
        let config = match (&settings.cert_file, &settings.key_file) {
            (None, None) => builder.with_no_client_auth(),
            (Some(cert), Some(key)) => {
                let identity = SingleCertAndKey::from(Identity::read(cert, key)?.certify()?);
                builder.with_client_cert_resolver(Arc::new(identity))
            }
            _ => return Err("give cert_file and key_file together".into()),
        };
        let server_name = settings.server_name.map(ServerName::try_from).transpose();
        Ok(Self {
            connector: Arc::new(config).into(),
            server_name: server_name.map_err(|_| "server_name is not a host name or an address")?,
        })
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
        let stream = self.connector.connect(name, socket).await?;
        Ok(Stream::Tls(Box::new(stream.into())))
    }
}

fn roots(settings: &ClientTls) -> Result<RootCertStore, String> {
    let certificates = match &settings.ca_file {
        Some(path) => pem::certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return Err("found no usable root certificate; name a PEM file of them in ca_file".into());
    }
    Ok(roots)
}
