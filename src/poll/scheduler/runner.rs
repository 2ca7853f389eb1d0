//! The one table that is keyed by token.

use std::{
    hash::{BuildHasher, RandomState},
    ops::{Index, IndexMut},
    sync::Arc,
};

use tokio::time::Instant;

use super::{
    allowance::Stake,
    census::LabelId,
    history::History,
    key::Key,
    line::{Lane, Standing},
    polls::{Counts, Group},
    sharing::Sharing,
    trouble::RunnerTrouble,
    trust::Trust,
};
use crate::{
    table::{Lookup, Slots},
    telemetry::runners::{ManagerId, ShortToken},
    watch::Token,
};

/// A runner's token and revision, and its share of the tables that point to it.
const OTHER_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunnerId(u32);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Subject {
    Token(Token),
    /// A set of runners, by its name.
    Set(Arc<str>),
    /// All polls with no usable token.
    Nobody,
}

pub struct Runner {
    pub subject: Subject,
    pub short: ShortToken,
    /// The entry that holds its `sharing`: its set's, or else this one.
    pub set: RunnerId,
    /// For a set: how many runners in the table belong to it.
    pub members: u32,
    /// Its polls that have not ended, in whichever entry they are counted.
    pub open: u32,
    /// It waits to be reviewed.
    pub is_touched: bool,
    pub key: Key,
    pub counts: Counts,
    /// When GitLab may next be asked whether it agrees with Redis on this key.
    pub next_check: Instant,
    pub repute: Repute,
    pub trouble: RunnerTrouble,
    pub standing: Standing,
    /// The sender of its last poll.
    pub last_manager: Option<ManagerId>,
    /// These two, once it is seen to have several managers or is in a set.
    pub history: Option<Box<History>>,
    pub sharing: Option<Box<Sharing>>,
    pub stake: Option<Stake>,
    /// From its last poll's end to the next one's arrival.
    pub unused_since: Option<Instant>,
    pub next_review: Option<Instant>,
    /// The set whose backlog follows this runner's ticks.
    pub witness_of: Option<LabelId>,
    /// A rule has lately delayed one of its managers.
    pub is_delayed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Repute {
    /// Its token may be made up.
    Unknown,
    /// Redis has its key, or GitLab has served it.
    Proven,
    /// GitLab refused its last poll, whatever Redis holds.
    Refused,
}

impl Subject {
    pub fn token(&self) -> Option<&Token> {
        match self {
            Self::Token(token) => Some(token),
            _ => None,
        }
    }
}

impl Runner {
    pub fn is_proven(&self) -> bool {
        self.repute == Repute::Proven
    }

    /// Whether its ticks must be heard even while it has no poll.
    pub fn must_stay_watched(&self) -> bool {
        self.witness_of.is_some() || self.is_delayed || self.stake.is_some()
    }

    /// A slow search is not among them, so that nobody waits for one that hangs.
    pub fn searches_under_way(&self) -> usize {
        self.counts.queued() + self.counts.of(Group::Searching)
    }

    /// While GitLab is being probed, the runners that it has not yet failed go first.
    pub fn lane(&self, is_probing: bool) -> Lane {
        match self.is_proven() && !(is_probing && self.trouble.has_failures()) {
            true => Lane::Proven,
            false => Lane::Doubtful,
        }
    }
}

#[derive(Default)]
pub struct Runners {
    runners: Slots<Runner>,
    ids: Lookup,
    hasher: RandomState,
    /// What the shared runners' memories of revisions took at the last sweep.
    pub sharing_bytes: usize,
}

impl Runners {
    pub fn find(&self, token: &Token) -> Option<RunnerId> {
        let subject = Subject::Token(token.clone());
        self.find_hashed(&subject, self.hash(&subject))
    }

    fn find_hashed(&self, subject: &Subject, hash: u32) -> Option<RunnerId> {
        let has_subject = |number| self.runners[number].subject == *subject;
        self.ids.find(hash, has_subject).map(RunnerId)
    }

    fn hash(&self, subject: &Subject) -> u32 {
        self.hasher.hash_one(subject) as u32
    }

    pub fn find_or_add(&mut self, subject: Subject, now: Instant) -> RunnerId {
        let hash = self.hash(&subject);
        self.find_hashed(&subject, hash).unwrap_or_else(|| {
            let id = RunnerId(self.runners.next_number());
            self.ids.insert(hash, id.0);
            self.runners.insert(Runner {
                subject,
                short: ShortToken::default(),
                set: id,
                members: 0,
                open: 0,
                is_touched: false,
                key: Key::default(),
                counts: Counts::default(),
                next_check: Trust::first_check(now),
                repute: Repute::Unknown,
                trouble: RunnerTrouble::default(),
                standing: Standing::default(),
                last_manager: None,
                history: None,
                sharing: None,
                stake: None,
                unused_since: None,
                next_review: None,
                witness_of: None,
                is_delayed: false,
            });
            id
        })
    }

    pub fn remove(&mut self, id: RunnerId) {
        let runner = self.runners.remove(id.0);
        self.ids.remove(self.hash(&runner.subject), id.0);
    }

    pub fn ids(&self) -> Vec<RunnerId> {
        self.runners.numbers().map(RunnerId).collect()
    }

    /// Up to `most` of the ids, and where the rest begin if there are any.
    pub fn ids_from(&self, start: u32, most: u32) -> (Vec<RunnerId>, Option<u32>) {
        let end = self.runners.end().min(start + most);
        let numbers = (start..end).filter(|number| self.runners.contains(*number));
        let next = Some(end).filter(|next| *next < self.runners.end());
        (numbers.map(RunnerId).collect(), next)
    }

    pub fn len(&self) -> usize {
        self.runners.len()
    }

    pub fn bytes(&self) -> usize {
        self.len() * (size_of::<Runner>() + OTHER_BYTES) + self.sharing_bytes
    }

    /// Gives back the memory of a past crowd.
    pub fn shrink(&mut self) {
        if self.runners.end() as usize > 2 * self.len() {
            self.runners.shrink();
        }
    }
}

impl Index<RunnerId> for Runners {
    type Output = Runner;

    fn index(&self, id: RunnerId) -> &Runner {
        &self.runners[id.0]
    }
}

impl IndexMut<RunnerId> for Runners {
    fn index_mut(&mut self, id: RunnerId) -> &mut Runner {
        &mut self.runners[id.0]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ids_in_parts_are_all_the_ids() {
        let mut runners = Runners::default();
        let mut add = |name: &str| runners.find_or_add(Subject::Set(name.into()), Instant::now());
        let [a, b, c, d, e] = ["a", "b", "c", "d", "e"].map(&mut add);
        assert_eq!(add("b"), b);
        runners.remove(c);
        let parts = [0, 2, 4].map(|start| runners.ids_from(start, 2));
        let expected = [(vec![a, b], Some(2)), (vec![d], Some(4)), (vec![e], None)];
        assert_eq!(parts, expected);
    }
}
