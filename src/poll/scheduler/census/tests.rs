use super::*;
use crate::{
    config::Config,
    poll::{
        claim::Claim,
        recall::Recalls,
        scheduler::{Arrival, Link, Settings},
    },
    telemetry::{Reason, RunnerName, runners::Directory},
    watch::Token,
};

fn search(scheduler: &mut Scheduler, runner: usize, finding: &Finding, now: Instant) {
    let token = format!("{runner:08}--------");
    let claim = &Claim::Incomplete {
        token: Some(Token::new(&token)),
        reason: Reason::MissingValues,
    };
    let arrival = Arrival {
        claim,
        name: Some(RunnerName::new(&token, "")),
        client: None,
        recalls: Recalls::Unsupported,
        may_park: true,
    };
    let poll = scheduler.on_arrival(arrival, now);
    scheduler.on_answer(poll, finding, None, now);
    while scheduler.next_action().is_some() {}
    scheduler.on_departure(poll, now);
}

#[test]
fn labels_are_capped_and_go_to_the_sets_that_have_jobs() {
    let (settings, start) = (Settings::of(&Config::default()), Instant::now());
    let (directory, rng) = (Directory::new(start), fastrand::Rng::new());
    let scheduler = &mut Scheduler::new(settings, Link::Up, directory, rng);
    let job = &Finding::Job {
        backlog: None,
        waited: None,
        pins_manager: false,
    };
    search(scheduler, 0, &Finding::Refused, start);
    assert_eq!(scheduler.sets(start).len(), 1);

    (0..100_000).for_each(|runner| search(scheduler, runner, job, start));
    let sets = scheduler.sets(start);
    assert_eq!(sets.len(), MOST_LABELS + 1);
    assert_eq!(sets.iter().map(|set| set.jobs).sum::<u64>(), 100_000);

    let later = start + QUIET;
    search(scheduler, 99_999, job, later);
    let sets = scheduler.sets(later);
    assert_eq!(sets.len(), MOST_LABELS + 1);
    assert!(sets.iter().any(|set| set.name == "00099999"));

    scheduler.on_sweep(later + REMEMBERED);
    assert_eq!(scheduler.sets(later + REMEMBERED).len(), 1);
}

#[test]
fn long_names_are_cut_and_stay_apart() {
    let label = |end| Name::Listed(format!("a{}{end}", "é".repeat(200)).into()).label();
    assert!(label("a").len() <= LONGEST_LABEL);
    assert_ne!(label("a"), label("b"));
}
