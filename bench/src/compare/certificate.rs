//! A throwaway ECDSA certificate for `localhost`, and a client that trusts only that.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use tempfile::TempDir;
use tokio_rustls::TlsConnector;

use crate::process::Process;

pub struct Certificate {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    pub connector: TlsConnector,
    _dir: TempDir,
}

impl Certificate {
    pub const NAME: &str = "localhost";

    pub fn generate() -> Result<Self> {
        let pair = rcgen::generate_simple_self_signed([Self::NAME.to_owned()])?;
        let dir = Process::scratch_dir()?;
        let (cert_file, key_file) = (dir.path().join("tls.crt"), dir.path().join("tls.key"));
        fs::write(&cert_file, pair.cert.pem())?;
        fs::write(&key_file, pair.signing_key.serialize_pem())?;

        let mut roots = rustls::RootCertStore::empty();
        roots.add(pair.cert.der().clone())?;
        #[expect(
            deprecated,
            reason = "a loopback test needs no post-quantum key exchange"
        )]
        let mut config = rustls::ClientConfig::builder()
            .with_root_certificates(roots)
            .with_no_client_auth();
        // Each connection stands for a different runner.
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Self {
            cert_file,
            key_file,
            connector: Arc::new(config).into(),
            _dir: dir,
        })
    }
}
