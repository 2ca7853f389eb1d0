//! The parked polls of every token, and when each must be woken.
//!
//! `A` is where a poll's answer goes. A step that wakes polls leaves them in
//! [`Rooms::take_effects`], for the caller to act on once it has let go of its lock.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    time::Duration,
};

use indexmap::IndexMap;
use tokio::time::Instant;

use super::searches::{Digest, SearchId, SearchResult, Searches};
use crate::{
    poll::{
        recall::Recalls,
        table::{self, Decision, Key, SearchNeed, Situation},
    },
    watch::{Change, Known, Miss, Revision, Token},
};

/// How long a token's searches are remembered once its last poll has left.
const REMEMBER: Duration = Duration::from_mins(2);

/// Why a parked poll leaves its room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    /// There may be a job, as was learned at this instant.
    Changed(Instant),
    /// A notification carried the revision that the poll already has.
    Repeated,
    Expired,
    /// Redis has been away for too long to go on waiting.
    Lost,
    Draining,
}

impl Wake {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Changed(_) => "its key changed, so there may be a job",
            Self::Repeated => "GitLab announced the revision that it has",
            Self::Expired => "its time is up",
            Self::Lost => "Redis stays away",
            Self::Draining => "the pod is draining",
        }
    }
}

/// A poll that asks to be admitted.
#[derive(Clone, Copy)]
pub struct Applicant<'a> {
    pub token: &'a Token,
    pub seen: &'a Revision,
    pub recalls: Recalls,
    /// What reading the key showed, if it has been read.
    pub miss: Option<Miss>,
    pub has_space: bool,
}

#[derive(Clone, Copy, Default)]
pub struct RoomRules {
    pub hold: Duration,
    /// Zero if searches are not shared.
    pub share: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PollId(u64);

struct Parked<A> {
    id: PollId,
    seen: Digest,
    deadline: Instant,
    /// Stays through a change, until a search needs it.
    is_sharing: bool,
    answer_to: A,
}

struct Room<A> {
    /// In the order of their arrival, and so of their deadlines.
    polls: VecDeque<Parked<A>>,
    /// Only a token that has had two polls at once has anything to share.
    searches: Option<Box<Searches>>,
    alarm: Option<Alarm>,
}

/// When a room must next be looked at.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Alarm {
    at: Instant,
    serial: u64,
}

pub struct Woken<A> {
    pub answer_to: A,
    pub wake: Wake,
}

pub struct Effects<A> {
    pub woken: Vec<Woken<A>>,
    /// Searches that sharing made needless.
    pub spared: u64,
    /// Searches that it would have, had it been on.
    pub sparable: u64,
}

impl<A> Default for Effects<A> {
    fn default() -> Self {
        Self {
            woken: Vec::new(),
            spared: 0,
            sparable: 0,
        }
    }
}

impl<A> Effects<A> {
    fn wake(&mut self, poll: Parked<A>, wake: Wake) {
        let answer_to = poll.answer_to;
        self.woken.push(Woken { answer_to, wake });
    }
}

impl<A> Room<A> {
    fn wake_where(
        &mut self,
        effects: &mut Effects<A>,
        mut wake: impl FnMut(&Parked<A>) -> Option<Wake>,
    ) {
        for _ in 0..self.polls.len() {
            let Some(poll) = self.polls.pop_front() else {
                break;
            };
            match wake(&poll) {
                Some(wake) => effects.wake(poll, wake),
                None => self.polls.push_back(poll),
            }
        }
    }

    fn compare(&mut self, known: &Known, effects: &mut Effects<A>) {
        if let (Some(searches), Known::Current(revision)) = (&mut self.searches, known)
            && searches.compare(known)
        {
            let current = revision.into();
            let is_spared = |poll: &&Parked<A>| poll.is_sharing && poll.seen != current;
            effects.spared += self.polls.iter().filter(is_spared).count() as u64;
        }
    }

    /// Wakes the polls whose time is up, and those that a search needs, longest parked first.
    fn tend(&mut self, now: Instant, effects: &mut Effects<A>) {
        while let Some(poll) = self.polls.pop_front_if(|poll| poll.deadline <= now) {
            effects.wake(poll, Wake::Expired);
        }
        let Some(searches) = &mut self.searches else {
            return;
        };
        for _ in 0..searches.take_recalls(self.polls.len(), now) {
            let first = self.polls.iter().position(|poll| poll.is_sharing);
            match first.and_then(|first| self.polls.remove(first)) {
                Some(poll) => effects.wake(poll, Wake::Changed(now)),
                None => break,
            }
        }
    }

    fn next_look(&self) -> Option<Instant> {
        let deadline = self.polls.front()?.deadline;
        let searches = self.searches.as_ref().and_then(|s| s.next_look());
        Some(searches.map_or(deadline, |at| at.min(deadline)))
    }
}

pub struct Rooms<A> {
    rules: RoomRules,
    is_draining: bool,
    /// Dense, since a `HashMap` keeps up to half of its large slots empty.
    rooms: IndexMap<Token, Room<A>>,
    alarms: BTreeMap<Alarm, Token>,
    serial: u64,
    effects: Effects<A>,
}

impl<A> Rooms<A> {
    pub fn new(rules: RoomRules) -> Self {
        Self {
            rules,
            is_draining: false,
            rooms: IndexMap::new(),
            alarms: BTreeMap::new(),
            serial: 0,
            effects: Effects::default(),
        }
    }

    /// A shorter hold also applies to the polls that are parked, which keeps them in order.
    pub fn set_rules(&mut self, rules: RoomRules, now: Instant) {
        if mem::replace(&mut self.rules, rules).hold <= rules.hold {
            return;
        }
        for token in self.rooms.keys().cloned().collect::<Vec<_>>() {
            self.update(&token, now, |room, _| {
                for poll in &mut room.polls {
                    poll.deadline = poll.deadline.min(now + rules.hold);
                }
            });
        }
    }

    /// Follow this with `park` or `begin_search` as it says, in the same hold of the lock.
    pub fn admit(&mut self, poll: Applicant<'_>, known: &Known, now: Instant) -> Decision {
        let is_current = matches!(known, Known::Current(revision) if revision == poll.seen);
        let mut search = SearchNeed::Own;
        if let Some(room) = self.rooms.get_mut(poll.token) {
            if let Some(searches) = room.searches.as_mut().filter(|_| is_current) {
                // A runner gets a revision only from an empty answer, here or on another pod.
                searches.found_empty(poll.seen.into());
            }
            room.compare(known, &mut self.effects);
            if let Some(searches) = room.searches.as_ref().filter(|_| !is_current) {
                search = searches.need(poll.seen.into(), known, self.rules.share, now);
            }
        }
        table::admit(Situation {
            is_draining: self.is_draining,
            key: match is_current {
                true => Key::Current,
                false => poll.miss.map_or(Key::Unread, Key::Missed),
            },
            search,
            recalls: poll.recalls,
            has_space: poll.has_space,
        })
    }

    pub fn park(&mut self, poll: Applicant<'_>, answer_to: A, now: Instant) -> PollId {
        self.serial += 1;
        let (id, seen) = (PollId(self.serial), poll.seen.into());
        let room = self
            .rooms
            .entry(poll.token.clone())
            .or_insert_with(|| Room {
                polls: VecDeque::with_capacity(1),
                searches: None,
                alarm: None,
            });
        let may_share = !self.rules.share.is_zero();
        room.polls.push_back(Parked {
            id,
            seen,
            deadline: now + self.rules.hold,
            is_sharing: may_share && poll.recalls.next().is_some(),
            answer_to,
        });
        if room.polls.len() > 1 && room.polls[0].seen == seen {
            room.searches
                .get_or_insert_with(|| Box::new(Searches::settled_at(seen)));
        }
        if let Some(searches) = room.searches.as_mut().filter(|_| may_share) {
            searches.remember_for(room.polls.len());
        }
        self.update(poll.token, now, |_, _| {});
        id
    }

    /// For a poll that leaves without having been woken.
    pub fn leave(&mut self, token: &Token, id: PollId, now: Instant) {
        self.update(token, now, |room, _| {
            if let Ok(index) = room.polls.binary_search_by_key(&id, |poll| poll.id) {
                room.polls.remove(index);
            }
        });
    }

    /// `None` if no other poll can have an interest in the search.
    pub fn begin_search(&mut self, poll: Applicant<'_>, now: Instant) -> Option<SearchId> {
        self.serial += 1;
        let id = SearchId(self.serial);
        let searches = self.rooms.get_mut(poll.token)?.searches.as_mut()?;
        searches.begin(id, poll.recalls.is_returning(), now);
        self.update(poll.token, now, |_, _| {});
        Some(id)
    }

    pub fn passed_gate(&mut self, token: &Token, id: SearchId, now: Instant) {
        self.update(token, now, |room, _| {
            if let Some(searches) = &mut room.searches {
                searches.passed_gate(id, now);
            }
        });
    }

    pub fn end_search(&mut self, search: EndedSearch<'_>, known: &Known, now: Instant) {
        let is_sparable = self.rules.share.is_zero() && search.recalls != Recalls::Unsupported;
        self.update(search.token, now, |room, effects| {
            let Some(searches) = &mut room.searches else {
                return;
            };
            searches.end(search.id, &search.result, now);
            if let SearchResult::Empty(revision) = &search.result
                // A late answer for an old revision must not undo a newer one.
                && !matches!(known, Known::Current(current) if current != revision)
                && !searches.found_empty(revision.into())
            {
                effects.sparable += u64::from(is_sparable);
            }
            room.compare(known, effects);
        });
    }

    pub fn on_change(&mut self, change: &Change, now: Instant) {
        let (token, revision, if_seen) = match change {
            Change::Published { token, payload } => (token, Some(payload), Some(Wake::Repeated)),
            Change::Found { token, revision } => (token, revision.as_ref(), None),
            Change::Lost => return self.empty(Wake::Lost),
        };
        let (revision, may_share) = (revision.map(Digest::from), !self.rules.share.is_zero());
        self.update(token, now, |room, effects| {
            if let Some(searches) = &mut room.searches {
                searches.changed(revision, now);
            }
            let may_share = may_share && room.searches.is_some();
            room.wake_where(effects, |poll| match poll {
                _ if may_share && poll.is_sharing => None,
                _ if Some(poll.seen) == revision => if_seen,
                _ => Some(Wake::Changed(now)),
            });
        });
    }

    /// Wakes every poll, and admits no more.
    pub fn drain(&mut self) {
        self.is_draining = true;
        self.empty(Wake::Draining);
    }

    pub fn next_alarm(&self) -> Option<Instant> {
        self.alarms.keys().next().map(|alarm| alarm.at)
    }

    /// Looks at each room whose alarm is due.
    pub fn on_time(&mut self, now: Instant) {
        while let Some(due) = self.alarms.first_entry().filter(|due| due.key().at <= now) {
            let token = due.remove();
            self.update(&token, now, |room, _| {
                room.alarm = None;
                if room.polls.is_empty() {
                    room.searches = None;
                }
            });
        }
        if self.rooms.capacity() > 1024.max(8 * self.rooms.len()) {
            self.rooms.shrink_to(2 * self.rooms.len());
        }
    }

    pub fn woken(&self) -> usize {
        self.effects.woken.len()
    }

    pub fn take_effects(&mut self) -> Effects<A> {
        mem::take(&mut self.effects)
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.rooms.is_empty() && self.alarms.is_empty()
    }

    fn empty(&mut self, wake: Wake) {
        self.alarms.clear();
        for room in mem::take(&mut self.rooms).into_values() {
            for poll in room.polls {
                self.effects.wake(poll, wake);
            }
        }
    }

    /// Changes a room, wakes whom that calls for, and sets its alarm or removes it.
    fn update(
        &mut self,
        token: &Token,
        now: Instant,
        step: impl FnOnce(&mut Room<A>, &mut Effects<A>),
    ) {
        let Some(room) = self.rooms.get_mut(token) else {
            return;
        };
        step(room, &mut self.effects);
        room.tend(now, &mut self.effects);

        let forget = room.searches.is_some().then(|| now + REMEMBER);
        let next = room.next_look().or(forget);
        if next.is_some() && next == room.alarm.map(|alarm| alarm.at) {
            return;
        }
        let old = room.alarm.take().and_then(|old| self.alarms.remove(&old));
        let Some(at) = next else {
            self.rooms.swap_remove(token);
            return;
        };
        self.serial += 1;
        let serial = self.serial;
        let alarm = *room.alarm.insert(Alarm { at, serial });
        self.alarms
            .insert(alarm, old.unwrap_or_else(|| token.clone()));
    }
}

/// A search that has ended.
pub struct EndedSearch<'a> {
    pub token: &'a Token,
    pub id: SearchId,
    pub recalls: Recalls,
    pub result: SearchResult,
}
