//! What the fan-out needs of Redis, or of a stand-in for it.

use std::time::Duration;

use futures_util::{FutureExt, stream::BoxStream};
use tokio::time::timeout;

use super::{Fault, Revision, Token};

/// One life of the connections to a store. After any fault it is dropped and another is made.
pub trait Link: Send + Sync {
    /// One revision for each token, in order.
    fn read(
        &self,
        tokens: &[Token],
    ) -> impl Future<Output = Result<Vec<Option<Revision>>, Fault>> + Send;

    /// Ends some subscriptions and then begins others. Succeeds only once every later publication
    /// for those is sure to be delivered.
    fn change(
        &self,
        ended: &[Token],
        begun: &[Token],
    ) -> impl Future<Output = Result<(), Fault>> + Send;

    /// Whether the connection for reads is alive, and its server still the one to use.
    fn check(&self) -> impl Future<Output = Result<(), Fault>> + Send;

    fn ping_subscriber(&self) -> impl Future<Output = Result<(), Fault>> + Send;
}

pub struct Connected<L> {
    pub link: L,
    /// Ends, or yields a fault, when the link should be given up.
    pub notifications: BoxStream<'static, Result<Notification, Fault>>,
}

pub struct Notification {
    pub token: Token,
    pub payload: Revision,
}

impl Notification {
    pub fn parse(channel: &str, payload: &[u8]) -> Option<Self> {
        let token = Token::new(channel.strip_prefix(Token::CHANNEL_PREFIX)?);
        Some(Self {
            token,
            payload: payload.into(),
        })
    }
}

pub fn within<T>(
    limit: Duration,
    answer: impl Future<Output = Result<T, Fault>>,
) -> impl Future<Output = Result<T, Fault>> {
    timeout(limit, answer).map(|answer| answer.unwrap_or(Err(Fault::Timeout)))
}
