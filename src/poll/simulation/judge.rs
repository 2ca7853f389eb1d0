//! The guarantees of the manual, as seen from outside the pods.

use std::{collections::HashMap, fmt, time::Duration};

use super::{
    fleet::{Manager, Request},
    gitlab::{GitLab, Reply, Value},
    scenario::{Fault, Lag, Scenario, Shape, ms},
};
use crate::{
    config::{PollSettings, Restraint},
    poll::scheduler::{Verdict, Waking},
    telemetry::Outcome,
};

const PROMPT: Duration = Duration::from_secs(4);
const RECOVERY: Duration = Duration::from_secs(5);
const FREED: Duration = Duration::from_secs(3);
/// The errors after which a runner only probes.
const FIRST_FAILURES: usize = 2;
/// The tokens whose errors a pod takes for a fault of all GitLab.
const FAILING_TOKENS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guarantee {
    Prompt,
    Fair,
    Cheap,
    NoWarmUp,
    Recovers,
    FreesTheRunner,
    Invariant,
}

pub struct Breach {
    pub guarantee: Guarantee,
    what: String,
    /// What last happened to the runner concerned.
    pub trace: Vec<String>,
}

impl Breach {
    pub fn unless(holds: bool, guarantee: Guarantee, what: String) -> Result<(), Self> {
        let trace = Vec::new();
        holds.then_some(()).ok_or(Self {
            guarantee,
            what,
            trace,
        })
    }
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} is broken: {}", self.guarantee, self.what)
    }
}

pub struct Judge<'a> {
    scenario: &'a Scenario,
    pub breach: Option<Breach>,
    /// Kept only while a failed seed is repeated.
    pub notes: Option<Vec<(Duration, usize, String)>>,
    /// For each manager: since when it has been asking, with no job, error or hang in between.
    polling_since: Vec<Option<Duration>>,
    /// For each manager: when the poll that it has open, with its recalls, was first parked.
    parked_since: Vec<Option<Duration>>,
    /// For each runner that has been queued and not yet forwarded.
    owed_since: Vec<Option<Duration>>,
    /// For each manager: when GitLab last told it 409.
    conflicts: Vec<Duration>,
    /// For each manager: the revision in GitLab's last empty answer, which a pod may still hold.
    told: Vec<Option<Value>>,
    queues: HashMap<usize, Queue>,
    /// By pod and runner: the polls that were sent while GitLab answered 500.
    failed: HashMap<(usize, usize), usize>,
}

/// What one pod has queued.
#[derive(Default)]
struct Queue {
    real: Vec<Queued>,
    /// Its searches since the last for a made-up token.
    real_run: usize,
}

struct Queued {
    manager: usize,
    runner: usize,
    /// The searches that have gone since its runner had one.
    passed: usize,
}

impl<'a> Judge<'a> {
    pub fn new(scenario: &'a Scenario) -> Self {
        Self {
            scenario,
            breach: None,
            notes: None,
            polling_since: vec![None; scenario.managers()],
            parked_since: vec![None; scenario.managers()],
            owed_since: vec![None; scenario.runners.len()],
            conflicts: vec![Duration::ZERO; scenario.managers()],
            told: vec![None; scenario.managers()],
            queues: HashMap::new(),
            failed: HashMap::new(),
        }
    }

    pub fn note(&mut self, now: Duration, runner: usize, what: impl FnOnce() -> String) {
        if let Some(notes) = &mut self.notes {
            notes.push((now, runner, what()));
        }
    }

    fn fail(&mut self, guarantee: Guarantee, runner: usize, what: String) {
        let notes = self.notes.iter().flatten();
        let notes = notes.filter(|(_, about, _)| *about == runner);
        let mut trace: Vec<_> = notes
            .rev()
            .take(60)
            .map(|(at, _, what)| format!("{at:10.3?} {what}"))
            .collect();
        trace.reverse();
        self.breach.get_or_insert(Breach {
            guarantee,
            what,
            trace,
        });
    }

    /// The time from which any fault that has begun by `now` is to be over and done with.
    fn recovered_at(&self, runner: usize, now: Duration) -> Duration {
        let fault = self.scenario.fault_for(runner);
        let fault = fault.filter(|(_, span)| span.start <= now);
        fault.map_or(Duration::ZERO, |(_, span)| span.end + RECOVERY)
    }

    /// A pod that has seen several tokens fail tries the others one at a time, until the fault is over.
    fn after_others_are_tried(&self, due: Duration, now: Duration) -> Duration {
        let Scenario {
            failing, search, ..
        } = *self.scenario;
        match failing >= FAILING_TOKENS {
            true => (self.recovered_at(0, now)).clamp(due, due + search * failing as u32),
            false => due,
        }
    }

    pub fn on_send(&mut self, manager: usize, now: Duration) {
        self.polling_since[manager].get_or_insert(now);
    }

    pub fn on_served(&mut self, request: Request, reply: Reply, now: Duration) {
        let Some(manager) = request.manager else {
            return;
        };
        self.note(now, request.runner, || {
            format!("GitLab tells manager {manager}: {reply:?}")
        });
        if let Reply::NoJob(value) = reply {
            self.told[manager] = value;
        }
        if reply == Reply::Conflict {
            self.conflicts[manager] = now;
        }
        if matches!(reply, Reply::Job { .. } | Reply::Throttled | Reply::Error) {
            self.polling_since[manager] = None;
        }
    }

    /// Prompt and Recovers.
    pub fn inspect(&mut self, gitlab: &GitLab, managers: &[Manager], now: Duration) {
        let scenario = self.scenario;
        // The longest search, Redis, and the way of a recall and of the poll.
        let slack = scenario.search * 3 / 2 + ms(10) + 3 * scenario.distance;
        for (number, manager) in managers.iter().enumerate() {
            let suits = |job: &&usize| scenario.jobs[**job].tag == manager.shape.tag;
            let (Some(&job), Some(polling)) = (
                gitlab.pending.iter().find(suits),
                self.polling_since[number],
            ) else {
                continue;
            };
            if scenario.is_paused(manager.runner, now) || scenario.has_vanished(number, now) {
                continue;
            }
            // GitLab itself hides a job from a manager that it has told there is none.
            let ticked = gitlab.ticks[&(job, manager.runner)];
            let is_told = self.told[number].is_some_and(|seen| gitlab.ends[seen] > ticked);
            if is_told && matches!(scenario.lag, Lag::Empty(_)) {
                continue;
            }
            let exception = match scenario.rule_for(manager.runner) {
                Some(Restraint::Hold) => continue,
                Some(Restraint::Delay(delay)) => delay,
                None if scenario.is_edited(manager.runner) => {
                    PollSettings::default().share_searches
                }
                None => Duration::ZERO,
            };
            let due = gitlab.visible_at(job).max(ticked).max(polling) + PROMPT;
            let (guarantee, due) = match self.recovered_at(manager.runner, now) {
                recovered if recovered > due => (Guarantee::Recovers, recovered),
                _ => (Guarantee::Prompt, self.after_others_are_tried(due, now)),
            };
            if now > due + exception + slack {
                let created = scenario.jobs[job].created;
                let what = format!(
                    "at {now:.1?}, job {job} of {created:.1?} waits while manager {number} polls"
                );
                self.fail(guarantee, manager.runner, what);
            }
        }
    }

    /// Frees the runner, and the bound on how long a manager is spared.
    pub fn on_verdict(
        &mut self,
        pod: usize,
        request: Request,
        verdict: Verdict,
        gitlab: &GitLab,
        now: Duration,
    ) {
        let Request {
            manager: Some(manager),
            runner,
            seen,
            ..
        } = request
        else {
            return;
        };
        self.note(now, runner, || {
            format!("pod {pod} tells manager {manager}, at {seen:?}: {verdict:?}")
        });
        // A pod that stops forwards nothing more, so the manager begins again with another.
        if verdict == Verdict::Release(Outcome::Drained) {
            self.polling_since[manager] = self.polling_since[manager].map(|_| now);
        }
        let queued = &mut self.queues.entry(pod).or_default().real;
        queued.retain(|other| other.manager != manager);
        if matches!(verdict, Verdict::Queue(_)) && seen.is_some() {
            queued.push(Queued {
                manager,
                runner,
                passed: 0,
            });
            self.owed_since[runner].get_or_insert(now);
        } else if verdict == Verdict::Release(Outcome::Spared)
            || self.scenario.shape != Shape::Crowded
        {
            self.owed_since[runner] = None;
        }
        self.check_turn(runner, now);

        let parked_since = match verdict {
            Verdict::Park => Some(*self.parked_since[manager].get_or_insert(now)),
            Verdict::Wake(Waking::Recall(_)) => self.parked_since[manager],
            _ => self.parked_since[manager].take(),
        };
        // Expiry publishes nothing, so Workhorse would not have released the poll for it.
        let ticked = seen
            .map(|seen| gitlab.ends[seen])
            .filter(|end| *end < Duration::from_hours(1));
        let (Some(parked_since), Some(ticked)) = (parked_since, ticked) else {
            return;
        };
        if self.scenario.rule_for(runner).is_some() {
            return;
        }
        let stale_since = ticked.max(self.recovered_at(runner, now));
        if now > stale_since.max(parked_since) + FREED {
            let what =
                format!("manager {manager}, parked at {parked_since:.1?}, is held until {now:.1?}");
            self.fail(Guarantee::FreesTheRunner, runner, what);
        }
        if verdict == Verdict::Park
            && now
                > stale_since.max(self.conflicts[manager])
                    + PollSettings::default().share_searches
                    + ms(500)
        {
            let what = format!(
                "manager {manager} is still spared at {now:.1?} for a tick at {ticked:.1?}"
            );
            self.fail(Guarantee::Prompt, runner, what);
        }
    }

    /// Fair, by the clock.
    fn check_turn(&mut self, runner: usize, now: Duration) {
        let scenario = self.scenario;
        let round = scenario.search * scenario.runners.len() as u32 / scenario.threads as u32;
        let since = self.owed_since[runner].filter(|_| scenario.shape == Shape::Crowded);
        if let Some(since) = since.filter(|since| now > *since + 2 * round + PROMPT) {
            let what = format!(
                "runner {runner} waits from {since:.1?} to {now:.1?}, with rounds of {round:.1?}"
            );
            self.fail(Guarantee::Fair, runner, what);
        }
    }

    /// Cheap, for polls that GitLab fails: it is probed, and not stampeded.
    fn check_probe(&mut self, pod: usize, runner: usize, now: Duration) {
        let fault = self.scenario.fault_for(runner);
        let Some((Fault::Errors, span)) = fault.filter(|(_, span)| span.contains(&now)) else {
            return;
        };
        let failed = self.failed.entry((pod, runner)).or_default();
        *failed += 1;
        let at_once = self.scenario.runners[runner].managers;
        let probes = (now - span.start).as_secs() as usize;
        if *failed > FIRST_FAILURES + at_once + probes {
            let what = format!("by {now:.1?}, pod {pod} has sent {failed} polls that fail");
            self.fail(Guarantee::Cheap, runner, what);
        }
    }

    /// Fair, by the count of turns.
    pub fn on_forward(&mut self, pod: usize, request: Request, is_serving: bool, now: Duration) {
        self.check_probe(pod, request.runner, now);
        let Queue { real, real_run } = self.queues.entry(pod).or_default();
        real.retain(|other| Some(other.manager) != request.manager);
        let is_too_soon = !real.is_empty() && *real_run < 3;
        *real_run = request.manager.map_or(0, |_| *real_run + 1);
        for other in real.iter_mut() {
            other.passed = if other.runner == request.runner {
                0
            } else {
                other.passed + 1
            };
        }
        let most = 2 * self.scenario.runners.len();
        let is_crowded = self.scenario.shape == Shape::Crowded;
        if let Some(&Queued { runner, .. }) =
            real.iter().find(|other| is_crowded && other.passed > most)
        {
            self.fail(
                Guarantee::Fair,
                runner,
                format!("at {now:.1?}, pod {pod} has passed runner {runner} over {most} times"),
            );
        }
        if !is_serving {
            self.fail(
                Guarantee::Invariant,
                request.runner,
                format!("pod {pod} forwards as it drains"),
            );
        } else if self.scenario.rule_for(request.runner) == Some(Restraint::Hold) {
            self.fail(
                Guarantee::Invariant,
                request.runner,
                format!("pod {pod} forwards a poll that is held"),
            );
        } else if request.manager.is_some() {
            self.check_turn(request.runner, now);
            self.owed_since[request.runner] = None;
        } else if is_too_soon {
            let what = format!(
                "at {now:.1?}, pod {pod} gives made-up tokens over a quarter of its searches"
            );
            self.fail(Guarantee::Fair, 0, what);
        }
    }

    pub fn on_end(&self, leftovers: usize) -> Result<(), Breach> {
        Breach::unless(
            leftovers == 0,
            Guarantee::Invariant,
            "a pod keeps something for good".into(),
        )
    }
}
