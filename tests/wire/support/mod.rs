//! What the tests share. These helpers panic, since any failure here fails the test.

pub mod frames;
mod message;
mod mount;
mod names;
mod openssl;
mod pki;
mod site;
mod socket;
mod upstream;

pub use message::Message;
pub use mount::Mount;
pub use names::Names;
pub use openssl::OpenSsl;
pub use pki::{Pair, Pki};
pub use site::{PADDOCK, Site, get, poll_request, post};
pub use socket::Socket;
pub use upstream::{Call, Upstream};

use paddock_bench::wait::PATIENCE;

/// Fails the test if `step` hangs.
pub async fn soon<T>(what: &str, step: impl Future<Output = T>) -> T {
    let outcome = tokio::time::timeout(PATIENCE, step).await;
    outcome.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}
