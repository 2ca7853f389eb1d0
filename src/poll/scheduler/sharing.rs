//! How many searches are owed to a runner with several managers, or to a set of runners.
//!
//! *Prompt* is kept here, and most of *Cheap*. Every job brings one tick, and a tick is *covered*
//! once a search that began after it has found the queue empty. Until then:
//!
//! - one search goes at a time, and one more for each job that is found while others wait;
//! - if that takes too long, one goes for each job that may still be waiting.
//!
//! A tick that yields no job is checked again, since the job may not have been visible yet.

use std::{mem, time::Duration};

use tokio::time::Instant;

use super::{
    CHECK_INTERVAL,
    confirming::{Member, Unconfirmed},
    events::Finding,
    savings::Savings,
    waves::Waves,
};

/// How long a search that is unlikely to find a job is put off, so that ticks can gather: after one
/// that got nothing, after the last job that was ticked, and for the rest of a job's ticks.
const REST: Duration = Duration::from_millis(700);
/// With [`REST`], this is the second that Prompt allows on top of a manager's next check.
const OVERDUE: Duration = Duration::from_millis(300);
/// The first check comes while the polls that the tick woke are still parked. The last comes when
/// the last manager behind Workhorse would have searched.
const RECHECKS: [Duration; 2] = [Duration::from_secs(2), CHECK_INTERVAL];
/// What [`REST`] becomes after the last job, once GitLab has said that no job is left.
const LONG_REST: Duration = RECHECKS[0];
/// If recalled polls are not back by then, as many again are recalled.
const RECALL_PATIENCE: Duration = Duration::from_millis(50);
/// After this, a spared poll whose time is up is recalled too. It is less than [`OVERDUE`], and more
/// than a far runner's round trip.
const LONG_ABSENCE: Duration = Duration::from_millis(200);

pub struct Sharing {
    born: Instant,
    pub waves: Waves,
    pub savings: Savings,
    /// One for each job.
    pub ticks: u64,
    covered: u64,
    last_tick: Instant,
    /// The time of the oldest tick that is not covered, or an earlier one.
    owed_since: Instant,
    further: Option<Further>,
    last_empty: Option<Instant>,
    last_job: Option<Instant>,
    /// Since the last empty answer.
    jobs: u64,
    has_untold_job: bool,
    /// Those of them that came since the last 409, and the ticks that that search had begun after.
    run: u64,
    examined: u64,
    /// What the last of those jobs said was queued behind it, if it said.
    backlog: Option<u64>,
    rest_until: Option<Instant>,
    /// When the next recheck is due, and when the [`RECHECKS`] of the last tick that needs them are.
    recheck: Option<Instant>,
    last_rechecks: [Instant; 2],
    pub unconfirmed: Option<Unconfirmed>,
    recalled: Option<Recalled>,
}

/// Recalled polls that have yet to return.
#[derive(Clone, Copy)]
struct Recalled {
    polls: usize,
    since: Instant,
    late: Instant,
}

/// Ticks that count as no new job, and that no empty search has yet begun after.
#[derive(Clone, Copy)]
struct Further {
    first: Instant,
    last: Instant,
    due: Instant,
}

/// What the revision in an empty answer shows.
#[derive(Clone, Copy)]
pub enum Emptied {
    /// The queue was empty after every tick so far.
    Now,
    AsItBegan,
    /// It is not one that the key held during the search.
    No,
}

/// A search as it began.
#[derive(Clone, Copy)]
pub struct Search {
    pub began: Instant,
    pub ticks: u64,
    /// Whose it is, in a set.
    pub member: Option<Member>,
}

impl Sharing {
    pub fn new(now: Instant) -> Self {
        Self {
            born: now,
            waves: Waves::default(),
            savings: Savings::default(),
            ticks: 0,
            covered: 0,
            last_tick: now,
            owed_since: now,
            further: None,
            last_empty: None,
            last_job: None,
            jobs: 0,
            has_untold_job: false,
            run: 0,
            examined: 0,
            backlog: None,
            rest_until: None,
            recheck: None,
            last_rechecks: [now; 2],
            unconfirmed: None,
            recalled: None,
        }
    }

    pub fn on_job_ticked(&mut self, now: Instant) {
        self.last_tick = now;
        self.savings.on_job_ticked(now);
        self.tick(now);
    }

    /// For a tick that is likely one more for a job that has been counted.
    pub fn on_further_tick(&mut self, now: Instant) {
        let due = self.further.map_or(now + REST, |further| further.due);
        let first = self.further.map_or(now, |further| further.first);
        self.further = Some(Further {
            first,
            last: now,
            due,
        });
    }

    fn tick(&mut self, now: Instant) {
        if !self.is_owed(now) {
            self.owed_since = now;
        }
        self.ticks += 1;
    }

    pub fn is_owed(&self, now: Instant) -> bool {
        let is_further_due = self.further.is_some_and(|further| further.due <= now);
        self.is_job_owed() || is_further_due || self.is_recheck_due(now)
    }

    pub fn is_job_owed(&self) -> bool {
        self.covered < self.ticks
    }

    pub fn is_recheck_due(&self, now: Instant) -> bool {
        self.recheck.is_some_and(|at| at <= now)
    }

    /// Whether the queue was found empty after `time` and before `search` began.
    pub fn was_empty_after(&self, time: Instant, search: Search) -> bool {
        self.last_empty
            .is_some_and(|at| (time..=search.began).contains(&at))
    }

    fn overdue_at(&self) -> Instant {
        let rested = self.rest_until.unwrap_or(self.owed_since);
        self.owed_since.max(rested) + OVERDUE
    }

    fn uncovered(&self) -> u64 {
        self.ticks - self.covered.max(self.examined)
    }

    /// Whether the next search is likely to find a job, and is not only to make sure of none.
    pub fn expects_job(&self) -> bool {
        self.run != self.uncovered() || self.backlog > Some(0)
    }

    /// Until when the search that makes sure of no more jobs is put off. The manager that makes it
    /// is away until its next check, and would miss its share of the next jobs of a pipeline.
    fn pause_until(&self) -> Option<Instant> {
        let last_job = self
            .last_job
            .filter(|_| self.run > 0 && !self.expects_job());
        let rest = self.backlog.map_or(REST, |_| LONG_REST);
        let until = last_job? + rest;
        let further = self.further.map(|it| it.due.max(it.first + rest));
        Some(further.map_or(until, |further| further.min(until)))
    }

    pub fn is_paused(&self, now: Instant) -> bool {
        self.pause_until().is_some_and(|until| now < until) && !self.is_recheck_due(now)
    }

    /// How many searches should be under way.
    fn wanted(&self, is_urgent: bool, now: Instant) -> usize {
        let is_idle = self
            .last_empty
            .max(self.last_job)
            .is_none_or(|at| at + REST <= now);
        let is_owed = (is_urgent && is_idle) || (self.is_owed(now) && !self.is_paused(now));
        let is_resting = self.rest_until.is_some_and(|until| now < until);
        if !is_owed || (is_resting && !is_urgent) {
            return 0;
        }
        let mut untaken = self.uncovered().saturating_sub(self.run);
        if is_urgent {
            // A manager that is turned away is gone for a check, and a 409 may have hidden many.
            untaken = untaken.max((self.ticks - self.covered).saturating_sub(self.jobs));
        }
        // Jobs that no tick told of may have any number behind them.
        let untold = self.run.saturating_sub(self.uncovered());
        let may_be_waiting = match is_urgent || self.overdue_at() <= now {
            true => untaken.max(self.backlog.unwrap_or(0)),
            false => untaken.min(self.run),
        };
        may_be_waiting.max(untold).max(1) as usize
    }

    /// Whether a stale poll that has just come could search. One that was recalled is urgent, and
    /// goes even if this pod wants none: the pod that recalled it may be making a check. After a
    /// recheck, there is no time left for a manager that was turned away to come back.
    pub fn has_use_for(&self, under_way: usize, is_returning: bool, now: Instant) -> bool {
        (is_returning && self.is_recheck_due(now) && !self.is_job_owed())
            || under_way < self.wanted(is_returning, now)
    }

    pub fn on_searcher_found(&mut self) {
        if let Some(recalled) = &mut self.recalled {
            recalled.polls = recalled.polls.saturating_sub(1);
        }
    }

    /// How many spared polls to recall now. To be followed by [`Self::on_recalled`].
    pub fn recalls_due(&mut self, under_way: usize, can_confirm: bool, now: Instant) -> usize {
        let short = self.wanted(false, now).saturating_sub(under_way);
        let short = short.max(can_confirm.into());
        self.recalled.take_if(|_| short == 0);
        match self.recalled {
            Some(recalled) if recalled.late <= now => short.max(recalled.polls),
            Some(recalled) => short.saturating_sub(recalled.polls),
            None => short,
        }
    }

    pub fn is_recall_late(&self, now: Instant) -> bool {
        self.recalled.is_some_and(|it| it.late <= now)
    }

    /// Whether those that were recalled may all be gone. Another's next check would then be too late.
    pub fn needs_everyone(&self, now: Instant) -> bool {
        self.recalled
            .is_some_and(|it| it.since + LONG_ABSENCE <= now)
    }

    pub fn on_recalled(&mut self, polls: usize, now: Instant) {
        if polls > 0 {
            self.recalled = Some(Recalled {
                polls: polls + self.recalled.map_or(0, |it| it.polls),
                since: self.recalled.map_or(now, |it| it.since),
                late: now + RECALL_PATIENCE,
            });
        }
    }

    /// When [`Self::recalls_due`] may next change by itself.
    pub fn next_change(&self, now: Instant) -> Option<Instant> {
        let overdue = self.is_owed(now).then(|| self.overdue_at());
        let late = self.recalled.map(|it| it.late);
        let further = self.further.map(|further| further.due);
        let times = [
            self.rest_until,
            self.pause_until(),
            self.recheck,
            further,
            self.unconfirmed.map(|it| it.due),
            overdue,
            late,
        ];
        times.into_iter().flatten().filter(|at| now < *at).min()
    }

    pub fn on_answer(
        &mut self,
        mut search: Search,
        finding: &Finding,
        emptied: Emptied,
        now: Instant,
    ) {
        if search.began <= self.born {
            search.ticks = 0;
        }
        match finding {
            Finding::Job {
                backlog, waited, ..
            } => {
                self.savings.on_job();
                self.rest_until = self.rest_until.map(|until| until.min(now));
                // An empty answer that overtook this one has already closed its account.
                if Some(search.began) >= self.last_empty {
                    self.last_job = Some(now);
                    // A job that came with no tick may have others behind it.
                    if self.covered == self.ticks {
                        self.tick(now);
                    }
                    (self.jobs, self.run, self.backlog) = (self.jobs + 1, self.run + 1, *backlog);
                    self.has_untold_job |= self.is_untold(*waited, now);
                    // That none is left answers a recheck too, but this job may be the one that it was for.
                    if *backlog == Some(0) {
                        self.has_untold_job |= self.pass_rechecks(search.began);
                    }
                    if let Some(member) = search.member {
                        let has_more = *backlog > Some(0);
                        self.unconfirmed =
                            Unconfirmed::after_job(member, has_more, self.unconfirmed, now);
                    }
                }
            }
            // A member may have been paused, so one empty answer does not overrule a backlog.
            Finding::Empty(_) if search.member.is_some() && self.backlog > Some(0) => {
                self.backlog = self.backlog.map(|backlog| backlog / 2);
            }
            Finding::Empty(_) => {
                let ticks = match emptied {
                    Emptied::Now => self.ticks,
                    Emptied::AsItBegan => search.ticks,
                    Emptied::No => return,
                };
                self.await_confirmation(search, ticks, now);
                // A further tick may have been a job's first after all.
                let further = self.further.filter(|_| self.jobs == 0);
                let further = further.map(|it| it.last.min(search.began));
                self.further.take_if(|further| further.last < search.began);
                if let Some(further) = &mut self.further {
                    further.due = further.due.max(search.began + REST);
                    further.first = further.first.max(search.began);
                }
                if self.jobs == 0 && ticks > self.covered {
                    self.rest_until = Some(now + REST);
                }
                self.owed_since = self.owed_since.max(search.began);
                self.cover(ticks, search.began.min(self.last_tick), now);
                if let Some(ticked) = further.filter(|at| *at > self.last_tick) {
                    self.recheck_after(ticked, now);
                }
                self.pass_rechecks(search.began);
            }
            Finding::Conflict => {
                self.rest_until = Some(now + REST);
                let stays = |it: Unconfirmed| search.member.is_some_and(|by| !it.is_for(by));
                let is_new = !self.unconfirmed.is_some_and(stays);
                self.await_confirmation(search, search.ticks, now);
                if let Some(unconfirmed) = self.unconfirmed.as_mut().filter(|_| is_new) {
                    unconfirmed.due = unconfirmed.due.max(now + REST);
                }
                self.examined = self.examined.max(search.ticks);
                (self.run, self.backlog) = (0, None);
            }
            _ => {}
        }
    }

    /// For an answer with no job, to a search that began after `ticks`.
    fn await_confirmation(&mut self, search: Search, ticks: u64, now: Instant) {
        let Search { began, member, .. } = search;
        self.unconfirmed
            .take_if(|it| member.is_none_or(|member| it.is_for(member)));
        let owed = (ticks > self.covered).then_some(self.owed_since);
        let further = self.further.map(|it| it.first.min(began));
        // The last recheck then confirms the first.
        let recheck = self
            .recheck
            .filter(|at| (*at..self.last_rechecks[1]).contains(&began));
        let rechecked = recheck.map(|at| at - RECHECKS[0]);
        let first = [owed, further, rechecked].into_iter().flatten().min();
        if let (Some(member), Some(first)) = (member, first) {
            let last = self
                .further
                .map_or(self.last_tick, |it| it.last.max(self.last_tick));
            let ticked = first..=last.min(began);
            self.unconfirmed = Some(Unconfirmed::new(member, ticked, self.unconfirmed, now));
        }
    }

    /// Only an empty answer gives a manager the current revision, on whichever pod it was.
    pub fn on_current_poll(&mut self, now: Instant) {
        if self.covered < self.ticks {
            self.cover(self.ticks, self.last_tick, now);
        }
    }

    /// A recheck that is still to come keeps its time, since the polls that its tick woke will not wait.
    fn recheck_after(&mut self, ticked: Instant, now: Instant) {
        self.last_rechecks = RECHECKS.map(|after| ticked + after);
        let to_come = self.recheck.filter(|at| now < *at);
        self.recheck = to_come.into_iter().chain(self.last_rechecks).min();
    }

    /// For a search that left the queue empty. Returns whether a recheck was due as it began.
    fn pass_rechecks(&mut self, began: Instant) -> bool {
        let was_due = self.is_recheck_due(began);
        if was_due {
            self.recheck = self.last_rechecks.into_iter().find(|at| began < *at);
        }
        was_due
    }

    /// Whether the job that was just counted may be from before the ticks that are owed.
    fn is_untold(&self, waited: Option<Duration>, now: Instant) -> bool {
        now < self.born + CHECK_INTERVAL
            || self.jobs > self.ticks - self.covered
            || waited > Some(now - self.owed_since + CHECK_INTERVAL)
    }

    /// The last of `ticks` came no later than `ticked`.
    fn cover(&mut self, ticks: u64, ticked: Instant, now: Instant) {
        // While an earlier tick's job is missing, a job that was found may have been that one.
        let is_in_doubt = mem::take(&mut self.has_untold_job) || self.recheck.is_some();
        let explained = if is_in_doubt { 0 } else { self.jobs };
        if ticks > self.covered + explained || self.backlog > Some(0) {
            self.recheck_after(ticked, now);
        }
        self.covered = self.covered.max(ticks);
        (self.jobs, self.run, self.backlog, self.last_empty) = (0, 0, None, Some(now));
    }
}
