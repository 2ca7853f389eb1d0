//! TLS towards clients, with certificates that can be renewed while serving.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use rustls::{ServerConfig, sign::SingleCertAndKey};
use tokio_rustls::TlsAcceptor;

use super::signing::Signers;
use crate::{
    config::ServerTls,
    memory::Charge,
    net::{Identity, Metered, Renewable, Socket, Stream, in_plain_words, provider},
    telemetry::Metrics,
};

pub struct TlsServer {
    served: Renewable<Served>,
    /// Its own, so that a probe does not queue behind the runners.
    signers: Signers,
    cert_file: PathBuf,
}

struct Served {
    acceptor: TlsAcceptor,
    expiry: Option<i64>,
}

impl Served {
    fn read(files: &ServerTls, protocols: Vec<Vec<u8>>) -> Result<Self, String> {
        let identity = Identity::read(&files.cert_file, &files.key_file)?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity.certify()?)));
        config.alpn_protocols = protocols;
        Ok(Self {
            acceptor: Arc::new(config).into(),
            expiry: identity.expiry(),
        })
    }
}

impl TlsServer {
    pub fn new(files: &ServerTls, protocols: &[&[u8]]) -> Result<Arc<Self>, String> {
        let paths = vec![files.cert_file.clone(), files.key_file.clone()];
        let (cert_file, files) = (files.cert_file.clone(), files.clone());
        let protocols: Vec<_> = protocols.iter().map(|name| name.to_vec()).collect();
        Ok(Arc::new(Self {
            served: Renewable::new(paths, move || Served::read(&files, protocols.clone()))?,
            signers: Signers::for_each_core(),
            cert_file,
        }))
    }

    /// `limit` is the caller's for the whole handshake. Half of it may pass in the queue, and
    /// after that the error is of the kind `ResourceBusy`.
    pub async fn handshake(
        &self,
        socket: Socket,
        limit: Duration,
        memory: Charge,
    ) -> io::Result<Stream> {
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
        let socket = Metered::new(socket, Some(memory));
        let handshake = Box::new(self.served.current().acceptor.accept(socket));
        let stream = self.signers.run(turn, handshake).await;
        let mut stream = Stream::Tls(Box::new(stream.map_err(in_plain_words)?.into()));
        stream.caught_up();
        Ok(stream)
    }

    /// Runs until dropped.
    pub async fn keep_renewed(self: Arc<Self>, metrics: Arc<Metrics>) {
        loop {
            if let Some(expiry) = self.served.current().expiry {
                metrics.server.tls_expiry.set(&self.cert_file, expiry);
            }
            self.served.renew(&metrics).await;
        }
    }
}
