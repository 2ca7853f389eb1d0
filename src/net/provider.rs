//! The cryptography behind every TLS connection.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

#[allow(
    deprecated,
    reason = "rustls marks ring for its lack of post-quantum key exchange"
)]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
