//! A certificate chain together with its private key.

use std::path::{Path, PathBuf};

use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer},
    sign::CertifiedKey,
};
use x509_parser::{
    oid_registry::{OID_EC_P256, OID_NIST_EC_P384},
    parse_x509_certificate,
};

use super::{pem, provider::provider};

/// As read from the files, and not yet checked.
pub struct Identity {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    cert_file: PathBuf,
    key_file: PathBuf,
}

impl Identity {
    pub fn read(cert_file: &Path, key_file: &Path) -> Result<Self, String> {
        Ok(Self {
            key: pem::private_key(key_file)?,
            chain: pem::certificates(cert_file)?,
            cert_file: cert_file.into(),
            key_file: key_file.into(),
        })
    }

    /// Checks that the key belongs to the certificate. rustls's own check refuses version 1,
    /// which `openssl x509 -req` writes and a peer may well accept.
    pub fn certify(&self) -> Result<CertifiedKey, String> {
        let (cert_file, key_file) = (self.cert_file.display(), self.key_file.display());
        let loader = provider().key_provider;
        let key = loader.load_private_key(self.key.clone_key());
        let key = key.map_err(|_| self.unusable_key())?;
        let public_key = key.public_key();
        let fits = |der: &CertificateDer<'_>| {
            let (_, certificate) = parse_x509_certificate(der).ok()?;
            Some(public_key.as_deref() == Some(certificate.public_key().raw))
        };
        let fitting: Vec<_> = self.chain.iter().map(fits).collect();
        let problem = match fitting.as_slice() {
            [Some(true), ..] => return Ok(CertifiedKey::new(self.chain.clone(), key.clone())),
            [None, ..] => "its first certificate is damaged; copy it again",
            all if all.contains(&Some(true)) => {
                "the key's certificate is not the first in the file; move it before its issuers"
            }
            _ => "the certificate was issued for another key",
        };
        Err(format!(
            "{cert_file} and {key_file} are not a usable pair: {problem}"
        ))
    }

    /// The certificate tells a key of the wrong kind from one that is only stored oddly.
    fn unusable_key(&self) -> String {
        let key_file = self.key_file.display();
        let has_known_curve = |der: &CertificateDer<'_>| {
            let (_, certificate) = parse_x509_certificate(der).ok()?;
            let parameters = certificate.public_key().algorithm.parameters.as_ref()?;
            Some([OID_EC_P256, OID_NIST_EC_P384].contains(&parameters.as_oid().ok()?))
        };
        if self.chain.first().and_then(has_known_curve) == Some(true) {
            return format!(
                "the key in {key_file} is not the certificate's, or is stored without its public \
                 half, compressed or without a named curve; store it again with `openssl ec -in \
                 {key_file} -param_enc named_curve -conv_form uncompressed -out new.key`"
            );
        }
        format!(
            "the key in {key_file} is not RSA of 2048 to 4096 bits, ECDSA on the named curve P-256 \
             or P-384, or Ed25519; make one with `openssl genpkey -algorithm RSA -out new.key`, \
             and have a certificate issued for it"
        )
    }

    /// When the first certificate expires, in seconds since 1970.
    pub fn expiry(&self) -> Option<i64> {
        let (_, leaf) = parse_x509_certificate(self.chain.first()?).ok()?;
        Some(leaf.validity().not_after.timestamp())
    }
}
