//! Certificates and keys from PEM files. A file of another kind is refused with the command that
//! converts it. The parser's own errors are never shown, since they may quote a line of a key.

use std::path::Path;

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use crate::config::read_bytes;

/// Text that gives a file away, and what to say of it. `FILE` stands for its path.
type Sign = (&'static str, &'static str);

const NOT_A_KEY: [Sign; 5] = [
    (
        "ENCRYPTED",
        "holds no unencrypted PEM private key; remove the passphrase with \
         `openssl pkey -in FILE -out new.key`",
    ),
    (
        "BEGIN OPENSSH",
        "holds an SSH key; give the key that the certificate was made for",
    ),
    (
        "PRIVATE KEY-----",
        "holds a PEM private key that is damaged, or is neither RSA, ECDSA nor Ed25519; copy it \
         again, with its line breaks",
    ),
    (
        "BEGIN CERTIFICATE",
        "holds a certificate but no private key; the two files may be swapped",
    ),
    ("-----BEGIN", "holds no private key"),
];
const KEY_IS_NOT_PEM: &str = "is not PEM text; convert DER with `openssl pkey -inform DER -in FILE \
     -out new.key`, or PKCS #12 with `openssl pkcs12 -nodes -in FILE -out new.key`";

const NOT_A_CERTIFICATE: [Sign; 6] = [
    (
        "BEGIN CERTIFICATE-----",
        "holds a damaged PEM certificate; copy it again, with its line breaks",
    ),
    (
        "BEGIN TRUSTED CERTIFICATE",
        "is in OpenSSL's own format; convert it with `openssl x509 -in FILE -out new.crt`",
    ),
    (
        "BEGIN PKCS7",
        "is a PKCS #7 bundle; convert it with `openssl pkcs7 -print_certs -in FILE -out new.crt`",
    ),
    (
        "CERTIFICATE REQUEST",
        "holds a signing request; give the certificate that was issued for it",
    ),
    (
        "PRIVATE KEY-----",
        "holds a private key but no certificate; the two files may be swapped",
    ),
    ("-----BEGIN", "holds no certificate"),
];
const CERTIFICATE_IS_NOT_PEM: &str = "is not PEM text; convert DER with `openssl x509 -inform DER \
     -in FILE -out new.crt`, or PKCS #12 with `openssl pkcs12 -nokeys -in FILE -out new.crt`";

pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, String> {
    let text = read(path)?;
    PrivateKeyDer::from_pem_slice(text.as_bytes())
        .map_err(|_| refusal(path, &text, &NOT_A_KEY, KEY_IS_NOT_PEM))
}

/// Never empty.
pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let text = read(path)?;
    CertificateDer::pem_slice_iter(text.as_bytes())
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| refusal(path, &text, &NOT_A_CERTIFICATE, CERTIFICATE_IS_NOT_PEM))
}

/// The text between blocks may be in any encoding. The parser would silently skip a block that
/// does not start its line, as when it is indented or `cat` joined it to the one before.
fn read(path: &Path) -> Result<String, String> {
    Ok(String::from_utf8_lossy(&read_bytes(path)?)
        .replace("-----BEGIN ", "\n-----BEGIN ")
        .replace("-----END ", "\n-----END "))
}

fn refusal(path: &Path, text: &str, signs: &[Sign], otherwise: &str) -> String {
    let problem = match signs.iter().find(|(sign, _)| text.contains(sign)) {
        Some((_, problem)) => problem,
        None if text.trim().is_empty() => "is empty",
        None => otherwise,
    };
    format!("FILE {problem}").replace("FILE", &path.to_string_lossy())
}
