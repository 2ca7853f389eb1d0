//! Which servers' certificates are believed.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_name,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use x509_parser::parse_x509_certificate;

use super::{pem, provider::provider};

/// Believes a certificate that leads to a root, or that is itself one of the roots.
///
/// rustls alone refuses the second kind if it is marked as an authority, as `openssl req -x509`
/// marks every one. Either way the server must prove that it holds the key.
#[derive(Debug)]
pub struct Trust {
    chains: Arc<WebPkiServerVerifier>,
    roots: Vec<CertificateDer<'static>>,
}

impl Trust {
    /// What [`Self::read`] reads.
    pub fn files(ca_file: Option<&Path>) -> Vec<PathBuf> {
        if let Some(path) = ca_file {
            return vec![path.into()];
        }
        let system = openssl_probe::probe();
        let files = system.cert_file.into_iter();
        files.chain(system.cert_dir).collect()
    }

    /// Without a file, the system's roots.
    pub fn read(ca_file: Option<&Path>) -> Result<Self, String> {
        let roots = match ca_file {
            Some(path) => pem::certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let chains = WebPkiServerVerifier::builder_with_provider(store.into(), provider())
            .build()
            .map_err(|_| {
                "found no usable root certificate; name a PEM file of them in ca_file \
                 (Workhorse's ca_certificate)"
            })?;
        Ok(Self { chains, roots })
    }
}

/// Everything that is checked of any server's certificate, but for its issuer.
fn verify_root(
    der: &CertificateDer<'_>,
    name: &ServerName<'_>,
    now: UnixTime,
) -> Result<(), Error> {
    let parsed = ParsedCertificate::try_from(der)?;
    let (_, root) = parse_x509_certificate(der).map_err(|_| CertificateError::BadEncoding)?;
    let now = now.as_secs().cast_signed();
    if now < root.validity().not_before.timestamp() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now > root.validity().not_after.timestamp() {
        return Err(CertificateError::Expired.into());
    }
    let purposes = root.extended_key_usage();
    if !purposes.is_ok_and(|listed| listed.is_none_or(|listed| listed.value.server_auth)) {
        return Err(CertificateError::InvalidPurpose.into());
    }
    // The common name counts only where there is no other (RFC 6125, section 6.4.4).
    let is_common_name = matches!(root.subject_alternative_name(), Ok(None))
        && (root.subject().iter_common_name())
            .filter_map(|common| common.as_str().ok())
            .any(|common| common.eq_ignore_ascii_case(&name.to_str()));
    if is_common_name {
        return Ok(());
    }
    verify_server_name(&parsed, name)
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match (self.chains).verify_server_cert(leaf, issuers, name, ocsp, now) {
            Err(_) if self.roots.contains(leaf) => {
                verify_root(leaf, name, now).map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, leaf, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, leaf, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
