//! The runner at the other end of a poll, as far as it can be told to be there.

use std::future::pending;

use tokio::task::yield_now;

pub trait Runner {
    /// Resolves when the runner hangs up. May be dropped and begun again.
    fn departure(&mut self) -> impl Future<Output = ()>;

    /// The last look before a poll is written upstream, with news as fresh as can be had.
    fn has_left(&self) -> impl Future<Output = bool>;
}

/// A runner whose connection hyper holds. If it leaves, hyper drops the poll's future.
pub struct WatchedByHyper;

impl Runner for WatchedByHyper {
    fn departure(&mut self) -> impl Future<Output = ()> {
        pending()
    }

    async fn has_left(&self) -> bool {
        // Gives hyper a turn in which to find out.
        yield_now().await;
        false
    }
}
