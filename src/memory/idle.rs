//! The clients that have yet to send a whole request, or to take a short answer. They are the first
//! to go, oldest first, when memory or descriptors run short.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    task::{Poll, Waker},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

/// One that is idle for less than this is most likely about to send its request.
const TOO_YOUNG: Duration = Duration::from_millis(100);
/// With more than this many, even the young are evicted.
const FLOOD: usize = 32;

#[derive(Clone, Copy)]
pub enum Idler {
    Connection,
    /// An HTTP/2 stream, or an answer that is not taken. It goes for memory, never for a descriptor.
    Request,
}

#[derive(Default)]
pub struct Idle {
    /// What they hold, with those that are evicted and not yet gone.
    bytes: AtomicUsize,
    /// What those hold that are evicted and not yet gone. It changes under the table's lock.
    leaving: AtomicUsize,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    /// One for each kind of [`Idler`].
    by_age: [BTreeMap<Age, Entry>; 2],
    tickets: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Age {
    since: Instant,
    ticket: u64,
}

struct Entry {
    bytes: usize,
    waker: Waker,
}

impl Idle {
    pub(super) fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    pub(super) fn leaving(&self) -> usize {
        self.leaving.load(Relaxed)
    }

    /// Resolves if a client that has been idle `since` then must go. `held` says how much of the
    /// budget that would free, and is asked again at each poll of the future.
    pub fn evicted(
        &self,
        idler: Idler,
        since: Instant,
        held: impl Fn() -> usize,
    ) -> impl Future<Output = ()> {
        let mut listing = None;
        poll_fn(move |cx| {
            let (bytes, waker) = (held(), cx.waker());
            match &mut listing {
                None => listing = Some(self.list(idler, since, bytes, waker)),
                Some(listing) => return listing.renew(bytes, waker),
            }
            Poll::Pending
        })
    }

    /// Evicts the longest-idle connection, if there is one.
    pub fn evict_connection(&self) -> bool {
        self.evict(&mut self.table.lock(), Idler::Connection)
    }

    /// Evicts until those that are leaving hold the `surplus`.
    pub(super) fn evict_bytes(&self, surplus: impl Fn() -> usize) {
        let mut table = self.table.lock();
        while self.leaving() < surplus()
            && let Some(idler) = table.oldest()
            && self.evict(&mut table, idler)
        {}
    }

    fn evict(&self, table: &mut Table, idler: Idler) -> bool {
        let by_age = &mut table.by_age[idler as usize];
        let is_flood = by_age.len() > FLOOD;
        let oldest = by_age.first_entry();
        let oldest = oldest.filter(|oldest| is_flood || oldest.key().since.elapsed() >= TOO_YOUNG);
        let Some(Entry { bytes, waker }) = oldest.map(|oldest| oldest.remove()) else {
            return false;
        };
        self.leaving.fetch_add(bytes, Relaxed);
        waker.wake();
        true
    }

    fn list(&self, idler: Idler, since: Instant, bytes: usize, waker: &Waker) -> Listing<'_> {
        let mut table = self.table.lock();
        table.tickets += 1;
        let (ticket, waker) = (table.tickets, waker.clone());
        let age = Age { since, ticket };
        table.by_age[idler as usize].insert(age, Entry { bytes, waker });
        self.bytes.fetch_add(bytes, Relaxed);
        Listing {
            idle: self,
            idler,
            age,
            bytes,
        }
    }
}

impl Table {
    fn oldest(&self) -> Option<Idler> {
        let first = |idler| Some((*self.by_age[idler as usize].keys().next()?, idler));
        let firsts = [Idler::Connection, Idler::Request].map(first);
        let oldest = firsts.into_iter().flatten().min_by_key(|(age, _)| *age);
        oldest.map(|(_, idler)| idler)
    }
}

/// A client's entry in the table, which is missing once it has been evicted.
struct Listing<'a> {
    idle: &'a Idle,
    idler: Idler,
    age: Age,
    bytes: usize,
}

impl Listing<'_> {
    fn renew(&mut self, bytes: usize, waker: &Waker) -> Poll<()> {
        let mut table = self.idle.table.lock();
        let Some(entry) = table.by_age[self.idler as usize].get_mut(&self.age) else {
            return Poll::Ready(());
        };
        entry.waker.clone_from(waker);
        self.idle.bytes.fetch_add(bytes, Relaxed);
        self.idle.bytes.fetch_sub(self.bytes, Relaxed);
        (entry.bytes, self.bytes) = (bytes, bytes);
        Poll::Pending
    }
}

impl Drop for Listing<'_> {
    fn drop(&mut self) {
        let mut table = self.idle.table.lock();
        let entry = table.by_age[self.idler as usize].remove(&self.age);
        if entry.is_none() {
            self.idle.leaving.fetch_sub(self.bytes, Relaxed);
        }
        self.idle.bytes.fetch_sub(self.bytes, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::poll;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_descriptor_comes_from_the_longest_idle_connection_once_it_is_old_enough() {
        let (idle, now) = (Idle::default(), Instant::now());
        let mut stream = pin!(idle.evicted(Idler::Request, now, || 1));
        let mut newer = pin!(idle.evicted(Idler::Connection, now + TOO_YOUNG, || 1));
        let mut older = pin!(idle.evicted(Idler::Connection, now, || 1));
        assert!(poll!(&mut stream).is_pending());
        assert!(poll!(&mut newer).is_pending() && poll!(&mut older).is_pending());
        assert!(!idle.evict_connection());

        tokio::time::advance(2 * TOO_YOUNG).await;
        assert!(idle.evict_connection());
        assert!(poll!(older).is_ready());
        assert!(poll!(newer).is_pending() && poll!(stream).is_pending());
    }
}
