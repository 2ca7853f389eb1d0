//! How many searches a runner with several managers is owed.
//!
//! *Prompt* is kept here, and most of *Cheap*. Every job brings one tick, and a tick is *covered*
//! once a search that began after it has found the queue empty. Until then:
//!
//! - one search goes at a time, and one more for each further job that is found;
//! - if that takes too long, one goes for each job that may still be waiting.
//!
//! A tick that yields no job is checked once more, since the job may not have been visible yet.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use tokio::time::Instant;

use super::{CHECK_INTERVAL, events::Finding};
use crate::watch::Revision;

/// After a search that got nothing, ticks gather for this long: their jobs are likely going to
/// another pod or runner.
const REST: Duration = Duration::from_millis(700);
/// With [`REST`], this is the second that Prompt allows on top of a manager's next check.
const OVERDUE: Duration = Duration::from_millis(300);
const RECHECK: Duration = Duration::from_secs(2);
/// If recalled polls are not back by then, as many again are recalled. Too many cost GitLab nothing.
const RECALL_PATIENCE: Duration = Duration::from_millis(50);
/// Past this, the older half is forgotten, and managers that hold one search for themselves.
const MOST_REVISIONS: usize = 8192;

type Digest = u64;

fn digest(revision: &Revision) -> Digest {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(revision.as_bytes())
}

pub struct Sharing {
    born: Instant,
    latest: Option<Digest>,
    /// A spared manager keeps its old revision, so any pod can tell how long it has been spared.
    replaced: HashMap<Digest, Instant>,
    pub ticks: u64,
    covered: u64,
    last_tick: Instant,
    /// The time of the oldest tick that is not covered, or an earlier one.
    owed_since: Instant,
    last_empty: Instant,
    /// Since the last empty answer.
    jobs: u64,
    /// Those of them that came since the last 409, and the ticks that that search had begun after.
    run: u64,
    examined: u64,
    /// What the last of those jobs said was queued behind it.
    backlog: u64,
    rest_until: Option<Instant>,
    recheck: Option<Instant>,
    /// Recalled polls that have yet to return, and when they are late.
    recalled: Option<(usize, Instant)>,
    /// Managers that were away with a job, and would not have searched meanwhile in any case.
    busy: u64,
}

/// A search as it began.
pub struct Search {
    pub began: Instant,
    pub ticks: u64,
}

impl Sharing {
    pub fn new(now: Instant) -> Self {
        Self {
            born: now,
            latest: None,
            replaced: HashMap::new(),
            ticks: 0,
            covered: 0,
            last_tick: now,
            owed_since: now,
            last_empty: now,
            jobs: 0,
            run: 0,
            examined: 0,
            backlog: 0,
            rest_until: None,
            recheck: None,
            recalled: None,
            busy: 0,
        }
    }

    pub fn replaced_at(&self, revision: &Revision) -> Option<Instant> {
        self.replaced.get(&digest(revision)).copied()
    }

    /// A notification may be late, so it cannot bring back a revision that was replaced.
    pub fn on_revision_announced(&mut self, revision: &Revision, now: Instant) {
        if self.replaced_at(revision).is_none() {
            self.on_revision_read(revision, now);
        }
    }

    pub fn on_revision_read(&mut self, revision: &Revision, now: Instant) {
        let new = digest(revision);
        if self.latest == Some(new) {
            return;
        }
        self.replaced.remove(&new);
        self.replaced
            .extend(self.latest.replace(new).map(|old| (old, now)));
        if self.replaced.len() > MOST_REVISIONS
            && let Some(oldest) = self.replaced.values().min()
        {
            self.forget_older_than((now - *oldest) / 2, now);
        }
        self.last_tick = now;
        self.tick(now);
    }

    fn tick(&mut self, now: Instant) {
        if !self.is_owed(now) {
            self.owed_since = now;
        }
        self.ticks += 1;
    }

    pub fn forget_older_than(&mut self, age: Duration, now: Instant) {
        self.replaced.retain(|_, replaced| now < *replaced + age);
        self.replaced.shrink_to(2 * self.replaced.len());
    }

    /// Sends every manager to GitLab once.
    pub fn forget_revisions(&mut self) {
        (self.latest, self.replaced) = (None, HashMap::new());
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.replaced.capacity() * size_of::<(Digest, Instant)>()
    }

    pub fn is_owed(&self, now: Instant) -> bool {
        self.covered < self.ticks || self.recheck.is_some_and(|at| at <= now)
    }

    fn overdue_at(&self) -> Instant {
        let rested = self.rest_until.unwrap_or(self.owed_since);
        self.owed_since.max(rested) + OVERDUE
    }

    /// How many searches should be under way.
    fn wanted(&self, is_urgent: bool, now: Instant) -> usize {
        let is_resting = self.rest_until.is_some_and(|until| now < until);
        if !self.is_owed(now) || (is_resting && !is_urgent) {
            return 0;
        }
        let untaken = (self.ticks - self.covered.max(self.examined)).saturating_sub(self.run);
        let may_be_waiting = match is_urgent || self.overdue_at() <= now {
            true => untaken.max(self.backlog),
            false => 0,
        };
        self.run.max(may_be_waiting).max(1) as usize
    }

    /// Whether a stale poll that has just come is to search. One that was recalled is urgent: some
    /// pod is waiting for it.
    pub fn on_stale_poll(&mut self, under_way: usize, is_returning: bool, now: Instant) -> bool {
        let is_wanted = under_way < self.wanted(is_returning, now);
        if let Some((recalled, _)) = self.recalled.as_mut().filter(|_| is_wanted) {
            *recalled = recalled.saturating_sub(1);
        }
        is_wanted
    }

    /// How many spared polls to recall now. To be followed by [`Self::on_recalled`].
    pub fn recalls_due(&mut self, under_way: usize, now: Instant) -> usize {
        let short = self.wanted(false, now).saturating_sub(under_way);
        self.recalled.take_if(|_| short == 0);
        match self.recalled {
            Some((recalled, late)) if late <= now => short.max(recalled),
            Some((recalled, _)) => short.saturating_sub(recalled),
            None => short,
        }
    }

    pub fn is_recall_late(&self, now: Instant) -> bool {
        self.recalled.is_some_and(|(_, late)| late <= now)
    }

    pub fn on_recalled(&mut self, count: usize, now: Instant) {
        if count > 0 {
            let before = self.recalled.map_or(0, |(recalled, _)| recalled);
            self.recalled = Some((before + count, now + RECALL_PATIENCE));
        }
    }

    /// When [`Self::recalls_due`] may next change by itself.
    pub fn next_change(&self, now: Instant) -> Option<Instant> {
        let overdue = self.is_owed(now).then(|| self.overdue_at());
        let late = self.recalled.map(|(_, late)| late);
        let times = [self.rest_until, self.recheck, overdue, late];
        times.into_iter().flatten().filter(|at| now < *at).min()
    }

    pub fn on_answer(&mut self, mut search: Search, finding: &Finding, now: Instant) {
        if search.began <= self.born {
            search.ticks = 0;
        }
        match finding {
            Finding::Job { backlog, .. } => {
                self.busy += 1;
                self.rest_until = self.rest_until.map(|until| until.min(now));
                // An empty answer that overtook this one has already closed its account.
                if search.began >= self.last_empty {
                    // A job that came with no tick may have others behind it.
                    if self.covered == self.ticks {
                        self.tick(now);
                    }
                    (self.jobs, self.run, self.backlog) = (self.jobs + 1, self.run + 1, *backlog);
                }
            }
            Finding::Empty(revision) => {
                let ticks = match self.replaced_at(revision) {
                    _ if self.latest == Some(digest(revision)) => self.ticks,
                    Some(replaced) if replaced >= search.began => search.ticks,
                    _ => return,
                };
                if self.jobs == 0 && ticks > self.covered {
                    self.rest_until = Some(now + REST);
                }
                self.owed_since = self.owed_since.max(search.began);
                self.cover(ticks, now);
                self.recheck.take_if(|at| *at <= search.began);
            }
            Finding::Conflict => {
                self.rest_until = Some(now + REST);
                self.examined = self.examined.max(search.ticks);
                (self.run, self.backlog) = (0, 0);
            }
            _ => {}
        }
    }

    /// Only an empty answer gives a manager the current revision, on whichever pod it was.
    pub fn on_current_poll(&mut self, now: Instant) {
        if self.covered < self.ticks {
            self.cover(self.ticks, now);
        }
    }

    fn cover(&mut self, ticks: u64, now: Instant) {
        // While an earlier tick's job is missing, a job that was found may have been that one.
        let explained = self.recheck.map_or(self.jobs, |_| 0);
        if ticks > self.covered + explained || self.backlog > 0 {
            self.recheck = Some(now + RECHECK);
        }
        self.covered = self.covered.max(ticks);
        (self.jobs, self.run, self.backlog, self.last_empty) = (0, 0, 0, now);
    }

    /// Whether Workhorse would have made a second search for this manager by now, where Paddock
    /// makes only one: it was stale at its last check, and there has been a tick since.
    pub fn is_saving(&mut self, stale_since: Instant, now: Instant) -> bool {
        let is_repeat =
            stale_since + CHECK_INTERVAL <= now && now < self.last_tick + CHECK_INTERVAL;
        let is_busy = is_repeat && self.busy > 0;
        self.busy -= u64::from(is_busy);
        is_repeat && !is_busy
    }
}
