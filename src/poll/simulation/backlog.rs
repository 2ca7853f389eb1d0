//! Measures `paddock_set_backlog` against the true queue. `--nocapture` shows the figures.

use std::time::Duration;

use super::{
    scenario::{Listing, Scenario, Shape},
    world::{Proxy, World},
};

#[derive(Clone, Copy)]
pub struct Sample {
    /// The least over the pods.
    pub estimate: Option<u32>,
    pub truth: u32,
}

/// Shares of the seconds in which jobs were queued, or were said to be.
#[derive(Debug)]
struct Accuracy {
    within_one: f64,
    over: f64,
    under: f64,
    absent: f64,
}

fn samples(scenario: &Scenario) -> Vec<Sample> {
    let mut world = World::new(scenario, Proxy::Paddock(None));
    let sample = |second| {
        assert!(world.run_until(Duration::from_secs(second)).is_ok());
        world.backlog_of(0)
    };
    (10..scenario.length.as_secs()).map(sample).collect()
}

fn measure(name: &str, is_wanted: impl Fn(&Scenario) -> bool) -> Accuracy {
    let is_plain = |it: &Scenario| {
        let is_edited = it.listing == Listing::Wrong || it.pausing.is_some();
        it.shape == Shape::Mixed && it.fault.is_none() && it.rule.is_none() && !is_edited
    };
    let scenarios = (0..).map(Scenario::new).filter(is_plain).filter(is_wanted);
    let samples = scenarios.take(40).flat_map(|scenario| samples(&scenario));
    let busy = samples.filter(|it| it.truth + it.estimate.unwrap_or(0) > 0);
    let error = |it: Sample| Some(i64::from(it.estimate?) - i64::from(it.truth));
    let errors: Vec<_> = busy.map(error).collect();
    let share = |is: fn(&Option<i64>) -> bool| {
        errors.iter().copied().filter(is).count() as f64 / errors.len() as f64
    };
    let accuracy = Accuracy {
        within_one: share(|error| matches!(error, Some(-1..=1))),
        over: share(|error| matches!(error, Some(2..))),
        under: share(|error| matches!(error, Some(..-1))),
        absent: share(Option::is_none),
    };
    println!("{name}, {} samples: {accuracy:.3?}", errors.len());
    accuracy
}

/// Whether another set can take the first runner's jobs.
fn overlaps(scenario: &Scenario) -> bool {
    let mut others = scenario.runners[1..].iter();
    scenario.listing == Listing::None && others.any(|other| other.tag == 0)
}

#[test]
fn the_backlog_is_near_the_truth_and_errs_upwards() {
    let is_steady = |it: &Scenario| it.restarts.is_empty() && !overlaps(it);
    let one = measure("one pod", |it| is_steady(it) && it.pods == 1);
    let several = measure("several pods", |it| is_steady(it) && it.pods > 1);
    let restarted = measure("restarts", |it| !it.restarts.is_empty() && !overlaps(it));
    let overlapping = measure("overlaps", |it| it.restarts.is_empty() && overlaps(it));

    assert!(one.within_one > 0.8 && several.within_one > 0.8);
    assert!(restarted.absent < 0.1);
    assert!(overlapping.over > overlapping.under);
}
