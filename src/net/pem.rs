//! Certificates and keys from PEM files.

use std::{path::Path, sync::Arc};

use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

/// A certificate chain and its private key, as read from their files.
#[derive(Clone, PartialEq)]
pub struct Identity {
    chain: Vec<CertificateDer<'static>>,
    key: Arc<PrivateKeyDer<'static>>,
}

impl Identity {
    pub fn read(cert_file: &Path, key_file: &Path) -> Result<Self, String> {
        // The parser's error may quote a line of the key, so only its absence is reported.
        let key = PrivateKeyDer::from_pem_slice(&read(key_file)?).map_err(|_| {
            format!(
                "{} holds no unencrypted PEM private key",
                key_file.display()
            )
        })?;
        Ok(Self {
            chain: certificates(cert_file)?,
            key: key.into(),
        })
    }

    /// Checks that the key belongs to the certificate.
    pub fn certify(&self) -> Result<CertifiedKey, String> {
        CertifiedKey::from_der(
            self.chain.clone(),
            self.key.clone_key(),
            &super::tls::provider(),
        )
        .map_err(|error| format!("the certificate and key are not a usable pair: {error}"))
    }
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_slice_iter(&read(path)?)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| {
            format!(
                "{} holds no PEM certificate, or a damaged one",
                path.display()
            )
        })
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let text = crate::config::read_text(path)?;
    Ok(text.trim_start_matches('\u{feff}').into())
}
