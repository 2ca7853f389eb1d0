//! How long a token waits for a recalled poll, or for a search, before it calls on another.
//!
//! Both follow what is usual for the token. Fixed, they would recall a distant fleet whole, and
//! add searches just when GitLab is slow.

use std::time::Duration;

const LEAST_FOR_RETURN: Duration = Duration::from_millis(20);
const MOST_FOR_RETURN: Duration = Duration::from_millis(500);
const LEAST_FOR_SEARCH: Duration = Duration::from_millis(250);
const MOST_FOR_SEARCH: Duration = Duration::from_secs(2);
const MOST_FOR_WINNER: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Patience {
    return_time: Duration,
    search_time: Duration,
}

impl Patience {
    pub fn for_return(&self) -> Duration {
        (self.return_time * 3 / 2).clamp(LEAST_FOR_RETURN, MOST_FOR_RETURN)
    }

    pub fn for_search(&self) -> Duration {
        (self.search_time * 2).clamp(LEAST_FOR_SEARCH, MOST_FOR_SEARCH)
    }

    /// Long enough for another pod's search to take the job.
    pub fn for_winner(&self) -> Duration {
        (self.search_time * 5 / 4).min(MOST_FOR_WINNER)
    }

    pub fn returned_after(&mut self, time: Duration) {
        follow(&mut self.return_time, time, LEAST_FOR_RETURN / 2);
    }

    pub fn answered_after(&mut self, time: Duration) {
        follow(&mut self.search_time, time, LEAST_FOR_SEARCH / 2);
    }
}

/// Falls at once and rises by steps, so that one runner that is gone, or one search that hangs,
/// does not make the next job wait.
fn follow(usual: &mut Duration, seen: Duration, least: Duration) {
    *usual = seen.min(2 * least.max(*usual));
}
