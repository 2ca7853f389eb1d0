use super::*;
use crate::{
    config::Config,
    poll::{
        claim::Claim,
        recall::Recalls,
        roster::{Listed, Roster},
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

const JOB: Finding = Finding::Job {
    backlog: None,
    waited: None,
    pins_manager: false,
};

fn scheduler(start: Instant) -> Scheduler {
    let settings = Settings::of(&Config::default());
    Scheduler::new(
        settings,
        Link::Up,
        Directory::new(start),
        fastrand::Rng::with_seed(1),
    )
}

#[test]
fn labels_are_capped_and_go_to_the_sets_that_have_jobs() {
    let start = Instant::now();
    let scheduler = &mut scheduler(start);
    search(scheduler, 0, &Finding::Refused, start);
    assert_eq!(scheduler.sets(start).len(), 1);

    (0..100_000).for_each(|runner| search(scheduler, runner, &JOB, start));
    let sets = scheduler.sets(start);
    assert_eq!(sets.len(), MOST_LABELS + 1);
    assert_eq!(sets.iter().map(|set| set.jobs).sum::<u64>(), 100_000);

    let later = start + QUIET;
    search(scheduler, 99_999, &JOB, later);
    let sets = scheduler.sets(later);
    assert_eq!(sets.len(), MOST_LABELS + 1);
    assert!(sets.iter().any(|set| set.name == "00099999"));

    scheduler.on_sweep(later + REMEMBERED);
    assert_eq!(scheduler.sets(later + REMEMBERED).len(), 1);
}

#[test]
fn a_silent_set_keeps_its_label_for_two_hours_and_a_listed_one_for_good() {
    let start = Instant::now();
    let scheduler = &mut scheduler(start);
    search(scheduler, 1, &JOB, start);
    let mut names_at = |now| {
        let listed = Listed {
            set: Some("listed".into()),
            shares: true,
            tags: [].into(),
        };
        let roster = Roster {
            runners: [(ShortToken::default(), listed)].into(),
            complete_at: None,
        };
        scheduler.on_roster(roster, now);
        let sets = scheduler.sets(now).into_iter();
        sets.map(|set| set.name).collect::<Vec<_>>()
    };
    assert_eq!(names_at(start + QUIET), ["00000001", "listed", OTHER_SETS]);
    assert_eq!(names_at(start + 2 * REMEMBERED), ["listed", OTHER_SETS]);
}

#[test]
fn long_names_are_cut_and_stay_apart() {
    let label = |end| Name::Listed(format!("a{}{end}", "é".repeat(200)).into()).label();
    assert!(label("a").len() <= LONGEST_LABEL);
    assert_ne!(label("a"), label("b"));
}
