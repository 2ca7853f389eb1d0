//! Byte streams over TCP, Unix sockets and TLS, shared by listeners, upstreams and Redis.

mod identity;
mod pem;
mod stream;
mod tls;
mod trust;
mod wording;

pub use self::{
    identity::Identity,
    stream::{Socket, Stream},
    tls::TlsClient,
    wording::in_plain_words,
};

#[allow(
    deprecated,
    reason = "rustls marks ring for its lack of post-quantum key exchange"
)]
pub fn provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
