//! One token's searches of GitLab's queue: how many are needed, and who may do without.
//!
//! A search depends on the token alone, so one empty answer for the revision that Redis holds
//! *settles* the token for all its polls. Until then the token is *open*, and wants one search for
//! each change that has not yet yielded a job, and more while the answers are jobs or failures.
//!
//! A spared poll keeps its old revision, and the age of that revision tells how long its manager
//! has been spared. So every pod applies the same bound, with no shared state.

use std::{
    collections::VecDeque,
    hash::{DefaultHasher, Hasher},
    time::Duration,
};

use tokio::time::Instant;

use super::patience::Patience;
use crate::{
    poll::table::SearchNeed,
    watch::{Known, Revision},
};

/// Old revisions are remembered in proportion to the polls. A manager with a forgotten one searches.
const REVISIONS_PER_POLL: usize = 8;
const MOST_REVISIONS: usize = 16_384;
const RACES_TO_YIELD: u8 = 3;

/// Stands for a revision, in 8 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest(u64);

impl From<&Revision> for Digest {
    fn from(revision: &Revision) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(revision.as_bytes());
        Self(hasher.finish())
    }
}

/// What a search found.
#[derive(Clone, Debug, PartialEq)]
pub enum SearchResult {
    Job,
    /// A 204 with this `X-GitLab-Last-Update`.
    Empty(Revision),
    /// A 409: another search was taking the same job.
    Conflict,
    /// Any other answer, or none.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SearchId(pub u64);

struct Running {
    id: SearchId,
    /// How many of the open changes came before it.
    covers: u32,
    passed_gate: Option<Instant>,
    /// It counts as failed, so that another starts beside it. Its answer still counts.
    is_slow: bool,
}

struct Replaced {
    revision: Digest,
    at: Instant,
}

#[derive(Default)]
struct Open {
    changes: u32,
    /// How many of the changes a search without a job has covered. The next two count from it.
    covered: u32,
    jobs: u32,
    failures: u32,
    in_flight: Vec<Running>,
    /// The searches that recalled polls are expected to start, since when, and by when.
    expected: usize,
    expected_since: Option<Instant>,
    expected_by: Option<Instant>,
    /// A recalled poll may come back to another pod, or never. Each time that the expected
    /// searches do not start in time, twice as many polls are recalled.
    doublings: u32,
    /// Nobody is recalled before this, unless the key changes again.
    yielding_until: Option<Instant>,
}

impl Open {
    fn missing(&self) -> usize {
        let changes = self.changes - self.covered;
        let backlog = self.jobs.saturating_sub(changes) + self.failures.saturating_sub(1);
        let wanted = changes.saturating_sub(self.jobs).max(1 + backlog);
        // A search that began before a change may miss its job.
        let is_in_time =
            |search: &Running| search.passed_gate.is_none() || search.covers == self.changes;
        let for_latest = usize::from(!self.timely().any(is_in_time));
        for_latest.max((wanted as usize).saturating_sub(self.timely().count()))
    }

    fn timely(&self) -> impl Iterator<Item = &Running> {
        self.in_flight.iter().filter(|search| !search.is_slow)
    }
}

pub struct Searches {
    /// The newest revision heard of, and the ones before it.
    latest: Option<Digest>,
    replaced: VecDeque<Replaced>,
    most_revisions: usize,
    /// GitLab's last word: the revision at which it found the queue empty.
    empty_at: Option<Digest>,
    open: Option<Open>,
    patience: Patience,
    /// All pods race for a job, and each loser must search again. So one that lost a race
    /// lets the winner go first in the next few, and needs only one search for each.
    races_to_yield: u8,
}

impl Searches {
    /// For a token whose polls are current at `revision`.
    pub fn settled_at(revision: Digest) -> Self {
        Self {
            latest: Some(revision),
            replaced: VecDeque::new(),
            most_revisions: 0,
            empty_at: Some(revision),
            open: None,
            patience: Patience::default(),
            races_to_yield: 0,
        }
    }

    pub fn remember_for(&mut self, polls: usize) {
        let wanted = (polls * REVISIONS_PER_POLL).min(MOST_REVISIONS);
        self.most_revisions = self.most_revisions.max(wanted);
    }

    pub fn changed(&mut self, revision: Option<Digest>, now: Instant) {
        let old = std::mem::replace(&mut self.latest, revision);
        if let Some(old) = old.filter(|old| Some(*old) != revision) {
            self.replaced.push_back(Replaced {
                revision: old,
                at: now,
            });
            if self.replaced.len() > self.most_revisions {
                self.replaced.pop_front();
            }
        }
        let yields = self.races_to_yield > 0 && self.open.is_none();
        self.races_to_yield -= u8::from(yields);
        let open = self.open.get_or_insert_default();
        open.yielding_until = yields.then(|| now + self.patience.for_winner());
        open.changes = open.changes.saturating_add(1);
    }

    /// Notes that GitLab found the queue empty at `revision`. Returns whether that is news.
    pub fn found_empty(&mut self, revision: Digest) -> bool {
        self.empty_at.replace(revision) != Some(revision)
    }

    /// Compares GitLab's last word with what Redis holds. Returns whether that settles the token.
    pub fn compare(&mut self, known: &Known) -> bool {
        let Known::Current(revision) = known else {
            return false;
        };
        // If the change went unheard its time is unknown, so the old revision is not remembered.
        self.latest = Some(revision.into());
        if self.latest == self.empty_at {
            return self.open.take().is_some();
        }
        self.open.get_or_insert_default();
        false
    }

    /// To be asked after [`Self::compare`].
    pub fn need(&self, seen: Digest, known: &Known, share: Duration, now: Instant) -> SearchNeed {
        // A tenth is kept back for the runner's pause between one poll and the next.
        let mut replaced = self.replaced.iter().rev();
        let is_recent = replaced
            .find(|old| old.revision == seen)
            .is_some_and(|old| now < old.at + (share - share / 10));
        match (&self.open, known) {
            _ if !is_recent => SearchNeed::Own,
            (None, Known::Current(_)) => SearchNeed::Settled,
            (Some(open), Known::Current(_) | Known::Subscribed) if open.missing() == 0 => {
                SearchNeed::UnderWay
            }
            _ => SearchNeed::Own,
        }
    }

    pub fn begin(&mut self, id: SearchId, was_recalled: bool, now: Instant) {
        let Some(open) = &mut self.open else {
            return;
        };
        open.in_flight.push(Running {
            id,
            covers: open.changes,
            passed_gate: None,
            is_slow: false,
        });
        if let Some(since) = open.expected_since.take_if(|_| was_recalled) {
            self.patience.returned_after(now - since);
        }
        open.expected = open.expected.saturating_sub(1);
        if open.expected == 0 {
            (open.expected_since, open.expected_by, open.doublings) = (None, None, 0);
        }
    }

    /// The wait at the gate does not make a search slow: more polls would only lengthen it.
    pub fn passed_gate(&mut self, id: SearchId, now: Instant) {
        if let Some(open) = &mut self.open
            && let Some(search) = open.in_flight.iter_mut().find(|search| search.id == id)
        {
            (search.passed_gate, search.covers) = (Some(now), open.changes);
        }
    }

    pub fn end(&mut self, id: SearchId, result: &SearchResult, now: Instant) {
        let Some(open) = &mut self.open else {
            return;
        };
        let search = open.in_flight.extract_if(.., |s| s.id == id).next();
        let began = search.as_ref().and_then(|search| search.passed_gate);
        if let Some(began) = began.filter(|_| *result != SearchResult::Unknown) {
            self.patience.answered_after(now - began);
        }
        match result {
            SearchResult::Job => self.races_to_yield = 0,
            SearchResult::Conflict => self.races_to_yield = RACES_TO_YIELD,
            _ => {}
        }
        match (result, search) {
            (SearchResult::Job, _) => open.jobs = open.jobs.saturating_add(1),
            // A conflict settles nothing, but more searches at once would only conflict more.
            (SearchResult::Empty(_) | SearchResult::Conflict, Some(search)) => {
                open.covered = open.covered.max(search.covers);
                (open.jobs, open.failures) = (0, 0);
            }
            (SearchResult::Unknown, Some(search)) if !search.is_slow => {
                open.failures = open.failures.saturating_add(1);
            }
            _ => {}
        }
    }

    /// How many polls to recall now. The caller recalls as many of them as it has.
    pub fn take_recalls(&mut self, parked: usize, now: Instant) -> usize {
        let Some(open) = &mut self.open else {
            return 0;
        };
        for search in open.in_flight.iter_mut().filter(|search| !search.is_slow) {
            let slow_at = search.passed_gate.map(|at| at + self.patience.for_search());
            search.is_slow = slow_at.is_some_and(|at| at <= now);
            open.failures = open.failures.saturating_add(search.is_slow.into());
        }
        if open.expected_by.take_if(|by| *by <= now).is_some() {
            open.expected = 0;
            open.doublings += 1;
        }
        open.yielding_until.take_if(|until| *until <= now);
        if open.yielding_until.is_some() {
            return 0;
        }
        let needed = open.missing().saturating_sub(open.expected).min(parked);
        if needed > 0 {
            open.expected += needed;
            open.expected_since.get_or_insert(now);
            open.expected_by
                .get_or_insert(now + self.patience.for_return());
        }
        needed << open.doublings.min(20)
    }

    /// When [`Self::take_recalls`] may next say something new.
    pub fn next_look(&self) -> Option<Instant> {
        let open = self.open.as_ref()?;
        let began = open.timely().filter_map(|search| search.passed_gate);
        let slow = began.map(|at| at + self.patience.for_search());
        slow.chain(open.expected_by)
            .chain(open.yielding_until)
            .min()
    }
}
