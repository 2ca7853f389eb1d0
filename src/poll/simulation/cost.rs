//! Cheap and No warm-up, from the searches of one scenario behind Paddock and behind Workhorse.

use std::time::Duration;

use super::{
    judge::{Breach, Guarantee},
    scenario::{Fault, Scenario, Shape},
};
use crate::config::PollSettings;

const WARM_UP: Duration = Duration::from_secs(10);
/// What each pod may add, since a new one cannot know whether its first recalls will be wasted.
const FIRST_ALLOWANCE: usize = 8;

pub struct Searches {
    pub made: Vec<Duration>,
    /// Those still to come at the end: one for each queued job, and one for each stale manager.
    pub put_off: usize,
}

impl Searches {
    pub fn len(&self) -> usize {
        self.made.len() + self.put_off
    }
}

pub fn compare(scenario: &Scenario, ours: &Searches, theirs: &Searches) -> Result<(), Breach> {
    let fault = scenario.fault.as_ref();
    // These put Workhorse's managers out of action, so that it sends few searches and starts no jobs.
    let are_theirs_stuck = matches!(fault, Some((Fault::Throttling | Fault::Hang, _)));
    let lives = scenario.pods + scenario.restarts.len();
    let most = theirs.len() * 11 / 10 + lives * FIRST_ALLOWANCE;
    let what = format!(
        "{} searches against Workhorse's {}",
        ours.len(),
        theirs.len()
    );
    Breach::unless(
        ours.len() <= most || are_theirs_stuck,
        Guarantee::Cheap,
        what,
    )?;
    if scenario.shape != Shape::Busy {
        return Ok(());
    }

    let last_restart = scenario.restarts.last().map(|(at, _)| *at);
    let from = last_restart
        .max(fault.map(|(_, span)| span.end))
        .unwrap_or_default()
        + WARM_UP;
    let jobs = scenario
        .jobs
        .iter()
        .filter(|job| job.created >= from)
        .count();
    let spans = (scenario.length - from).div_duration_f64(PollSettings::default().share_searches);
    let most = scenario.pods * jobs * 5 / 2 + scenario.managers() * spans.ceil() as usize;
    let searches = ours.made.iter().filter(|at| **at >= from).count();
    let what =
        format!("{searches} searches for {jobs} jobs from {from:.1?} on, where {most} may be");
    Breach::unless(searches <= most, Guarantee::NoWarmUp, what)
}
