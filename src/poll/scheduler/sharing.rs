//! How many searches are owed to a runner with several managers, or to a set of runners.
//!
//! *Prompt* is kept here, and most of *Cheap*. Every job brings one tick, and a tick is *covered*
//! once a search that began after it has found the queue empty. Until then:
//!
//! - one search goes at a time, and one more for each job that is found while others wait;
//! - if that takes too long, one goes for each job that may still be waiting.
//!
//! A tick that yields no job is checked again, since the job may not have been visible yet. And in
//! a set one token's empty answer is confirmed by another's, since the list of runners may be wrong.

use std::time::Duration;

use tokio::time::Instant;

use super::{CHECK_INTERVAL, events::Finding, runner::RunnerId, waves::Waves};

/// How long a search that is unlikely to find a job is put off, so that ticks can gather: after one
/// that got nothing, after the last job that was ticked, and for the rest of a job's ticks.
const REST: Duration = Duration::from_millis(700);
/// With [`REST`], this is the second that Prompt allows on top of a manager's next check.
const OVERDUE: Duration = Duration::from_millis(300);
/// The first check comes while the polls that the tick woke are still parked. The last comes when
/// the last manager behind Workhorse would have searched.
const RECHECKS: [Duration; 2] = [Duration::from_secs(2), CHECK_INTERVAL];
const CONFIRMATION: Duration = Duration::from_millis(1400);
/// If recalled polls are not back by then, as many again are recalled. Too many cost GitLab nothing.
const RECALL_PATIENCE: Duration = Duration::from_millis(50);

pub struct Sharing {
    born: Instant,
    pub waves: Waves,
    /// One for each job.
    pub ticks: u64,
    covered: u64,
    last_tick: Instant,
    /// When the last two rounds of ticks began, the latest first. A manager's one search covers a round.
    rounds: [Option<Instant>; 2],
    /// The time of the oldest tick that is not covered, or an earlier one.
    owed_since: Instant,
    further: Option<Further>,
    last_empty: Option<Instant>,
    last_job: Option<Instant>,
    /// Since the last empty answer.
    jobs: u64,
    /// Those of them that came since the last 409, and the ticks that that search had begun after.
    run: u64,
    examined: u64,
    /// What the last of those jobs said was queued behind it.
    backlog: u64,
    rest_until: Option<Instant>,
    /// When the next of the [`RECHECKS`] is due, and the last.
    recheck: Option<Instant>,
    last_recheck: Instant,
    pub unconfirmed: Option<Unconfirmed>,
    /// Recalled polls that have yet to return, and when they are late.
    recalled: Option<(usize, Instant)>,
    /// Managers that were away with a job, and would not have searched meanwhile in any case.
    busy: u64,
}

/// Ticks that count as no new job, and that no empty search has yet begun after.
#[derive(Clone, Copy)]
struct Further {
    last: Instant,
    due: Instant,
}

/// An empty answer to one token of a set, which no other token's has confirmed.
#[derive(Clone, Copy)]
pub struct Unconfirmed {
    first: RunnerId,
    /// When the last job was ticked that it covered, unless its own token was ticked for that.
    missed: Option<Instant>,
    due: Instant,
}

/// A token of a set, and since when its revision has been known.
#[derive(Clone, Copy)]
pub struct Member {
    pub id: RunnerId,
    pub learnt: Option<Instant>,
}

impl Unconfirmed {
    /// A runner that has been paused is not ticked for a job, and is told of none.
    pub fn is_for(&self, member: Member) -> bool {
        member.id != self.first && member.learnt >= self.missed
    }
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
            ticks: 0,
            covered: 0,
            last_tick: now,
            rounds: [None; 2],
            owed_since: now,
            further: None,
            last_empty: None,
            last_job: None,
            jobs: 0,
            run: 0,
            examined: 0,
            backlog: 0,
            rest_until: None,
            recheck: None,
            last_recheck: now,
            unconfirmed: None,
            recalled: None,
            busy: 0,
        }
    }

    pub fn on_job_ticked(&mut self, now: Instant) {
        self.last_tick = now;
        self.tick(now);
    }

    /// For a tick that is likely one more for a job that has been counted.
    pub fn on_further_tick(&mut self, now: Instant) {
        let due = self.further.map_or(now + REST, |further| further.due);
        self.further = Some(Further { last: now, due });
    }

    fn tick(&mut self, now: Instant) {
        if !self.is_owed(now) {
            self.owed_since = now;
        }
        self.ticks += 1;
    }

    pub fn is_owed(&self, now: Instant) -> bool {
        self.is_job_owed() || self.is_check_due(now)
    }

    pub fn is_job_owed(&self) -> bool {
        self.covered < self.ticks
    }

    fn is_check_due(&self, now: Instant) -> bool {
        let checks = [self.recheck, self.further.map(|further| further.due)];
        checks.into_iter().flatten().any(|at| at <= now)
    }

    pub fn to_confirm(&self, now: Instant) -> Option<Unconfirmed> {
        self.unconfirmed.filter(|it| it.due <= now)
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
        self.run != self.uncovered() || self.backlog > 0
    }

    /// Until when the search that makes sure of no more jobs is put off. The manager that makes it
    /// is away until its next check, and would miss its share of the next jobs of a pipeline.
    fn pause_until(&self) -> Option<Instant> {
        let last_job = self
            .last_job
            .filter(|_| self.run > 0 && !self.expects_job());
        Some(last_job? + REST)
    }

    /// How many searches should be under way.
    fn wanted(&self, is_urgent: bool, can_confirm: bool, now: Instant) -> usize {
        let lasts = |until: Option<Instant>| until.is_some_and(|until| now < until);
        let is_paused = lasts(self.pause_until()) && !self.is_check_due(now);
        let is_owed = can_confirm || (self.is_owed(now) && !is_paused);
        if !is_owed || (lasts(self.rest_until) && !is_urgent) {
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
            true => untaken.max(self.backlog),
            false => untaken.min(self.run),
        };
        may_be_waiting.max(untold).max(1) as usize
    }

    /// Whether a stale poll of `member` that has just come could search. One that was recalled is
    /// urgent, and goes even if this pod wants none: the pod that recalled it may be making a check.
    pub fn has_use_for(
        &self,
        member: Member,
        under_way: usize,
        is_returning: bool,
        now: Instant,
    ) -> bool {
        let can_confirm = self.to_confirm(now).is_some_and(|it| it.is_for(member));
        let is_idle = self
            .last_empty
            .max(self.last_job)
            .is_none_or(|at| at + REST <= now);
        under_way < self.wanted(is_returning, can_confirm || (is_returning && is_idle), now)
    }

    pub fn on_searcher_found(&mut self) {
        if let Some((recalled, _)) = &mut self.recalled {
            *recalled = recalled.saturating_sub(1);
        }
    }

    /// How many spared polls to recall now. To be followed by [`Self::on_recalled`].
    pub fn recalls_due(&mut self, under_way: usize, can_confirm: bool, now: Instant) -> usize {
        let short = self
            .wanted(false, can_confirm, now)
            .saturating_sub(under_way);
        self.recalled.take_if(|_| short == 0);
        match self.recalled {
            Some((recalled, late)) if late <= now => short.max(recalled),
            Some((recalled, _)) => short.saturating_sub(recalled),
            None => short,
        }
    }

    pub fn is_recall_late(&self, now: Instant) -> bool {
        self.recalled.is_some_and(|(_, late)| late <= now)
    }

    pub fn on_recalled(&mut self, count: usize, now: Instant) {
        if count > 0 {
            let before = self.recalled.map_or(0, |(recalled, _)| recalled);
            self.recalled = Some((before + count, now + RECALL_PATIENCE));
        }
    }

    /// When [`Self::recalls_due`] may next change by itself.
    pub fn next_change(&self, now: Instant) -> Option<Instant> {
        let overdue = self.is_owed(now).then(|| self.overdue_at());
        let late = self.recalled.map(|(_, late)| late);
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
            Finding::Job { backlog, .. } => {
                self.busy += 1;
                self.rest_until = self.rest_until.map(|until| until.min(now));
                // An empty answer that overtook this one has already closed its account.
                if Some(search.began) >= self.last_empty {
                    self.last_job = Some(now);
                    // A job that came with no tick may have others behind it.
                    if self.covered == self.ticks {
                        self.tick(now);
                    }
                    (self.jobs, self.run, self.backlog) =
                        (self.jobs + 1, self.run + 1, backlog.unwrap_or(0));
                }
            }
            Finding::Empty(_) => {
                let ticks = match emptied {
                    Emptied::Now => self.ticks,
                    Emptied::AsItBegan => search.ticks,
                    Emptied::No => return,
                };
                let is_news = ticks > self.covered || self.further.is_some();
                self.unconfirmed
                    .take_if(|it| search.member.is_none_or(|member| it.is_for(member)));
                if let Some(member) = search.member.filter(|_| is_news) {
                    let ticked = Some(self.last_tick.min(search.began));
                    let earlier = self.unconfirmed;
                    self.unconfirmed = Some(Unconfirmed {
                        first: member.id,
                        missed: ticked
                            .filter(|_| member.learnt < ticked)
                            .or(earlier.and_then(|it| it.missed)),
                        due: earlier.map_or(now + CONFIRMATION, |it| it.due),
                    });
                }
                self.further.take_if(|further| further.last < search.began);
                if let Some(further) = &mut self.further {
                    further.due = further.due.max(search.began + REST);
                }
                if self.jobs == 0 && ticks > self.covered {
                    self.rest_until = Some(now + REST);
                }
                self.owed_since = self.owed_since.max(search.began);
                self.cover(ticks, search.began.min(self.last_tick), now);
                if self.recheck.is_some_and(|at| at <= search.began) {
                    self.recheck = Some(self.last_recheck).filter(|last| search.began < *last);
                }
            }
            Finding::Conflict => {
                self.rest_until = Some(now + REST);
                self.examined = self.examined.max(search.ticks);
                (self.run, self.backlog) = (0, 0);
            }
            _ => {}
        }
    }

    /// Only an empty answer gives a manager the current revision, on whichever pod it was.
    pub fn on_current_poll(&mut self, now: Instant) {
        if self.covered < self.ticks {
            self.cover(self.ticks, self.last_tick, now);
        }
    }

    /// The last of `ticks` came no later than `ticked`.
    fn cover(&mut self, ticks: u64, ticked: Instant, now: Instant) {
        // While an earlier tick's job is missing, a job that was found may have been that one.
        let explained = self.recheck.map_or(self.jobs, |_| 0);
        if ticks > self.covered + explained || self.backlog > 0 {
            (self.recheck, self.last_recheck) = (Some(ticked + RECHECKS[0]), ticked + RECHECKS[1]);
        }
        self.covered = self.covered.max(ticks);
        (self.jobs, self.run, self.backlog, self.last_empty) = (0, 0, 0, Some(now));
    }

    /// For a tick that was heard, which a key's first value is not.
    pub fn count_round(&mut self, now: Instant) {
        if self.rounds[0].is_none_or(|began| began + CHECK_INTERVAL <= now) {
            self.rounds = [Some(now), self.rounds[0]];
        }
    }

    /// Whether ticks come often enough for sparing to save searches, and not only put them off.
    pub fn can_save(&self, share_searches: Duration, now: Instant) -> bool {
        self.rounds[1].is_some_and(|began| now < began + share_searches)
    }

    /// Whether Workhorse would have made a second search for this manager by now, where Paddock
    /// makes only one: it was stale at its last check, and there has been a tick since.
    pub fn is_saving(&mut self, stale_since: Instant, now: Instant) -> bool {
        let is_repeat =
            stale_since + CHECK_INTERVAL <= now && now < self.last_tick + CHECK_INTERVAL;
        let is_busy = is_repeat && self.busy > 0;
        self.busy -= u64::from(is_busy);
        is_repeat && !is_busy
    }
}
