//! What recalls may add to the searches that Workhorse would send. This is the rest of *Cheap*.
//!
//! A manager that Workhorse wakes searches at its next check, once for all the ticks until then. A
//! recalled one searches at once, and again at that check if it was ticked again or got 409. So
//! each recall stakes one search, which is lost in those two cases and otherwise comes back. A pod
//! with nothing to stake answers 204, as Workhorse does.

use std::mem;

use tokio::time::Instant;

use super::{CHECK_INTERVAL, events::Finding};
use crate::poll::recall::Recalls;

/// A pod earns one search to stake for every so many that it sends, and for every two that it
/// seems to save. It sees only some of a runner's polls, and so overrates its savings.
const SEARCH: i64 = 32;
/// What a pod starts with. It can save up one more for each poll that it holds.
const FIRST_SEARCHES: i64 = 2;
/// So that a long spell of 409s does not end recalls for much longer still.
const MOST_DEBT: i64 = 64;

pub struct Allowance {
    /// In parts of a [`SEARCH`]. It is negative after searches that Prompt left no choice about.
    balance: i64,
}

/// What rides on the recalls of one runner.
pub struct Stake {
    searches: i64,
    /// Earlier ones, whose managers were ticked again on their way. Only a job brings them back.
    overtaken: i64,
    /// Those that came back early, with a job. They are owed again if the manager's last search,
    /// the empty one, turns out to be wasted.
    advanced: i64,
    /// By then the recalled managers have had their next check.
    pub until: Instant,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The recalled manager is on its way or taking jobs, and so meets any new tick.
    Searching,
    /// There has been a tick that no search here has begun after.
    Ticked,
    /// The manager has had its empty answer.
    Resting,
}

impl Stake {
    /// Whether a poll was recalled, or may follow the job that such a poll got. Any other may be the
    /// next check of a manager whose recalled poll went to another pod, and was wasted there.
    fn rides_on(&self, recalls: Recalls) -> bool {
        recalls.is_returning() || self.advanced > 0
    }

    pub fn on_forward(&mut self, recalls: Recalls) {
        if self.state == State::Ticked && self.rides_on(recalls) {
            self.state = State::Searching;
        }
    }
}

impl Default for Allowance {
    fn default() -> Self {
        Self {
            balance: FIRST_SEARCHES * SEARCH,
        }
    }
}

impl Allowance {
    pub fn has_any(&self) -> bool {
        self.has_any_beside(None)
    }

    /// Whether there is any but for what a runner's recalls have at stake. If those managers are gone,
    /// it all comes back, so others can be recalled in their place.
    pub fn has_any_beside(&self, stake: Option<&Stake>) -> bool {
        self.balance + stake.map_or(0, |stake| stake.searches) * SEARCH >= SEARCH
    }

    /// Runs into debt if it must.
    pub fn stake(&mut self, stake: &mut Option<Stake>, now: Instant) {
        self.lose(1);
        let until = now + CHECK_INTERVAL;
        let open = stake.get_or_insert(Stake {
            searches: 0,
            overtaken: 0,
            advanced: 0,
            until,
            state: State::Searching,
        });
        if open.state == State::Ticked {
            open.overtaken += mem::take(&mut open.searches);
        }
        (open.searches, open.until, open.state) = (open.searches + 1, until, State::Searching);
    }

    pub fn on_tick(&mut self, stake: &mut Option<Stake>) {
        let lost = stake.take_if(|stake| stake.state == State::Resting);
        self.lose(lost.map_or(0, |stake| stake.advanced));
        if let Some(stake) = stake {
            stake.state = State::Ticked;
        }
    }

    pub fn on_answer(
        &mut self,
        stake: &mut Option<Stake>,
        finding: &Finding,
        recalls: Recalls,
        polls: usize,
    ) {
        match (finding, stake.as_mut()) {
            (Finding::Job { .. }, Some(open)) if open.rides_on(recalls) => {
                open.state = State::Searching;
                let owed = [&mut open.overtaken, &mut open.searches];
                if let Some(searches) = owed.into_iter().find(|searches| **searches > 0) {
                    (*searches, open.advanced) = (*searches - 1, 1);
                    self.balance += SEARCH;
                }
            }
            (Finding::Empty(_), Some(open)) if open.state != State::Ticked => {
                open.state = State::Resting;
            }
            (Finding::Empty(_) | Finding::Conflict, Some(open)) => {
                self.lose(open.advanced);
                *stake = None;
            }
            // The pod that recalled this poll cannot know.
            (Finding::Conflict, None) if recalls.is_returning() => self.lose(1),
            _ => {}
        }
        if matches!(
            finding,
            Finding::Job { .. } | Finding::Empty(_) | Finding::Conflict
        ) {
            self.earn(1, polls);
        }
    }

    fn lose(&mut self, searches: i64) {
        self.balance = (self.balance - searches * SEARCH).max(-MOST_DEBT * SEARCH);
    }

    pub fn on_saved(&mut self, polls: usize) {
        self.earn(SEARCH / 2, polls);
    }

    fn earn(&mut self, parts: i64, polls: usize) {
        let most = (FIRST_SEARCHES + polls as i64) * SEARCH;
        self.balance = self.balance.max(most.min(self.balance + parts));
    }

    /// A manager has come back current, so its recall cost nothing, unless it searched again elsewhere.
    pub fn on_next_check(&mut self, stake: &mut Option<Stake>) {
        if let Some(open) = stake
            .as_mut()
            .filter(|open| open.searches > 0 && open.state != State::Ticked)
        {
            open.searches -= 1;
            self.balance += SEARCH;
        }
        stake.take_if(|stake| stake.searches == 0);
    }

    pub fn on_time(&mut self, stake: &mut Option<Stake>, now: Instant) {
        match stake.take_if(|stake| stake.until <= now) {
            // The empty answer after its jobs may have passed through another pod.
            Some(lost) if lost.state == State::Ticked => self.lose(lost.advanced),
            Some(won) => self.balance += won.searches * SEARCH,
            None => {}
        }
    }
}
