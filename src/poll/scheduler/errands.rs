//! What Redis must be asked, and when.
//!
//! A round trip costs Redis far more than a key does, and the more pods share a fleet, the fewer keys
//! each has for a trip. So a pod that keeps needing trips lets its errands gather. One that seldom
//! needs any goes at once, and so does an errand that is in a hurry, which takes the others along.

use std::{collections::VecDeque, mem, time::Duration};

use tokio::time::Instant;

use super::key::{Key, Reads, Stamp, Subscription};
use crate::watch::Token;

/// The most keys in one command, so that none keeps Redis from its other clients for long.
pub const BATCH: usize = 512;
/// So many keys are worth a trip.
const ENOUGH: usize = 32;
/// After a quiet spell, a pod makes this many trips of each kind without gathering.
const FREE_TRIPS: u32 = 100;
/// A poll may come one check after its tick, and Prompt allows this much more.
const READS_BUDGET: Duration = Duration::from_secs(1);
/// The most of that for which reads gather.
const READS_GATHER: Duration = Duration::from_millis(900);
/// How often a poll waits for its pod's CPU or for Redis on its way to GitLab, and so meets their lag.
const WAITS_OF_A_POLL: u32 = 5;
/// With the read that follows, this is within what Frees the runner allows.
const SUBSCRIPTIONS_GATHER: Duration = Duration::from_secs(2);
/// Shorter polls bring errands more often, which then gather for less time in proportion.
const USUAL_POLL: Duration = Duration::from_secs(50);

/// Ends some subscriptions and then begins others, in one trip.
pub struct SubscriptionChange {
    pub ended: Vec<Token>,
    pub begun: Vec<Token>,
}

/// For how long errands of one kind may gather.
#[derive(Clone, Copy)]
struct Span {
    /// What their trips are paced by.
    usual: Duration,
    /// What the pod's lag leaves of that.
    present: Duration,
}

/// Paces the trips for one kind of errand.
#[derive(Clone, Copy, Default)]
struct Gathering {
    /// When the trips so far would have ended, had each taken twice as long as errands may gather.
    spent_until: Option<Instant>,
    /// When the errands that wait must go.
    due: Option<Instant>,
    /// Whether the last trip was beyond the free ones.
    is_busy: bool,
}

impl Gathering {
    /// Returns when an errand that comes now will go, at the latest.
    fn join(&mut self, span: Span, free_trips: u32, now: Instant) -> Instant {
        *self.due.get_or_insert_with(|| {
            let (trip, spent) = (
                2 * span.usual,
                self.spent_until.map_or(now, |at| at.max(now)),
            );
            let limit = now + trip * free_trips;
            // Some debt is kept, so that a chance lull does not pass for a quiet spell.
            self.spent_until = Some((spent + trip).min(limit + 4 * trip));
            self.is_busy = spent >= limit;
            if self.is_busy {
                now + span.present
            } else {
                now
            }
        })
    }
}

/// The commands that wait to be sent.
pub struct Errands {
    clock: Stamp,
    pub subscriptions: usize,
    /// The part of the longest gathering that the poll duration leaves.
    scale: f64,
    pub free_trips: u32,
    /// Reads that a poll waits for. They go ahead of the routine ones, which never gather.
    reads: VecDeque<Token>,
    pub routine_reads: VecDeque<Token>,
    to_subscribe: VecDeque<Token>,
    to_unsubscribe: VecDeque<Token>,
    are_reads_due: bool,
    /// When gathering let go of the reads that are due.
    released: Option<Instant>,
    /// The longest that reads have lately taken from then to their answer.
    lag: Duration,
    is_change_due: bool,
    /// A watched key is mostly read to confirm a current poll, which loses nothing by waiting. Those
    /// reads are paced apart, so that they do not use up the trips of polls that may be stale.
    watched_reads: Gathering,
    unwatched_reads: Gathering,
    changes: Gathering,
    /// The keys of a change that has gathered must be read by then, however early it went.
    confirm_by: Option<Instant>,
    confirmations_due: Option<Instant>,
}

impl Errands {
    pub fn new(poll_duration: Duration) -> Self {
        let mut errands = Self {
            clock: Stamp::default(),
            subscriptions: 0,
            scale: 1.0,
            free_trips: FREE_TRIPS,
            reads: VecDeque::new(),
            routine_reads: VecDeque::new(),
            to_subscribe: VecDeque::new(),
            to_unsubscribe: VecDeque::new(),
            are_reads_due: false,
            released: None,
            lag: Duration::ZERO,
            is_change_due: false,
            watched_reads: Gathering::default(),
            unwatched_reads: Gathering::default(),
            changes: Gathering::default(),
            confirm_by: None,
            confirmations_due: None,
        };
        errands.on_poll_duration(poll_duration);
        errands
    }

    pub fn on_poll_duration(&mut self, duration: Duration) {
        self.scale = duration.div_duration_f64(USUAL_POLL).min(1.0);
    }

    pub fn stamp(&mut self) -> Stamp {
        self.clock.advance()
    }

    pub fn read(&mut self, token: &Token, key: &mut Key) {
        self.queue_read(token, key);
        self.are_reads_due = true;
    }

    /// Returns when the read will be sent, at the latest.
    pub fn read_soon(&mut self, token: &Token, key: &mut Key, now: Instant) -> Instant {
        self.queue_read(token, key);
        let span = self.span_of_reads();
        let gathering = match key.subscription {
            Subscription::Confirmed => &mut self.watched_reads,
            _ => &mut self.unwatched_reads,
        };
        let due = gathering.join(span, self.free_trips, now);
        self.release_reads_by(due, now)
    }

    /// The same, for a key that the last change subscribed to.
    pub fn confirm_soon(&mut self, token: &Token, key: &mut Key, now: Instant) -> Instant {
        let Some(latest) = self.confirm_by else {
            return self.read_soon(token, key, now);
        };
        self.queue_read(token, key);
        let due = self.confirmations_due.map_or(latest, |due| due.min(latest));
        self.confirmations_due = Some(due);
        self.release_reads_by(due, now)
    }

    fn release_reads_by(&mut self, due: Instant, now: Instant) -> Instant {
        if due <= now || self.reads.len() >= ENOUGH {
            self.release_reads(due.min(now));
        }
        if self.are_reads_due { now } else { due }
    }

    fn release_reads(&mut self, at: Instant) {
        self.are_reads_due = true;
        self.released.get_or_insert(at);
    }

    /// Leaves a pod that is short of CPU, or has a slow Redis, the time that it needs for the rest.
    fn span_of_reads(&self) -> Span {
        let usual = READS_GATHER.mul_f64(self.scale);
        let present = usual.min(READS_BUDGET.saturating_sub(self.lag * WAITS_OF_A_POLL));
        Span { usual, present }
    }

    pub fn on_reads(&mut self, reads: &Reads, now: Instant) {
        if let Some(released) = reads.released {
            self.lag = (now - released).max(self.lag * 31 / 32);
        }
    }

    fn queue_read(&mut self, token: &Token, key: &mut Key) {
        if !mem::replace(&mut key.is_read_queued, true) {
            self.reads.push_back(token.clone());
        }
    }

    pub fn subscribe(&mut self, token: &Token, key: &mut Key) {
        self.queue_subscription(token, key);
        self.is_change_due |= key.subscription == Subscription::Requested && self.changes() > 0;
    }

    /// Returns when the subscription will be asked for, at the latest.
    pub fn subscribe_soon(&mut self, token: &Token, key: &mut Key, now: Instant) -> Instant {
        match self.queue_subscription(token, key) {
            true => self.gather_change(now),
            false => self.changes.due.unwrap_or(now),
        }
    }

    /// Goes ahead of a reconnect's backlog, whose polls are parked already.
    fn queue_subscription(&mut self, token: &Token, key: &mut Key) -> bool {
        let is_new = key.subscription == Subscription::None;
        if is_new {
            key.subscription = Subscription::Requested;
            self.to_subscribe.push_front(token.clone());
        }
        is_new
    }

    /// For a key whose subscription is confirmed. Nothing is known of it from now on.
    pub fn unsubscribe_soon(&mut self, token: &Token, key: &mut Key, now: Instant) {
        key.forget();
        self.subscriptions -= 1;
        self.to_unsubscribe.push_back(token.clone());
        self.gather_change(now);
    }

    fn gather_change(&mut self, now: Instant) -> Instant {
        let usual = SUBSCRIPTIONS_GATHER.mul_f64(self.scale);
        let span = Span {
            usual,
            present: usual,
        };
        let due = self.changes.join(span, self.free_trips, now);
        self.is_change_due |= due <= now || self.changes() >= ENOUGH;
        if self.is_change_due { now } else { due }
    }

    fn changes(&self) -> usize {
        self.to_subscribe.len() + self.to_unsubscribe.len()
    }

    /// When errands that are gathering must go. To be followed by [`Self::on_time`].
    pub fn next_deadline(&self) -> Option<Instant> {
        let reads = self.reads_due().filter(|_| !self.are_reads_due);
        let change = self.changes.due.filter(|_| !self.is_change_due);
        reads.into_iter().chain(change).min()
    }

    fn reads_due(&self) -> Option<Instant> {
        let dues = [
            self.watched_reads.due,
            self.unwatched_reads.due,
            self.confirmations_due,
        ];
        dues.into_iter().flatten().min()
    }

    pub fn on_time(&mut self, now: Instant) {
        let reads_due = self.reads_due().filter(|due| *due <= now);
        if let Some(due) = reads_due {
            self.release_reads(due);
        }
        // Much of a trip's cost is in waking Redis, which two trips at one moment share.
        self.is_change_due |= self
            .changes
            .due
            .is_some_and(|due| due <= now || reads_due.is_some());
    }

    pub fn has_reads(&self) -> bool {
        self.are_reads_due || !self.routine_reads.is_empty()
    }

    /// `on_taken` is told of each key whose read, for a poll, is no longer queued.
    pub fn take_reads(&mut self, on_taken: impl FnMut(&Token)) -> Option<Reads> {
        if !self.has_reads() {
            return None;
        }
        let mut tokens = take(&mut self.reads, BATCH);
        tokens.iter().for_each(on_taken);
        tokens.extend(take(&mut self.routine_reads, BATCH - tokens.len()));
        self.are_reads_due = !self.reads.is_empty();
        (self.watched_reads.due, self.unwatched_reads.due) = (None, None);
        self.confirmations_due = None;
        let (sent, released) = (self.stamp(), self.released.take());
        (!tokens.is_empty()).then_some(Reads {
            tokens,
            sent,
            released,
        })
    }

    pub fn has_subscription_change(&self) -> bool {
        self.is_change_due
    }

    pub fn take_subscription_change(&mut self) -> Option<SubscriptionChange> {
        if !self.is_change_due {
            return None;
        }
        // Old subscriptions go first, or ending one could end its successor.
        let ended = take(&mut self.to_unsubscribe, BATCH);
        let begun = take(&mut self.to_subscribe, BATCH - ended.len());
        let due = self.changes.due.take().filter(|_| self.changes.is_busy);
        self.confirm_by = due.map(|due| due + self.span_of_reads().present);
        self.is_change_due = self.changes() > 0;
        Some(SubscriptionChange { ended, begun })
    }

    /// Drops all that was meant for a link that has failed. The next begins with its free trips.
    pub fn clear(&mut self) {
        *self = Self {
            clock: self.clock,
            scale: self.scale,
            free_trips: self.free_trips,
            ..Self::new(USUAL_POLL)
        };
    }
}

/// Takes up to `most` from the front, and gives back the memory of a past burst.
fn take(queue: &mut VecDeque<Token>, most: usize) -> Vec<Token> {
    let taken = queue.drain(..most.min(queue.len())).collect();
    if queue.is_empty() {
        queue.shrink_to(BATCH);
    }
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gathering() -> Errands {
        Errands {
            free_trips: 0,
            ..Errands::new(USUAL_POLL)
        }
    }

    fn read_soon(errands: &mut Errands, now: Instant) -> Instant {
        errands.read_soon(&Token::new("a"), &mut Key::default(), now)
    }

    fn keys_read(errands: &mut Errands) -> Option<usize> {
        Some(errands.take_reads(|_| {})?.tokens.len())
    }

    /// The trips for so many reads, which come one `gap` apart, and the longest that any waited.
    fn trips(errands: &mut Errands, now: &mut Instant, reads: u32, gap: Duration) -> (u32, u128) {
        let (mut trips, mut longest) = (0, Duration::ZERO);
        for _ in 0..reads {
            longest = longest.max(read_soon(errands, *now) - *now);
            trips += u32::from(keys_read(errands).is_some());
            *now += gap;
            errands.on_time(*now);
            trips += u32::from(keys_read(errands).is_some());
        }
        (trips, longest.as_millis())
    }

    #[test]
    fn reads_gather_only_while_they_keep_coming() {
        let (errands, now) = (&mut Errands::new(USUAL_POLL), &mut Instant::now());
        let (often, seldom) = (Duration::from_millis(100), Duration::from_secs(2));
        assert_eq!(trips(errands, now, 1000, seldom), (1000, 0));
        assert_eq!(trips(errands, now, 100, often), (100, 0));
        trips(errands, now, 100, often);
        assert_eq!(trips(errands, now, 900, often), (100, 900));
        *now += Duration::from_secs(30);
        errands.on_time(*now);
        keys_read(errands);
        assert_eq!(trips(errands, now, 1000, seldom), (1000, 0));
    }

    #[test]
    fn reads_gather_for_less_time_while_the_pod_or_redis_lags() {
        let (errands, mut now) = (&mut gathering(), Instant::now());
        let mut trip = |timer_lag, redis_lag| {
            let gathered = read_soon(errands, now) - now;
            now += gathered + Duration::from_millis(timer_lag);
            errands.on_time(now);
            let reads = errands.take_reads(|_| {}).unwrap();
            now += Duration::from_millis(redis_lag);
            errands.on_reads(&reads, now);
            gathered.as_millis()
        };
        let lags = [(10, 10), (60, 0), (0, 100), (150, 150), (0, 0)];
        let gathered = lags.map(|(timer, redis)| trip(timer, redis));
        assert_eq!(gathered, [900, 900, 700, 500, 0]);
        assert_eq!((0..100).map(|_| trip(0, 0)).max(), Some(900));
    }

    #[test]
    fn a_read_in_a_hurry_or_a_full_trip_takes_the_others_along() {
        let (errands, now) = (&mut gathering(), Instant::now());
        read_soon(errands, now);
        assert_eq!(keys_read(errands), None);
        errands.read(&Token::new("b"), &mut Key::default());
        assert_eq!(keys_read(errands), Some(2));
        assert_eq!(errands.next_deadline(), None);

        let waiting = (0..ENOUGH).filter(|_| read_soon(errands, now) > now);
        assert_eq!(waiting.count(), ENOUGH - 1);
        assert_eq!(keys_read(errands), Some(ENOUGH));
    }

    #[test]
    fn a_subscription_never_goes_ahead_of_the_end_of_an_older_one() {
        let (errands, now) = (&mut gathering(), Instant::now());
        let (token, key) = (Token::new("a"), &mut Key::default());
        errands.subscriptions = BATCH + 1;
        (0..=BATCH).for_each(|_| errands.unsubscribe_soon(&token, key, now));
        errands.subscribe(&token, key);
        let changes = std::iter::from_fn(|| errands.take_subscription_change());
        let sizes: Vec<_> = changes.map(|c| (c.ended.len(), c.begun.len())).collect();
        assert_eq!(sizes, [(BATCH, 0), (1, 1)]);
    }

    #[test]
    fn a_change_goes_with_gathered_reads_and_leaves_its_time_to_the_read_that_confirms_it() {
        let (errands, start) = (&mut gathering(), Instant::now());
        let (token, key) = (Token::new("a"), &mut Key::default());
        errands.subscribe_soon(&token, key, start);
        let now = read_soon(errands, start);
        errands.on_time(now);
        assert_eq!(keys_read(errands), Some(1));
        assert!(errands.take_subscription_change().is_some());

        let latest = start + SUBSCRIPTIONS_GATHER + READS_GATHER;
        assert_eq!(errands.confirm_soon(&token, key, now), latest);
        assert_eq!(errands.next_deadline(), Some(latest));
        errands.on_time(latest);
        assert_eq!(keys_read(errands), Some(1));
    }
}
