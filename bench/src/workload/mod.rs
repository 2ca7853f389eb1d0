//! The load of a busy GitLab: polling runners, arriving jobs, API calls and slow uploads.

mod api;
mod jobs;

pub use jobs::{register_like_runners, register_runners};

use std::iter::repeat_n;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use humantime::format_duration;
use indicatif::ProgressBar;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval};

use crate::fleet::{self, Counts, Fleet, Habits};
use crate::gitlab::JobId;
use crate::net::Target;
use crate::report::{Facts, Observed, Sample};
use crate::runner_tokens;

const MOST_JOBS_PER_SECOND: u32 = 1_000;
const LONGEST_CHECK_INTERVAL: Duration = Duration::from_secs(60);
const UPLOADERS: usize = 3;
const SAMPLES_PER_CHECK_INTERVAL: u32 = 3;
const SHORTEST_SAMPLE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub runners: usize,
    pub jobs_per_second: u32,
    pub check_interval: Duration,
    pub upload_duration: Duration,
    pub api_clients: usize,
}

impl Default for Shape {
    fn default() -> Self {
        Self {
            runners: 5_000,
            jobs_per_second: 10,
            check_interval: Duration::from_secs(3),
            upload_duration: Duration::from_secs(4),
            api_clients: 5,
        }
    }
}

impl Shape {
    pub fn validate(&self) -> Result<()> {
        ensure!(self.runners > 0, "--runners must be at least 1");
        ensure!(
            self.jobs_per_second <= MOST_JOBS_PER_SECOND,
            "--jobs-per-second must be at most {MOST_JOBS_PER_SECOND}"
        );
        ensure!(
            !self.check_interval.is_zero() && self.check_interval <= LONGEST_CHECK_INTERVAL,
            "--check-interval must be above 0 and at most {}",
            format_duration(LONGEST_CHECK_INTERVAL)
        );
        Ok(())
    }

    /// How long every runner takes to poll twice. A measure taken sooner shows the fleet's start.
    pub fn warm_up(&self) -> Duration {
        2 * self.check_interval
    }

    pub fn facts(&self) -> Facts {
        Facts::from([
            (
                "check interval".into(),
                format_duration(self.check_interval).to_string(),
            ),
            ("jobs per second".into(), self.jobs_per_second.to_string()),
            ("runners".into(), self.runners.to_string()),
        ])
    }
}

/// Where each kind of request goes.
#[derive(Clone, Debug)]
pub struct Routes {
    pub polls: Target,
    /// API calls, uploads and what running jobs report. Without it, jobs report to `control`, and
    /// there are no API calls or uploads.
    pub others: Option<Target>,
    /// The simulated GitLab's own routes.
    pub control: Target,
}

impl Routes {
    pub fn all_through(target: Target, control: Target) -> Self {
        Self {
            others: Some(target.clone()),
            polls: target,
            control,
        }
    }
}

/// The processes behind each runner's token.
#[derive(Clone, Copy, Debug)]
pub struct Managers {
    pub per_token: usize,
    pub habits: Habits,
}

impl Managers {
    pub fn per_token(per_token: usize) -> Self {
        let habits = Habits::default();
        Self { per_token, habits }
    }
}

pub struct Workload {
    shared: Arc<Shared>,
    fleet: Fleet,
    started: Instant,
}

struct Shared {
    shape: Shape,
    routes: Routes,
    seed: u64,
    api: Mutex<Counts>,
    queued: Mutex<Vec<(JobId, Instant)>>,
    stopping: watch::Sender<bool>,
}

impl Shared {
    /// Waits for `pause`, and says whether to go on afterwards.
    async fn go_on_after(&self, pause: impl Future) -> bool {
        let mut stopping = self.stopping.subscribe();
        tokio::select! {
            biased;
            _ = stopping.wait_for(|stopping| *stopping) => false,
            _ = pause => true,
        }
    }
}

impl Workload {
    /// Starts the runners, which GitLab must know from [`register_runners`].
    ///
    /// Jobs are queued through `control`, and all else goes to `target`.
    pub fn start(target: Target, control: Target, shape: Shape) -> Self {
        Self::start_with(
            Routes::all_through(target, control),
            shape,
            Managers::per_token(1),
        )
    }

    pub fn start_with(routes: Routes, shape: Shape, managers: Managers) -> Self {
        let Managers { per_token, habits } = managers;
        let options = fleet::Options {
            check_interval: shape.check_interval,
            job_duration: shape.check_interval / 3,
        };
        let tokens = runner_tokens(shape.runners).flat_map(|token| repeat_n(token, per_token));
        let job_target = routes.others.as_ref().unwrap_or(&routes.control).clone();
        let fleet = Fleet::start_split(routes.polls.clone(), job_target, tokens, options, habits);
        let shared = Arc::new(Shared {
            shape,
            routes,
            seed: habits.seed,
            api: Mutex::default(),
            queued: Mutex::default(),
            stopping: watch::Sender::new(false),
        });
        Self {
            shared,
            fleet,
            started: Instant::now(),
        }
    }

    /// The position on the timeline.
    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn fleet(&self) -> &Fleet {
        &self.fleet
    }

    /// Adds jobs and API traffic for as long as `scenario` runs, lets them finish, and reports.
    ///
    /// `parked` counts the parked polls for the timeline, if anything can.
    pub async fn observe<T>(
        &self,
        progress: &ProgressBar,
        parked: impl AsyncFn() -> Option<u64>,
        scenario: impl Future<Output = Result<T>>,
    ) -> Result<(T, Observed)> {
        let run = async {
            let mut traffic = JoinSet::new();
            traffic.spawn(jobs::feed(self.shared.clone()));
            if let Some(target) = &self.shared.routes.others {
                let shared = || self.shared.clone();
                traffic.extend(
                    (0..self.shared.shape.api_clients)
                        .map(|_| api::browse(shared(), target.clone())),
                );
                traffic.extend((0..UPLOADERS).map(|_| api::upload(shared(), target.clone())));
            }
            let outcome = scenario.await?;
            self.shared.stopping.send_replace(true);
            traffic
                .join_all()
                .await
                .into_iter()
                .collect::<Result<()>>()?;
            anyhow::Ok((outcome, jobs::settle(&self.shared, &self.fleet).await?))
        };

        let mut timeline = Timeline::default();
        let sample = async {
            let period = (self.shared.shape.check_interval / SAMPLES_PER_CHECK_INTERVAL)
                .max(SHORTEST_SAMPLE);
            let mut ticks = interval(period);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                timeline.record(self, parked().await);
                progress.set_message(timeline.summary());
            }
        };
        let (outcome, ledger) = tokio::select! {
            result = run => result?,
            never = sample => never,
        };

        timeline.record(self, parked().await);
        let observed = Observed {
            polls: timeline.polls,
            other_requests: timeline.other_requests,
            jobs: ledger,
            timeline: timeline.samples,
        };
        Ok((outcome, observed))
    }
}

#[derive(Default)]
struct Timeline {
    polls: Counts,
    other_requests: Counts,
    samples: Vec<Sample>,
}

impl Timeline {
    fn record(&mut self, workload: &Workload, parked: Option<u64>) {
        let before = self.all_requests();
        let tally = workload.fleet.tally();
        self.polls = tally.polls;
        self.other_requests = tally.job_calls + &*workload.shared.api.lock();
        self.samples.push(Sample {
            at: workload.elapsed().into(),
            open_polls: tally.open_polls,
            parked,
            requests: self.all_requests().since(&before),
        });
    }

    fn all_requests(&self) -> Counts {
        self.polls.clone() + &self.other_requests
    }

    fn summary(&self) -> String {
        let waiting = self.samples.last().map_or(0, Sample::waiting_polls);
        let requests = self.all_requests();
        format!(
            "{waiting} polls waiting, {} requests, {} failed",
            requests.total(),
            requests.failed()
        )
    }
}
