//! Whether one more poll may go to GitLab now.
//!
//! A search that hangs must not keep its place for good, or a frozen Puma would stop jobs long
//! after it was replaced. So while nothing is answered, one more poll goes each second, and an
//! answer frees the places of the hung searches that it overtook.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::Instant;

use super::{
    bound::Bound,
    events::Timing,
    line::Admission,
    polls::{PollId, Stage},
    trouble::{PROBE_INTERVAL, PodTrouble},
};
use crate::config::GateSettings;

const HUNG: Duration = Duration::from_secs(3);
/// For each of these that a poll has waited, the bound is at least one more. Pods may disagree on
/// how much of Puma's queue is theirs, and the strictest would otherwise hold all the waiting polls.
const WAIT_FOR_A_PLACE: Duration = Duration::from_secs(4);

pub struct Gate {
    pub settings: GateSettings,
    pub bound: Bound,
    /// The searches that have a place, by when they began.
    places: BTreeSet<(Instant, PollId)>,
    /// The last answer, or the moment from which a search has been waiting if that is later.
    silent_since: Option<Instant>,
    pub trouble: PodTrouble,
}

impl Gate {
    pub fn new(settings: GateSettings) -> Self {
        Self {
            settings,
            bound: Bound::default(),
            places: BTreeSet::new(),
            silent_since: None,
            trouble: PodTrouble::default(),
        }
    }

    fn ceiling(&self) -> Option<usize> {
        Some(self.settings.concurrency).filter(|ceiling| *ceiling > 0)
    }

    pub fn bound(&self) -> Option<usize> {
        self.ceiling().map(|ceiling| match self.settings.adaptive {
            true => self.bound.places(ceiling),
            false => ceiling,
        })
    }

    /// `recent` searches are not yet slow. Only they count towards the bound, while Puma answers.
    /// The next poll has `waited` so far.
    pub fn has_place(&self, recent: usize, waited: Duration, now: Instant) -> bool {
        let is_hung = self.hung_at().is_some_and(|at| at <= now);
        let counted = if is_hung { self.places.len() } else { recent };
        let least = 1 + waited.div_duration_f64(WAIT_FOR_A_PLACE) as usize;
        let has_place = self.ceiling().is_none_or(|most| self.places.len() < most)
            && self.bound().is_none_or(|bound| counted < bound.max(least));
        has_place || self.next_hang_probe().is_some_and(|at| at <= now)
    }

    /// Who may go next, given a place. GitLab may be failing only some runners, so those that it has
    /// not failed are tried one at a time. After a 429 that would silence each for a minute.
    pub fn admission(&self, recent: usize, now: Instant) -> Option<Admission> {
        match self.trouble.next_probe() {
            None => Some(Admission::InTurn),
            Some(at) if at <= now => Some(Admission::Probe),
            Some(_) => (recent == 0 && !self.trouble.is_throttled).then_some(Admission::Untried),
        }
    }

    /// After how long with no answer a search is taken to hang.
    fn patience(&self) -> Duration {
        HUNG.max(2 * self.bound.runtime())
    }

    pub fn silent_since(&self) -> Option<Instant> {
        self.silent_since.filter(|_| !self.places.is_empty())
    }

    fn hung_at(&self) -> Option<Instant> {
        Some(self.silent_since()? + self.patience())
    }

    fn next_hang_probe(&self) -> Option<Instant> {
        let (newest, _) = self.places.last()?;
        Some(self.hung_at()?.max(*newest + PROBE_INTERVAL))
    }

    /// When the gate may next open by itself.
    pub fn next_probe(&self, now: Instant) -> Option<Instant> {
        let probes = [self.trouble.next_probe(), self.next_hang_probe()];
        probes.into_iter().flatten().filter(|at| now < *at).min()
    }

    pub fn is_probing(&self) -> bool {
        self.trouble.is_on()
    }

    pub fn enter(&mut self, poll: PollId, now: Instant) {
        if self.places.is_empty() {
            self.silent_since = Some(now);
        }
        self.bound.on_forward(self.places.len(), now);
        self.places.insert((now, poll));
        self.trouble.on_forward(now);
    }

    pub fn leave(&mut self, poll: PollId, stage: &Stage) {
        if let Stage::Searching { began, .. } = *stage {
            self.places.remove(&(began, poll));
        }
    }

    /// `is_wanted` says whether polls are waiting for a place.
    pub fn on_answer(
        &mut self,
        began: Instant,
        timing: Option<Timing>,
        is_wanted: bool,
        now: Instant,
    ) {
        let Some(timing) = timing else {
            return;
        };
        self.silent_since = Some(now);
        let patience = self.patience();
        let is_overtaken =
            |(other, _): &(Instant, PollId)| *other < began && *other + patience <= now;
        while self.places.first().is_some_and(is_overtaken) {
            self.places.pop_first();
        }
        if let Some(ceiling) = self.ceiling() {
            let is_full = is_wanted && !self.trouble.is_on();
            self.bound.on_answer(timing, is_full, ceiling, now);
        }
    }
}
