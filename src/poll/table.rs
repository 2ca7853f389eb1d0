//! The table of answers: what to do with a poll that names its token and its revision.

use super::recall::Recalls;
use crate::{
    telemetry::{Outcome, Reason},
    watch::Miss,
};

#[derive(Clone, Copy, Debug)]
pub struct Situation {
    pub is_draining: bool,
    pub key: Key,
    pub search: SearchNeed,
    pub recalls: Recalls,
    /// Whether the limits allow one more parked poll.
    pub has_space: bool,
}

/// How the poll's `last_update` compares with its key in Redis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Unread,
    Current,
    Missed(Miss),
}

/// Whether a stale poll must search GitLab's queue itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SearchNeed {
    Own,
    /// Other polls of its token are searching.
    UnderWay,
    /// Another poll of its token has found the queue empty, and nothing has changed since.
    Settled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Read the key, and ask again.
    Read,
    Park,
    Forward(Reason),
    /// Answer 204 at once.
    Answer(Outcome),
}

pub fn admit(poll: Situation) -> Decision {
    use {Decision::*, Miss::*, SearchNeed::*};

    let park = match poll.has_space {
        true => Park,
        false => Answer(Outcome::ParkingFull),
    };
    match (poll.key, poll.search, poll.recalls.next()) {
        _ if poll.is_draining => Answer(Outcome::Drained),
        (Key::Current, ..) => park,
        (Key::Missed(miss @ (Unavailable | Absent)), ..) => Forward(reason(miss)),
        // A stale poll parks only if it can be called back at once when its turn comes.
        (_, UnderWay | Settled, Some(_)) => park,
        (_, UnderWay | Settled, None) if poll.recalls.is_returning() => Answer(Outcome::Spared),
        (Key::Unread, ..) => Read,
        (Key::Missed(miss @ Different), ..) => Forward(reason(miss)),
    }
}

pub fn reason(miss: Miss) -> Reason {
    match miss {
        Miss::Different => Reason::KeyChanged,
        Miss::Absent => Reason::KeyAbsent,
        Miss::Unavailable => Reason::RedisAway,
    }
}

#[cfg(test)]
mod tests {
    use super::{Decision::*, SearchNeed::*, *};

    const STALE: Situation = Situation {
        is_draining: false,
        key: Key::Missed(Miss::Different),
        search: Own,
        recalls: Recalls::Had(0),
        has_space: true,
    };
    const SEARCH: Decision = Forward(Reason::KeyChanged);

    #[test]
    fn the_key_decides_unless_the_pod_is_draining() {
        for (key, decision) in [
            (Key::Unread, Read),
            (Key::Current, Park),
            (Key::Missed(Miss::Different), SEARCH),
            (Key::Missed(Miss::Absent), Forward(Reason::KeyAbsent)),
            (Key::Missed(Miss::Unavailable), Forward(Reason::RedisAway)),
        ] {
            let mut poll = Situation { key, ..STALE };
            assert_eq!(admit(poll), decision);
            poll.is_draining = true;
            assert_eq!(admit(poll), Answer(Outcome::Drained));
        }
    }

    #[test]
    fn only_a_poll_that_can_be_recalled_waits_for_anothers_search() {
        for (search, recalls, decision) in [
            (Settled, Recalls::Had(0), Park),
            (UnderWay, Recalls::Had(4), Park),
            (Settled, Recalls::Had(5), Answer(Outcome::Spared)),
            (UnderWay, Recalls::Had(5), Answer(Outcome::Spared)),
            (Own, Recalls::Had(5), SEARCH),
            (Settled, Recalls::Unsupported, SEARCH),
            (UnderWay, Recalls::Unsupported, SEARCH),
        ] {
            assert_eq!(
                admit(Situation {
                    search,
                    recalls,
                    ..STALE
                }),
                decision
            );
        }
    }

    #[test]
    fn a_full_pod_still_forwards() {
        let mut poll = Situation {
            has_space: false,
            ..STALE
        };
        assert_eq!(admit(poll), SEARCH);
        poll.key = Key::Current;
        assert_eq!(admit(poll), Answer(Outcome::ParkingFull));
    }
}
