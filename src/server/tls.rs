//! TLS towards clients, with certificates that can be renewed while serving.

use std::{io, sync::Arc, time::Duration};

use parking_lot::RwLock;
use rustls::{
    ServerConfig,
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio::{task::spawn_blocking, time::sleep};
use tokio_rustls::TlsAcceptor;
use tracing::{info, warn};

use super::signing::Signers;
use crate::{
    config::ServerTls,
    net::{Identity, Socket, Stream, in_plain_words, provider},
    telemetry::Metrics,
};

/// The files are read again, not watched: Kubernetes renews them by swapping a symlink above.
const RECHECK: Duration = Duration::from_secs(1);

pub struct TlsServer {
    acceptor: TlsAcceptor,
    /// Its own, so that a probe does not queue behind the runners.
    signers: Signers,
    current: Arc<Current>,
    files: ServerTls,
    first: Identity,
}

#[derive(Debug)]
struct Current(RwLock<Arc<CertifiedKey>>);

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().clone())
    }
}

impl TlsServer {
    pub fn new(files: &ServerTls, protocols: &[&[u8]]) -> Result<Arc<Self>, String> {
        let first = Identity::read(&files.cert_file, &files.key_file)?;
        let current = Arc::new(Current(RwLock::new(first.certify()?.into())));
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_no_client_auth()
            .with_cert_resolver(current.clone());
        config.alpn_protocols = protocols.iter().map(|name| name.to_vec()).collect();
        Ok(Arc::new(Self {
            acceptor: Arc::new(config).into(),
            signers: Signers::for_each_core(),
            current,
            files: files.clone(),
            first,
        }))
    }

    /// `limit` is the caller's for the whole handshake. Half of it may pass in the queue, and
    /// after that the error is of the kind `ResourceBusy`.
    pub async fn handshake(&self, socket: Socket, limit: Duration) -> io::Result<Stream> {
        if socket.peek(&mut [0]).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let turn = self.signers.turn(limit / 2).await.ok_or_else(|| {
            let problem = "more clients connect at once than the CPUs can sign for; add CPUs, or \
                           use an ECDSA key, which signs many times faster than RSA";
            io::Error::new(io::ErrorKind::ResourceBusy, problem)
        })?;
        // Under overload many give up in the queue, and signing for them would keep it long.
        if socket.has_hung_up() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let handshake = Box::new(self.acceptor.accept(socket));
        let stream = self.signers.run(turn, handshake).await;
        Ok(Stream::Tls(Box::new(
            stream.map_err(in_plain_words)?.into(),
        )))
    }

    /// Runs until dropped. A bad renewal is reported once, and the old pair goes on serving.
    pub async fn follow_renewals(self: Arc<Self>, metrics: Arc<Metrics>) {
        let file = self.files.cert_file.display();
        let note_expiry = |identity: &Identity| {
            if let Some(expiry) = identity.expiry() {
                metrics.server.tls_expiry.set(&self.files.cert_file, expiry);
            }
        };
        note_expiry(&self.first);
        let mut seen = Ok(self.first.clone());
        loop {
            sleep(RECHECK).await;
            let files = self.files.clone();
            let read = spawn_blocking(move || Identity::read(&files.cert_file, &files.key_file));
            seen = match read.await {
                Ok(found) if found != seen => found,
                _ => continue,
            };
            match seen
                .as_ref()
                .map_err(String::clone)
                .and_then(Identity::certify)
            {
                Ok(renewed) => {
                    *self.current.0.write() = renewed.into();
                    seen.iter().for_each(note_expiry);
                    metrics.server.tls_reloads.inc();
                    info!(%file, "serving a renewed certificate");
                }
                Err(error) => {
                    metrics.server.tls_reload_errors.inc();
                    warn!(%file, error, "cannot use the renewed certificate; keeping the old one");
                }
            }
        }
    }
}
