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

use crate::{
    poll::table::SearchNeed,
    watch::{Known, Revision},
};

/// A recalled poll may come back to another pod, or never. After this, twice as many are recalled.
pub const RETURN: Duration = Duration::from_millis(20);
/// A search that takes longer than this counts as failed, so that another starts beside it.
pub const SLOW: Duration = Duration::from_millis(250);
/// Old revisions are remembered in proportion to the polls. A manager with a forgotten one searches.
const REVISIONS_PER_POLL: usize = 8;
const MOST_REVISIONS: usize = 16_384;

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
pub enum Finding {
    Job,
    /// A 204 with this `X-GitLab-Last-Update`.
    Empty(Revision),
    /// Any other answer, or none.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SearchId(pub u64);

struct InFlight {
    id: SearchId,
    /// How many of the open changes came before it.
    covers: u32,
    slow_at: Option<Instant>,
}

struct Replaced {
    revision: Digest,
    at: Instant,
}

#[derive(Default)]
struct Open {
    changes: u32,
    /// How many of the changes an empty answer has covered. The next two count from that answer.
    covered: u32,
    jobs: u32,
    failures: u32,
    in_flight: Vec<InFlight>,
    /// The searches that recalled polls are expected to start, and by when.
    expected: usize,
    expected_by: Option<Instant>,
    /// How often in a row the expected searches did not start.
    disappointments: u32,
}

impl Open {
    fn missing(&self) -> usize {
        let changes = self.changes - self.covered;
        let backlog = self.jobs.saturating_sub(changes) + self.failures.saturating_sub(1);
        let wanted = changes.saturating_sub(self.jobs).max(1 + backlog);
        (wanted as usize).saturating_sub(self.in_flight.len())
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
        let open = self.open.get_or_insert_default();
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

    pub fn begin(&mut self, id: SearchId) {
        let Some(open) = &mut self.open else {
            return;
        };
        open.in_flight.push(InFlight {
            id,
            covers: open.changes,
            slow_at: None,
        });
        open.expected = open.expected.saturating_sub(1);
        if open.expected == 0 {
            (open.expected_by, open.disappointments) = (None, 0);
        }
    }

    /// The wait at the gate does not count towards [`SLOW`]: more polls would only lengthen it.
    pub fn passed_gate(&mut self, id: SearchId, now: Instant) {
        let mut in_flight = self.open.iter_mut().flat_map(|open| &mut open.in_flight);
        if let Some(search) = in_flight.find(|search| search.id == id) {
            search.slow_at = Some(now + SLOW);
        }
    }

    pub fn end(&mut self, id: SearchId, finding: &Finding) {
        let Some(open) = &mut self.open else {
            return;
        };
        let search = open.in_flight.extract_if(.., |s| s.id == id).next();
        match (finding, search) {
            (Finding::Job, _) => open.jobs = open.jobs.saturating_add(1),
            (Finding::Empty(_), Some(search)) => {
                open.covered = open.covered.max(search.covers);
                (open.jobs, open.failures) = (0, 0);
            }
            (Finding::Unknown, Some(_)) => open.failures = open.failures.saturating_add(1),
            (_, None) => {}
        }
    }

    /// How many polls to recall now. The caller recalls as many of them as it has.
    pub fn take_recalls(&mut self, parked: usize, now: Instant) -> usize {
        let Some(open) = &mut self.open else {
            return 0;
        };
        let is_slow = |search: &mut InFlight| search.slow_at.is_some_and(|at| at <= now);
        let slow = open.in_flight.extract_if(.., is_slow).count();
        open.failures = open.failures.saturating_add(slow as u32);
        if open.expected_by.take_if(|by| *by <= now).is_some() {
            open.expected = 0;
            open.disappointments += 1;
        }
        let needed = open.missing().saturating_sub(open.expected).min(parked);
        if needed > 0 {
            open.expected += needed;
            open.expected_by.get_or_insert(now + RETURN);
        }
        needed << open.disappointments.min(20)
    }

    /// When [`Self::take_recalls`] may next say something new.
    pub fn next_look(&self) -> Option<Instant> {
        let open = self.open.as_ref()?;
        let slow = open.in_flight.iter().filter_map(|search| search.slow_at);
        slow.chain(open.expected_by).min()
    }
}
