//! Runners that are newer than the list. Under a hold by tag they wait for the next, which comes early.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use crate::{poll::roster::Roster, telemetry::runners::ShortToken};

/// Made-up tokens fill this, and then cause no more listings.
const MOST: usize = 4096;
const REMEMBERED: Duration = Duration::from_hours(1);

/// When each first polled.
#[derive(Default)]
pub struct Strangers(HashMap<ShortToken, Instant>);

impl Strangers {
    /// Returns whether the runner is a new stranger.
    pub fn notice(&mut self, short: ShortToken, roster: &Roster, now: Instant) -> bool {
        let is_new = short.text().is_some()
            && !roster.runners.contains_key(&short)
            && !self.0.contains_key(&short)
            && self.0.len() < MOST;
        self.0.extend(is_new.then_some((short, now)));
        is_new
    }

    /// Whether a list that is about to come may show the runner.
    pub fn is_awaited(&self, short: ShortToken, roster: &Roster) -> bool {
        let first_poll = self.0.get(&short);
        let is_newer = |listed| first_poll.map_or(roster.runners.is_empty(), |at| *at >= listed);
        roster.complete_at.is_some_and(is_newer)
    }

    pub fn on_roster(&mut self, roster: &Roster, now: Instant) {
        let is_listed = |short: &ShortToken| roster.runners.contains_key(short);
        (self.0).retain(|short, at| now < *at + REMEMBERED && !is_listed(short));
    }
}
