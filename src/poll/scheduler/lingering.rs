//! When a key that no poll uses is let go.
//!
//! Each subscription takes Redis's memory, and Redis writes each tick to every pod that has one. So
//! a key is kept only for a runner that comes straight back, as all do when polls are hashed.

use tokio::time::Instant;

use super::{Scheduler, key::Subscription, runner::RunnerId};

/// A runner that shares searches is kept this many times as long. A pod that has let it go no
/// longer knows when its revisions were replaced, and so must let its next stale poll search.
const SHARED_LINGERS: u32 = 3;

impl Scheduler {
    /// Ends the subscription of a key that has been unused for long enough, or says when to.
    ///
    /// A draining pod keeps none. Redis ends all those of a closed connection in one go, and serves
    /// nobody meanwhile.
    pub(super) fn linger(&mut self, id: RunnerId, now: Instant) -> Option<Instant> {
        let runner = &mut self.runners[id];
        let is_watched = runner.key.subscription == Subscription::Confirmed;
        let since = runner.unused_since.filter(|_| is_watched)?;
        let due = match runner.history {
            _ if self.is_draining => now,
            Some(_) => since + self.settings.linger * SHARED_LINGERS,
            None => since + self.settings.linger,
        };
        if now < due {
            return Some(due);
        }
        let token = runner.subject.token()?;
        self.errands.unsubscribe_soon(token, &mut runner.key, now);
        (runner.history, runner.sharing) = (None, None);
        self.trust.on_runner_gone(runner.next_check, now);
        None
    }
}
