//! The real scheduler in seeded worlds, judged by the six guarantees, with Workhorse beside it.
//!
//! `PADDOCK_SEEDS=0..100000 cargo test --release --lib simulation` tries more seeds, and
//! `PADDOCK_SEEDS=7..8` repeats one.

mod backlog;
mod cases;
mod cost;
mod events;
mod fleet;
mod gitlab;
mod judge;
mod paddock;
mod scenario;
mod workhorse;
mod world;

use std::{env, thread};

use self::{
    judge::{Breach, Guarantee},
    paddock::Flaw,
    scenario::Scenario,
    world::{Proxy, World},
};

/// Each of these has a turn of events that the first 500 lack, and that is easy to get wrong.
const RARE_SEEDS: [u64; 31] = [
    3194, 3563, 4229, 5487, 5531, 5734, 7356, 9143, 11217, 13270, 13560, 13992, 17297, 20119,
    31142, 33628, 38260, 38303, 42245, 43357, 48288, 55177, 58056, 63926, 66063, 67956, 72922,
    80422, 90466, 97401, 99674,
];

fn seeds() -> Vec<u64> {
    let Ok(range) = env::var("PADDOCK_SEEDS") else {
        return (0..500).chain(RARE_SEEDS).collect();
    };
    let (from, to) = range.split_once("..").expect("a range such as 0..500");
    (from.parse().unwrap()..to.parse().unwrap()).collect()
}

fn try_seed(seed: u64, flaw: Option<Flaw>) -> Result<(), Breach> {
    let scenario = Scenario::new(seed);
    let ours = World::new(&scenario, Proxy::Paddock(flaw)).run()?;
    let theirs = World::new(&scenario, Proxy::Workhorse).run()?;
    cost::compare(&scenario, &ours, &theirs)
}

#[test]
fn the_guarantees_hold() {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let breaches_of = |thread| {
        let share = seeds().into_iter().skip(thread).step_by(threads);
        let breaches = share.filter_map(|seed| Some((seed, try_seed(seed, None).err()?)));
        breaches.collect::<Vec<_>>()
    };
    let breaches: Vec<_> = thread::scope(|scope| {
        let started = (0..threads).map(|thread| scope.spawn(move || breaches_of(thread)));
        let started: Vec<_> = started.collect();
        started
            .into_iter()
            .flat_map(|t| t.join().unwrap())
            .collect()
    });
    for (seed, breach) in &breaches {
        println!("seed {seed}: {breach}\n    {}", Scenario::new(*seed));
    }
    if let Some((seed, first)) = breaches.first() {
        let scenario = Scenario::new(*seed);
        let again = World::new(&scenario, Proxy::Paddock(None)).traced().run();
        let trace = again.err().map(|breach| breach.trace.join("\n"));
        let (count, trace) = (breaches.len(), trace.unwrap_or_default());
        panic!("{count} seeds failed. Seed {seed}: {first}\n{trace}");
    }
}

fn is_caught(flaw: Flaw, guarantee: Guarantee) -> bool {
    let breaks = |seed| try_seed(seed, Some(flaw)).is_err_and(|b| b.guarantee == guarantee);
    (0..200).any(|seed| breaks(seed) && try_seed(seed, None).is_ok())
}

#[test]
fn a_scheduler_that_drops_one_wake_up_fails() {
    assert!(is_caught(Flaw::DropsOneWakeUp, Guarantee::Prompt));
}

#[test]
fn a_scheduler_that_never_gives_a_shared_token_a_turn_fails() {
    assert!(is_caught(Flaw::StarvesSharedTokens, Guarantee::Fair));
}

#[test]
fn a_scheduler_that_cannot_start_sharing_under_load_fails() {
    assert!(is_caught(Flaw::SharesOnlyAfterALull, Guarantee::NoWarmUp));
}

#[test]
fn a_scheduler_that_stampedes_a_failing_gitlab_fails() {
    assert!(is_caught(Flaw::IgnoresErrors, Guarantee::Cheap));
}
