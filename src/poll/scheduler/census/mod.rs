//! Counts each set's idle managers, jobs and backlog, for whoever is on call. It decides nothing.
//!
//! Each job ticks every runner of a set, so the backlog follows the key of one of them: its *witness*.

mod backlog;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    num::NonZeroU32,
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use self::backlog::Estimate;
use super::{
    Scheduler,
    events::Finding,
    history::digest,
    polls::{Poll, PollId, Stage},
    runner::RunnerId,
};
use crate::telemetry::{OTHER_SETS, SetReport, runners::ShortToken};

const MOST_LABELS: usize = 100;
const LONGEST_LABEL: usize = 120;
/// When labels run out, a set that gets a job takes that of one that has had none for this long.
const QUIET: Duration = Duration::from_mins(15);
/// A set whose managers are all busy or dead sends no poll. After about this long GitLab stops ticking it.
const REMEMBERED: Duration = Duration::from_hours(2);

/// Never used twice, so that a poll may outlive the label under which it was counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LabelId(NonZeroU32);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Name {
    Listed(Arc<str>),
    Alone(ShortToken),
}

#[derive(Default)]
pub struct Census {
    ids: HashMap<Name, LabelId>,
    labelled: BTreeMap<LabelId, Entry>,
    last_id: u32,
    others: SetReport,
    last_other_job: Option<Instant>,
}

struct Entry {
    name: Name,
    report: SetReport,
    last_job: Option<Instant>,
    witness: Option<(RunnerId, Estimate)>,
    /// When it last had a poll or was listed.
    heard: Instant,
}

impl Name {
    /// A long one is cut, and ends in a digest that tells it from the others.
    fn label(&self) -> String {
        match self {
            Self::Alone(short) => short.text().unwrap_or_default().into(),
            Self::Listed(name) if name.len() <= LONGEST_LABEL => name.to_string(),
            Self::Listed(name) => {
                let digest = digest(name) as u32;
                let start = &name[..name.floor_char_boundary(LONGEST_LABEL - 12)];
                format!("{start}... {digest:08x}")
            }
        }
    }
}

impl Census {
    /// A poll that has just parked, or is about to stop being so.
    pub fn count(&mut self, poll: &Poll, is_in: bool) {
        let report = self.report_mut(poll.label);
        let count = match poll.rule {
            Some(_) => &mut report.ruled_managers,
            None => &mut report.idle_managers,
        };
        *count = if is_in { *count + 1 } else { *count - 1 };
    }

    fn report_mut(&mut self, label: Option<LabelId>) -> &mut SetReport {
        let entry = label.and_then(|label| self.labelled.get_mut(&label));
        entry.map_or(&mut self.others, |entry| &mut entry.report)
    }

    pub fn on_tick(&mut self, label: LabelId, now: Instant) {
        if let Some(estimate) = self.estimate(label) {
            estimate.on_tick(now);
        }
    }

    fn estimate(&mut self, label: LabelId) -> Option<&mut Estimate> {
        Some(&mut self.labelled.get_mut(&label)?.witness.as_mut()?.1)
    }

    fn find_or_add(&mut self, name: Name, now: Instant) -> Option<LabelId> {
        if let Some(label) = self.ids.get(&name) {
            return Some(*label);
        }
        if self.ids.len() == MOST_LABELS {
            return None;
        }
        let label = LabelId(NonZeroU32::new(self.last_id.checked_add(1)?)?);
        self.last_id += 1;
        self.ids.insert(name.clone(), label);
        let entry = Entry {
            report: SetReport {
                name: name.label(),
                ..SetReport::default()
            },
            name,
            last_job: None,
            witness: None,
            heard: now,
        };
        self.labelled.insert(label, entry);
        Some(label)
    }

    /// The label that `name` may take over.
    fn to_displace(&self, name: &Name, now: Instant) -> Option<LabelId> {
        if self.ids.len() < MOST_LABELS || self.ids.contains_key(name) {
            return None;
        }
        let (label, entry) = self.labelled.iter().min_by_key(|(_, it)| it.last_job)?;
        let is_quiet = entry.last_job.is_none_or(|at| at + QUIET <= now);
        is_quiet.then_some(*label)
    }
}

impl Scheduler {
    /// Sets with a label of their own, and last the sum of the others.
    pub fn sets(&self, now: Instant) -> Vec<SetReport> {
        let report = |entry: &Entry| SetReport {
            backlog: entry.witness.as_ref().map(|(_, queue)| queue.report(now)),
            seconds_since_job: entry.last_job.map(|at| (now - at).as_secs()),
            ..entry.report.clone()
        };
        let others = SetReport {
            name: OTHER_SETS.into(),
            seconds_since_job: self.census.last_other_job.map(|at| (now - at).as_secs()),
            ..self.census.others.clone()
        };
        let labelled = self.census.labelled.values().map(report);
        labelled.chain([others]).collect()
    }

    fn name_of(&self, runner: RunnerId) -> Option<Name> {
        let runner = &self.runners[runner];
        let short = runner.subject.token().map(|_| runner.short)?;
        let listed = self
            .roster
            .runners
            .get(&short)
            .and_then(|it| it.set.clone());
        let alone = short.text().map(|_| Name::Alone(short));
        listed.map(Name::Listed).or(alone)
    }

    /// Counts a poll that has just parked. Only a token that is known to be real gets a label.
    pub(super) fn count_parked(&mut self, id: PollId, now: Instant) {
        let Poll { runner, stage, .. } = self.polls[id];
        let is_real = self.runners[runner].is_proven();
        let label = self.name_of(runner).and_then(|name| match is_real {
            true => self.census.find_or_add(name, now),
            false => self.census.ids.get(&name).copied(),
        });
        self.polls[id].label = label;
        self.census.count(&self.polls[id], true);
        let Some(label) = label else { return };
        self.hear(label, runner, now);
        // Only an empty answer gives a manager the current revision, on whichever pod it was.
        if matches!(stage, Stage::Current { .. }) {
            self.call_witness(label, runner).on_empty(now);
        }
    }

    pub(super) fn count_answer(&mut self, runner: RunnerId, finding: &Finding, now: Instant) {
        let Some(name) = self.name_of(runner) else {
            return;
        };
        match *finding {
            Finding::Job {
                backlog, waited, ..
            } => {
                if let Some(quiet) = self.census.to_displace(&name, now) {
                    self.drop_label(quiet);
                }
                let label = self.census.find_or_add(name, now);
                let since_tick = label.and_then(|label| {
                    let entry = self.hear(label, runner, now);
                    entry.last_job = Some(now);
                    // With no count from GitLab, only a pod that has seen the queue empty can tell.
                    if backlog.is_none() && entry.witness.is_none() {
                        return None;
                    }
                    self.call_witness(label, runner).on_job(backlog, now)
                });
                if label.is_none() {
                    self.census.last_other_job = Some(now);
                }
                let report = self.census.report_mut(label);
                report.jobs += 1;
                if let Some(wait) = waited.or(since_tick) {
                    report.waits.add(wait);
                }
            }
            Finding::Empty(_) => {
                let label = self.census.ids.get(&name).copied();
                if let Some(estimate) = label.and_then(|label| self.census.estimate(label)) {
                    estimate.on_empty(now);
                }
            }
            _ => {}
        }
    }

    fn entry(&mut self, label: LabelId) -> &mut Entry {
        let entry = self.census.labelled.get_mut(&label);
        entry.expect("a label that was just looked up")
    }

    fn hear(&mut self, label: LabelId, runner: RunnerId, now: Instant) -> &mut Entry {
        if self.entry(label).report.tags.is_none() {
            let listed = self.roster.runners.get(&self.runners[runner].short);
            self.entry(label).report.tags = listed.map(|listed| listed.tags.to_vec());
        }
        let entry = self.entry(label);
        entry.heard = now;
        entry
    }

    /// The runner that was last heard of is the one that is surest to be ticked.
    fn call_witness(&mut self, label: LabelId, id: RunnerId) -> &mut Estimate {
        let (last, estimate) = self.entry(label).witness.take().unzip();
        if last != Some(id) {
            last.into_iter().for_each(|last| self.dismiss(last));
            self.dismiss(id);
            self.runners[id].witness_of = Some(label);
            self.keep_watching(id);
        }
        let witness = (id, estimate.unwrap_or_default());
        &mut self.entry(label).witness.insert(witness).1
    }

    /// Its set has no backlog until it has another witness.
    fn dismiss(&mut self, witness: RunnerId) {
        let label = self.runners[witness].witness_of.take();
        if let Some(entry) = label.and_then(|label| self.census.labelled.get_mut(&label)) {
            entry.witness = None;
        }
        self.touch(witness);
    }

    fn drop_label(&mut self, label: LabelId) {
        let Some(entry) = self.census.labelled.remove(&label) else {
            return;
        };
        self.census.ids.remove(&entry.name);
        self.census.others.idle_managers += entry.report.idle_managers;
        self.census.others.ruled_managers += entry.report.ruled_managers;
        if let Some((witness, _)) = entry.witness {
            self.dismiss(witness);
        }
    }

    /// A listed set shows even while none of its managers polls this pod. Half of the labels are left
    /// for others.
    pub(super) fn count_listed(&mut self, now: Instant) {
        let sharing = self.roster.runners.values().filter(|listed| listed.shares);
        let names: BTreeSet<_> = sharing.filter_map(|listed| listed.set.as_ref()).collect();
        for name in names.into_iter().take(MOST_LABELS / 2) {
            let label = self.census.find_or_add(Name::Listed(name.clone()), now);
            if let Some(entry) = label.and_then(|label| self.census.labelled.get_mut(&label)) {
                entry.heard = now;
            }
        }
    }

    /// Drops the labels of sets that are gone, and the witnesses that have left their sets.
    pub(super) fn sweep_census(&mut self, now: Instant) {
        let labels: Vec<_> = self.census.labelled.keys().copied().collect();
        for label in labels {
            let entry = &self.census.labelled[&label];
            let has_left = |id: &RunnerId| self.name_of(*id).as_ref() != Some(&entry.name);
            if entry.heard + REMEMBERED <= now {
                self.drop_label(label);
            } else if let Some(id) = entry.witness.as_ref().map(|(id, _)| *id).filter(has_left) {
                self.dismiss(id);
            }
        }
    }
}

#[cfg(test)]
mod tests;
