//! Byte streams over TCP, Unix sockets and TLS, shared by listeners, upstreams and Redis.

mod identity;
mod pem;
mod provider;
mod stream;
mod tls;
mod trust;
mod wording;

pub use self::{
    identity::Identity,
    provider::provider,
    stream::{Socket, Stream},
    tls::TlsClient,
    wording::in_plain_words,
};
