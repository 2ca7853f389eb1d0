//! A model test: the registry against a simulated Redis, under seeded interleavings.
//!
//! Each command is sent, executed and answered in separate steps, and GitLab's SET and PUBLISH
//! are separate too, so anything can happen between any two of them.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::Duration,
};

use proptest::prelude::*;
use tokio::{
    sync::oneshot::{self, error::TryRecvError},
    time::Instant,
};

use super::{
    Change, Known, Miss, Revision, Token,
    registry::{Reads, Registry, SubscriptionChange},
};

const LINGER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
enum Step {
    Arrive { runner: u8, is_stale: bool },
    Leave(usize),
    Set(u8),
    Expire(u8),
    Publish(usize),
    Deliver,
    AdvanceRead,
    AdvanceSubscription,
    Sweep,
    Reconnect,
}

/// Decoded from one number, since generating it with `prop_oneof!` takes most of the test's time.
fn step() -> impl Strategy<Value = Step> {
    any::<u32>().prop_map(|bits| {
        let (kind, n) = (bits % 47, bits as usize / 47);
        let runner = (n % 2) as u8;
        match kind {
            0..6 => Step::Arrive {
                runner,
                is_stale: n.is_multiple_of(5),
            },
            6..8 => Step::Leave(n),
            8..11 => Step::Set(runner),
            11 => Step::Expire(runner),
            12..16 => Step::Publish(n),
            16..20 => Step::Deliver,
            20..36 => Step::AdvanceRead,
            36..44 => Step::AdvanceSubscription,
            44..46 => Step::Sweep,
            _ => Step::Reconnect,
        }
    })
}

struct Runner {
    token: Token,
    seen: Revision,
    /// `None` once it is parked.
    check: Option<oneshot::Receiver<Result<(), Miss>>>,
}

enum Read {
    Sent(Reads),
    Executed(Reads, Vec<Option<Revision>>),
}

enum Command {
    Sent(SubscriptionChange),
    Executed(Vec<Token>),
}

/// What a lost connection takes with it.
#[derive(Default)]
struct Link {
    channels: HashSet<Token>,
    inbox: VecDeque<(Token, Revision)>,
    read: Option<Read>,
    change: Option<Command>,
}

struct World {
    registry: Registry,
    link: Link,
    keys: HashMap<Token, Revision>,
    unpublished: Vec<(Token, Revision)>,
    revisions: u32,
    runners: Vec<Runner>,
    now: Instant,
}

fn token(runner: u8) -> Token {
    Token::new(&runner.to_string())
}

fn check_unless_current(
    registry: &mut Registry,
    token: &Token,
    seen: &Revision,
) -> Option<oneshot::Receiver<Result<(), Miss>>> {
    (registry.known(token) != Known::Current(seen.clone())).then(|| registry.check(token, seen))
}

impl World {
    fn new() -> Self {
        let mut registry = Registry::default();
        registry.connect();
        let keys = (0..2)
            .map(|runner| (token(runner), "first".into()))
            .collect();
        let (link, now) = (Link::default(), Instant::now());
        Self {
            registry,
            link,
            keys,
            unpublished: Vec::new(),
            revisions: 0,
            runners: Vec::new(),
            now,
        }
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Arrive { runner, is_stale } => {
                let token = token(runner);
                let seen = self
                    .keys
                    .get(&token)
                    .filter(|_| !is_stale)
                    .cloned()
                    .unwrap_or("old".into());
                self.registry.watch(&token).unwrap();
                let check = check_unless_current(&mut self.registry, &token, &seen);
                self.runners.push(Runner { token, seen, check });
            }
            Step::Leave(n) if !self.runners.is_empty() => {
                let runner = self.runners.swap_remove(n % self.runners.len());
                self.registry.unwatch(&runner.token, self.now);
            }
            Step::Set(runner) => {
                self.revisions += 1;
                let revision = Revision::from(self.revisions.to_string());
                self.keys.insert(token(runner), revision.clone());
                self.unpublished.push((token(runner), revision));
            }
            Step::Expire(runner) => drop(self.keys.remove(&token(runner))),
            Step::Publish(n) if !self.unpublished.is_empty() => {
                let message = self.unpublished.swap_remove(n % self.unpublished.len());
                self.link
                    .inbox
                    .extend(Some(message).filter(|(to, _)| self.link.channels.contains(to)));
            }
            Step::Leave(_) | Step::Publish(_) => {}
            Step::Deliver => {
                if let Some((token, payload)) = self.link.inbox.pop_front() {
                    self.registry.on_notification(&token);
                    self.wake(Change::Published { token, payload });
                }
            }
            Step::AdvanceRead => self.advance_read(),
            Step::AdvanceSubscription => self.advance_subscription(),
            Step::Sweep => {
                self.now += LINGER / 2;
                self.registry.sweep(self.now, LINGER);
            }
            Step::Reconnect => {
                self.link = Link::default();
                self.registry.disconnect();
                self.collect_answers();
                self.registry.connect();
            }
        }
        self.collect_answers();
    }

    fn advance_read(&mut self) {
        self.link.read = match self.link.read.take() {
            None => self.registry.take_reads().map(Read::Sent),
            Some(Read::Sent(reads)) => {
                let found = reads
                    .tokens
                    .iter()
                    .map(|token| self.keys.get(token).cloned())
                    .collect();
                Some(Read::Executed(reads, found))
            }
            Some(Read::Executed(reads, found)) => {
                for change in self.registry.on_reads(&reads, found) {
                    self.wake(change);
                }
                None
            }
        };
    }

    fn advance_subscription(&mut self) {
        self.link.change = match self.link.change.take() {
            None => self.registry.take_subscription_change().map(Command::Sent),
            Some(Command::Sent(SubscriptionChange::Subscribe(tokens))) => {
                self.link.channels.extend(tokens.iter().cloned());
                Some(Command::Executed(tokens))
            }
            Some(Command::Sent(SubscriptionChange::Unsubscribe(tokens))) => {
                self.link
                    .channels
                    .retain(|channel| !tokens.contains(channel));
                None
            }
            Some(Command::Executed(tokens)) => {
                self.registry.on_subscribed(&tokens);
                None
            }
        };
    }

    fn wake(&mut self, change: Change) {
        let (Change::Published { token, .. } | Change::Found { token, .. }) = change else {
            unreachable!("the registry gives nothing up");
        };
        let is_woken = |runner: &mut Runner| runner.token == token && runner.check.is_none();
        for runner in self.runners.extract_if(.., is_woken) {
            self.registry.unwatch(&runner.token, self.now);
        }
    }

    fn collect_answers(&mut self) {
        self.runners.retain_mut(|runner| {
            match runner.check.as_mut().map(oneshot::Receiver::try_recv) {
                None | Some(Err(TryRecvError::Empty)) => return true,
                Some(Ok(Ok(()))) => {
                    let (token, seen) = (&runner.token, &runner.seen);
                    runner.check = check_unless_current(&mut self.registry, token, seen);
                    assert!(
                        runner.check.is_none(),
                        "a confirmed revision is not current"
                    );
                    return true;
                }
                Some(Ok(Err(_))) => assert_ne!(
                    self.keys.get(&runner.token),
                    Some(&runner.seen),
                    "a current poll was turned away"
                ),
                Some(Err(TryRecvError::Closed)) => {}
            }
            self.registry.unwatch(&runner.token, self.now);
            false
        });
    }

    /// Lets everything that is under way finish.
    fn settle(&mut self) {
        for _ in 0..self.unpublished.len() + self.link.inbox.len() + 16 {
            [
                Step::Publish(0),
                Step::Deliver,
                Step::AdvanceRead,
                Step::AdvanceSubscription,
            ]
            .into_iter()
            .for_each(|step| self.take(step));
        }
        assert!(!self.registry.has_reads() && !self.registry.has_subscription_changes());
    }
}

#[test]
fn a_reconnect_subscribes_for_no_poll_that_it_turned_away() {
    let mut registry = Registry::default();
    registry.connect();
    let made_up = Token::new("made-up");
    registry.watch(&made_up).unwrap();
    let _check = registry.check(&made_up, &"any".into());

    registry.disconnect();
    registry.connect();
    registry.unwatch(&made_up, Instant::now());
    assert!(!registry.has_subscription_changes());
    assert_eq!(registry.keys(), 0);
}

#[test]
fn the_memory_of_a_fleet_that_left_is_given_back() {
    let mut world = World::new();
    for runner in 0..=u8::MAX {
        world.keys.insert(token(runner), "first".into());
        world.take(Step::Arrive {
            runner,
            is_stale: false,
        });
    }
    world.settle();
    assert_eq!(world.registry.subscriptions(), 256);

    (0..256).for_each(|_| world.take(Step::Leave(0)));
    world.now += LINGER;
    world.take(Step::Sweep);
    assert_eq!(world.registry.room_for_keys(), 0);
}

proptest! {
    #![proptest_config(crate::seeded(1000))]

    #[test]
    fn no_wake_up_is_lost_and_nothing_leaks(steps in prop::collection::vec(step(), 0..120)) {
        let mut world = World::new();
        steps.into_iter().for_each(|step| world.take(step));

        world.settle();
        for runner in &world.runners {
            prop_assert!(runner.check.is_none(), "a poll is still undecided");
            prop_assert!(world.link.channels.contains(&runner.token), "a poll has no subscription");
            // Only an expiry, which publishes nothing, may go unnoticed until the next sweep.
            prop_assert_eq!(world.keys.get(&runner.token).unwrap_or(&runner.seen), &runner.seen);
        }
        world.take(Step::Sweep);
        world.settle();
        prop_assert!(world.runners.iter().all(|runner| world.keys.contains_key(&runner.token)));

        while !world.runners.is_empty() {
            world.take(Step::Leave(0));
        }
        world.now += LINGER;
        world.take(Step::Sweep);
        world.settle();
        let left = [world.registry.keys(), world.registry.watchers(), world.registry.subscriptions()];
        prop_assert_eq!((left, world.link.channels.len()), ([0; 3], 0));
    }
}
