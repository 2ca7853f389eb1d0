//! The rooms as polls use them: behind a lock, with one timer for all their deadlines.
//!
//! No change is missed, because a poll is admitted on what the watcher knows *while the lock is
//! held*, and the watcher forgets a revision before it reports that it changed.

use std::{future::poll_fn, mem, pin::Pin, sync::Arc, task::ready};

use parking_lot::Mutex;
use tokio::{
    select,
    sync::{Notify, oneshot},
    time::{Instant, sleep_until},
};

use super::{
    rooms::{Applicant, EndedSearch, PollId, RoomRules, Rooms, Wake},
    searches::{SearchId, SearchResult},
};
use crate::{
    config::PollSettings,
    poll::{recall::Recalls, table::Decision},
    telemetry::{Metrics, Outcome, Reason},
    watch::{Change, Token, Watch, Watcher},
};

pub struct WaitingRoom {
    rooms: Mutex<Rooms<oneshot::Sender<Wake>>>,
    watcher: Arc<Watcher>,
    alarm_advanced: Notify,
    metrics: Arc<Metrics>,
}

pub enum Placement<'a> {
    Parked(Parking<'a>),
    Forward(Reason, Option<Search<'a>>),
    Answer(Outcome),
}

impl From<&PollSettings> for RoomRules {
    fn from(settings: &PollSettings) -> Self {
        Self {
            hold: settings.duration,
            share: settings.share_searches,
        }
    }
}

impl WaitingRoom {
    pub fn new(settings: &PollSettings, watcher: Arc<Watcher>, metrics: Arc<Metrics>) -> Self {
        Self {
            rooms: Mutex::new(Rooms::new(settings.into())),
            watcher,
            alarm_advanced: Notify::new(),
            metrics,
        }
    }

    pub fn reconfigure(&self, settings: &PollSettings) {
        self.with(|rooms, now| rooms.set_rules(settings.into(), now));
    }

    pub fn watcher(&self) -> &Watcher {
        &self.watcher
    }

    /// Hands `watch` back if the key must be read first.
    pub fn admit<'a>(
        &'a self,
        poll: Applicant<'_>,
        watch: Watch<'a>,
    ) -> Result<Placement<'a>, Watch<'a>> {
        self.with(|rooms, now| {
            Ok(
                match rooms.admit(poll, &self.watcher.known(poll.token), now) {
                    Decision::Read => return Err(watch),
                    Decision::Answer(outcome) => Placement::Answer(outcome),
                    Decision::Park => {
                        let (answer_to, woken) = oneshot::channel();
                        Placement::Parked(Parking {
                            room: self,
                            id: Some(rooms.park(poll, answer_to, now)),
                            watch,
                            woken,
                        })
                    }
                    Decision::Forward(reason) => {
                        let search = rooms.begin_search(poll, now).map(|id| Search {
                            room: self,
                            token: poll.token.clone(),
                            id,
                            recalls: poll.recalls,
                            result: SearchResult::Unknown,
                        });
                        Placement::Forward(reason, search)
                    }
                },
            )
        })
    }

    /// Returns the number of polls that the change woke.
    pub fn on_change(&self, change: &Change) -> usize {
        self.with(|rooms, now| {
            rooms.on_change(change, now);
            rooms.woken()
        })
    }

    pub fn drain(&self) {
        self.with(|rooms, _| rooms.drain());
    }

    /// Runs until dropped.
    pub async fn keep_time(&self) {
        loop {
            let next = self.with(|rooms, now| {
                rooms.on_time(now);
                rooms.next_alarm()
            });
            select! {
                () = self.alarm_advanced.notified() => {}
                () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
            }
        }
    }

    fn with<T>(&self, step: impl FnOnce(&mut Rooms<oneshot::Sender<Wake>>, Instant) -> T) -> T {
        let mut rooms = self.rooms.lock();
        let before = rooms.next_alarm();
        let result = step(&mut rooms, Instant::now());
        let (after, effects) = (rooms.next_alarm(), rooms.take_effects());
        drop(rooms);

        if after.is_some_and(|after| before.is_none_or(|before| after < before)) {
            self.alarm_advanced.notify_one();
        }
        if effects.spared + effects.sparable > 0 {
            self.metrics.poll.searches_spared.inc_by(effects.spared);
            self.metrics.poll.searches_sparable.inc_by(effects.sparable);
        }
        for poll in effects.woken {
            // A send fails only if the poll is leaving anyway.
            let _ = poll.answer_to.send(poll.wake);
        }
        result
    }
}

/// A parked poll's end of its record in the room. Dropping it takes the poll out.
pub struct Parking<'a> {
    room: &'a WaitingRoom,
    watch: Watch<'a>,
    /// `None` once the room has let go of the poll.
    id: Option<PollId>,
    woken: oneshot::Receiver<Wake>,
}

impl Parking<'_> {
    pub fn woken(&mut self) -> impl Future<Output = Wake> {
        poll_fn(|cx| {
            let wake = ready!(Pin::new(&mut self.woken).poll(cx));
            self.id = None;
            wake.unwrap_or(Wake::Lost).into()
        })
    }
}

impl Drop for Parking<'_> {
    fn drop(&mut self) {
        if let Some(id) = self.id {
            let token = self.watch.token();
            self.room.with(|rooms, now| rooms.leave(token, id, now));
        }
    }
}

/// A forwarded poll whose answer other polls may be waiting for. They hear when it is dropped.
pub struct Search<'a> {
    room: &'a WaitingRoom,
    token: Token,
    id: SearchId,
    recalls: Recalls,
    pub result: SearchResult,
}

impl Search<'_> {
    pub fn passed_gate(&self) {
        self.room
            .with(|rooms, now| rooms.passed_gate(&self.token, self.id, now));
    }
}

impl Drop for Search<'_> {
    fn drop(&mut self) {
        let ended = EndedSearch {
            token: &self.token,
            id: self.id,
            recalls: self.recalls,
            result: mem::replace(&mut self.result, SearchResult::Unknown),
        };
        self.room.with(|rooms, now| {
            rooms.end_search(ended, &self.room.watcher.known(&self.token), now);
        });
    }
}
