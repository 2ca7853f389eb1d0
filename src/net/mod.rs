//! Byte streams over TCP, Unix sockets and TLS, shared by listeners, upstreams and Redis.

mod pem;
mod stream;
mod tls;

pub use self::{
    pem::Identity,
    stream::{Socket, Stream},
    tls::{TlsClient, provider},
};
