//! Names, and byte streams over TCP, Unix sockets and TLS, shared by listeners, upstreams and Redis.

mod identity;
mod metered;
pub mod names;
mod pem;
mod provider;
mod renewable;
mod stream;
mod tls;
mod trust;
mod wording;

pub use self::{
    identity::Identity,
    metered::Metered,
    provider::provider,
    renewable::Renewable,
    stream::{Socket, Stream},
    tls::TlsClient,
    wording::in_plain_words,
};
