//! Cheap and No warm-up, from the searches of one scenario behind Paddock and behind Workhorse.

use std::time::Duration;

use super::{
    judge::{Breach, Guarantee},
    scenario::{Scenario, Shape},
};
use crate::config::PollSettings;

const WARM_UP: Duration = Duration::from_secs(10);
/// What each pod may add to a short count. A new one recalls before it has earned anything to stake,
/// and it is chance how many managers are stale as a fault begins.
const SHORT_COUNT_MARGIN: usize = 8;
/// A count is long once Workhorse has sent about this many searches for each pod, or for ten if there are fewer.
const LONG_COUNT: usize = 100;

pub struct Searches {
    pub made: Vec<Duration>,
    /// Those still to come at the end: one for each queued job, and one for each stale manager.
    pub put_off: usize,
}

impl Searches {
    pub fn len(&self) -> usize {
        self.made.len() + self.put_off
    }

    /// How many short counts make a long one, if these are Workhorse's searches in `times` of them.
    pub fn times_for_a_long_count(&self, scenario: &Scenario, times: u32) -> u32 {
        let searches = scenario.pods_started().max(10) * LONG_COUNT;
        (searches * times as usize).div_ceil(self.len()) as u32
    }
}

pub struct Cost {
    pub ours: Searches,
    pub theirs: Searches,
}

impl Cost {
    pub fn judge_ratio(&self) -> Result<(), Breach> {
        self.judge_within(0)
    }

    pub fn judge_short_count(&self, scenario: &Scenario) -> Result<(), Breach> {
        self.judge_within(scenario.pods_started() * SHORT_COUNT_MARGIN)
    }

    fn judge_within(&self, margin: usize) -> Result<(), Breach> {
        let (ours, theirs) = (self.ours.len(), self.theirs.len());
        let what = format!("{ours} searches against Workhorse's {theirs}");
        Breach::unless(ours <= theirs * 11 / 10 + margin, Guarantee::Cheap, what)
    }

    pub fn judge_warm_up(&self, scenario: &Scenario) -> Result<(), Breach> {
        if scenario.shape != Shape::Busy {
            return Ok(());
        }
        let last_restart = scenario.restarts.last().map(|(at, _)| *at);
        let fault_end = scenario.fault.as_ref().map(|(_, span)| span.end);
        let from = last_restart.max(fault_end).unwrap_or_default() + WARM_UP;
        let jobs = scenario.jobs.iter().filter(|job| job.created >= from);
        let jobs = jobs.count();
        let share_searches = PollSettings::default().share_searches;
        let spans = (scenario.length - from).div_duration_f64(share_searches);
        let most = scenario.pods * jobs * 5 / 2 + scenario.managers() * spans.ceil() as usize;
        let searches = self.ours.made.iter().filter(|at| **at >= from).count();
        let what =
            format!("{searches} searches for {jobs} jobs from {from:.1?} on, where {most} may be");
        Breach::unless(searches <= most, Guarantee::NoWarmUp, what)
    }
}
