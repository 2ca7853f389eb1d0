//! The real scheduler in seeded worlds, judged by the six guarantees, with Workhorse beside it.
//!
//! `PADDOCK_SEEDS=0..100000 cargo test --release --lib simulation` tries more seeds, and
//! `PADDOCK_SEEDS=7,9` repeats two.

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

use std::{cmp, env, thread};

use self::{
    cost::{Cost, Searches},
    judge::{Breach, Guarantee},
    paddock::Flaw,
    scenario::{Fault, Scenario},
    world::{Proxy, World},
};

/// Each of these has a turn of events that the first 500 lack, and that is easy to get wrong.
const RARE_SEEDS: [u64; 47] = [
    991, 2277, 2775, 3194, 3563, 4229, 5487, 5531, 5734, 7356, 9143, 11217, 11961, 12897, 13270,
    13560, 13992, 17297, 20119, 31142, 32731, 33628, 33952, 36141, 38260, 38303, 42245, 43357,
    48288, 53949, 55177, 58056, 63926, 64475, 66063, 66096, 67956, 69925, 72922, 80422, 87155,
    90466, 97401, 99674, 153685, 272491, 464214,
];

fn seeds() -> Vec<u64> {
    let Ok(list) = env::var("PADDOCK_SEEDS") else {
        return (0..500).chain(RARE_SEEDS).collect();
    };
    let number = |text: &str| text.parse::<u64>().expect("seeds such as 0..500,7000");
    let range = |part: &str| match part.split_once("..") {
        Some((from, to)) => number(from)..number(to),
        None => number(part)..number(part) + 1,
    };
    list.split(',').flat_map(range).collect()
}

fn try_seed(seed: u64, flaw: Option<Flaw>) -> Result<(), Breach> {
    let scenario = Scenario::new(seed);
    let cost = run(&scenario, flaw)?;
    cost.judge_warm_up(&scenario)?;
    cost.judge_short_count(&scenario)?;
    // A tenth of a short count may be less than one search, so the ratio is judged on a long one.
    let times = cost.theirs.times_for_a_long_count(&scenario, 1);
    match (cost.judge_ratio(), times) {
        (Err(_), 2..) => run(&long_count(&scenario, times)?, flaw)?.judge_ratio(),
        (verdict, _) => verdict,
    }
}

/// After a power cut Workhorse searches less than in a short count, so its rate is then measured again.
fn long_count(scenario: &Scenario, times: u32) -> Result<Scenario, Breach> {
    let long = scenario.prolonged(times);
    if scenario.power_cut.is_none() {
        return Ok(long);
    }
    let theirs = World::new(&long, Proxy::Workhorse).run()?;
    Ok(scenario.prolonged(theirs.times_for_a_long_count(scenario, times)))
}

/// A breach has the trace of a second run, since notes would slow down every seed that passes.
fn run(scenario: &Scenario, flaw: Option<Flaw>) -> Result<Cost, Breach> {
    let paddock = || World::new(scenario, Proxy::Paddock(flaw));
    let with_trace = |breach| paddock().traced().run().err().unwrap_or(breach);
    let ours = paddock().run().map_err(with_trace)?;
    let mut theirs = World::new(scenario, Proxy::Workhorse).run()?;
    // These put Workhorse's managers out of action for long after the fault. It then starts fewer
    // jobs than Paddock, so what it sends when there is no fault counts too.
    if let Some((Fault::Throttling | Fault::Hang, _)) = scenario.fault {
        let calm = Scenario {
            fault: None,
            ..scenario.clone()
        };
        let unhindered = World::new(&calm, Proxy::Workhorse).run()?;
        theirs = cmp::max_by_key(theirs, unhindered, Searches::len);
    }
    Ok(Cost { ours, theirs })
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
        let (count, trace) = (breaches.len(), first.trace.join("\n"));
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

#[test]
fn a_scheduler_whose_waste_hides_in_the_margin_of_a_short_count_fails() {
    let flaw = Some(Flaw::RecallsAtAnyCost);
    let hides = |seed| {
        let scenario = Scenario::new(seed);
        run(&scenario, flaw).is_ok_and(|cost| cost.judge_short_count(&scenario).is_ok())
    };
    let is_dear = |seed| try_seed(seed, flaw).is_err_and(|b| b.guarantee == Guarantee::Cheap);
    assert!((0..200).any(|seed| hides(seed) && is_dear(seed)));
}
