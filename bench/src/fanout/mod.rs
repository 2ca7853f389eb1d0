//! `paddock-bench fanout`: what Paddock and Workhorse cost Redis as pods are added.
//!
//! Every design and pod count runs at the same time, each on a Redis of its own, under the same
//! runners and the same ticks. One more Redis gets the ticks and has no pods. Its figures are
//! subtracted, which leaves what the polls cost.

mod cost;
mod leaving;
mod replay;
mod site;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use futures_util::future::try_join_all;
use tokio::time::{interval, sleep};

use crate::measure::Setup;
use crate::process::{Pod, Program, Signal, raise_descriptor_limit};
use crate::report::{Readings, number, percentile};
use crate::rig::{Backend, Proxy, Speed};
use crate::{Token, runner_tokens};
use cost::Cost;
use site::{Design, Site};

/// A whole number of Paddock's re-reads and pings, and more than one cycle of polls.
const WINDOW_SECONDS: u64 = 60;
/// How often a runner is ticked, on average, while there are ticks.
const SECONDS_BETWEEN_TICKS: u64 = 100;
const TICK_SEED: u64 = 1;
/// Long enough for every runner to have polled, and every pod to have used up its quiet start.
const WARM_UP_WINDOWS: u32 = 2;
const RATIO: &str = "CPU ÷ Workhorse's";
const MEMORY: &str = "MiB held in Redis";

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Runners, each with a token of its own
    #[arg(long, default_value_t = 10_000, value_parser = RangedU64ValueParser::<usize>::from(1..=1_000_000))]
    runners: usize,
    /// The pod counts to try
    #[arg(long, value_delimiter = ',', default_value = "1,4,16,64", value_parser = RangedU64ValueParser::<usize>::from(1..=64))]
    pods: Vec<usize>,
    /// What Paddock answers a poll that a tick wakes
    #[arg(long, default_value = "recall", value_parser = ["recall", "release"])]
    on_wake: String,
    #[command(flatten)]
    speed: Speed,
    #[command(flatten)]
    setup: Setup,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    raise_descriptor_limit()?;
    let Args { runners, speed, .. } = args;
    let title = format!("Redis under {} runners, {speed}", number(runners as f64));
    let mut tables = args.setup.begin(&title, &[Program::REDIS], &[])?;
    println!("{title}\n");

    let tokens: Vec<_> = runner_tokens(runners).collect();
    let control = Backend::start(Default::default()).await?;
    control.gitlab.tick(&tokens).await?;
    // A connection is opened at the start, and its runners may take a whole poll to come.
    let config = format!(
        "threads = 1\nlimits.parked_polls = {}\ntimeouts.header = '5m'\n",
        2 * runners
    );
    let paddock = Pod::launch(args.setup.paddock()?)
        .args(["--on-wake", &args.on_wake, "--access-log=off"])
        .config(config + &speed.paddock_config());
    let paddock = Proxy::Paddock(paddock);
    let mut sites = Vec::new();
    for design in Design::ALL {
        for &pods in &args.pods {
            sites.push(Site::start(design, pods, &tokens, &paddock, speed).await?);
        }
    }

    let mut stage = Stage {
        control,
        sites,
        speed,
        tokens,
        ticked: fastrand::Rng::with_seed(TICK_SEED),
    };
    let warm_up = stage.window() * WARM_UP_WINDOWS;
    eprintln!("polling for {warm_up:.0?} before the first measure");
    sleep(warm_up).await;
    let steady = stage.measure("With no ticks", Stage::rest).await?;
    tables.add(steady.table());
    let onset = stage.measure("In the first minute of ticks", Stage::tick);
    let onset = onset.await?;
    tables.add(onset.table());
    let tick_rate = number(runners as f64 / SECONDS_BETWEEN_TICKS as f64);
    let title = format!("With {tick_rate} ticks a second");
    let ticking = stage.measure(&title, Stage::tick).await?;
    tables.add(ticking.table());
    tables.add(worst([&steady, &onset, &ticking]));
    tables.add(stage.stop_pods().await?);
    tables.finish()
}

fn worst(windows: [&Window; 3]) -> Readings {
    let mut table = Readings::new("The worst at any number of pods", "Design");
    for design in [Design::PaddockHashed, Design::PaddockRoundRobin] {
        let (mut ratio, mut mib): (f64, f64) = (0.0, 0.0);
        for window in windows {
            for row in window.rows.iter().filter(|row| row.design == design) {
                (ratio, mib) = (ratio.max(window.ratio(row)), mib.max(row.mib));
            }
        }
        table.record(design, &[(RATIO, ratio), (MEMORY, mib)]);
    }
    table
}

struct Stage {
    control: Backend,
    sites: Vec<Site>,
    speed: Speed,
    tokens: Vec<Token>,
    /// Draws the runners to tick.
    ticked: fastrand::Rng,
}

impl Stage {
    fn window(&self) -> Duration {
        self.speed.seconds(WINDOW_SECONDS)
    }

    fn backends(&self) -> impl Iterator<Item = &Backend> {
        [&self.control]
            .into_iter()
            .chain(self.sites.iter().map(|site| &site.backend))
    }

    async fn costs(&self) -> Result<Vec<Cost>> {
        try_join_all(self.backends().map(|backend| Cost::so_far(&backend.redis))).await
    }

    async fn measure(
        &mut self,
        title: &str,
        window: impl AsyncFnOnce(&mut Self) -> Result<u64>,
    ) -> Result<Window> {
        let polls_before: Vec<_> = self.sites.iter().map(Site::polls).collect();
        let (before, started) = (self.costs().await?, Instant::now());
        let ticks = window(self).await?;
        let (after, seconds) = (
            self.costs().await?,
            self.speed.true_seconds(started.elapsed()),
        );

        let rate = |index: usize| (after[index] - before[index]) / seconds;
        let mut rows = Vec::new();
        for (index, site) in self.sites.iter().enumerate() {
            site.check().await?;
            let waits = site.take_waits().into_iter();
            rows.push(Row {
                design: site.design,
                pods: site.pod_count(),
                polls: (site.polls() - polls_before[index]) as f64 / seconds,
                cost: rate(index + 1) - rate(0),
                mib: (after[index + 1] - after[0]).mib_in_use,
                waits: waits.map(|wait| self.speed.true_millis(wait)).collect(),
            });
        }
        Ok(Window {
            title: title.to_owned(),
            ticks: ticks as f64 / seconds,
            control: rate(0),
            rows,
        })
    }

    async fn rest(&mut self) -> Result<u64> {
        sleep(self.window()).await;
        Ok(0)
    }

    /// Returns how many ticks it made. On a busy machine they take longer than a window.
    async fn tick(&mut self) -> Result<u64> {
        let gap = self.speed.seconds(SECONDS_BETWEEN_TICKS) / self.tokens.len() as u32;
        let mut turns = interval(gap);
        let ticks = self.window().div_duration_f64(gap) as u64;
        for _ in 0..ticks {
            turns.tick().await;
            let runner = self.ticked.usize(..self.tokens.len());
            let token = &self.tokens[runner..=runner];
            let sites = try_join_all(self.sites.iter().map(|site| site.tick(runner, token)));
            tokio::try_join!(self.control.gitlab.tick(token), sites)?;
        }
        Ok(ticks)
    }

    /// With one pod, the two routes are the same, so each has its pod leave in one of the two ways.
    async fn stop_pods(mut self) -> Result<Readings> {
        let title = "The longest that Redis is blocked by a pod that leaves, ms";
        let mut table = Readings::new(title, "Design and pods");
        self.sites.retain(|site| site.design != Design::Workhorse);
        for site in self.sites {
            let mut ways = [("Drained", Signal::TERM), ("Killed", Signal::KILL)];
            if site.design == Design::PaddockRoundRobin {
                ways.reverse();
            }
            let subject = format!("{}, {}", site.design, site.pod_count());
            for (pod, (way, signal)) in site.pods().zip(ways) {
                let millis = leaving::longest_block(&site.backend.redis, pod, signal).await?;
                table.record(&subject, &[(way, millis)]);
            }
        }
        Ok(table)
    }
}

/// Its costs are per second.
struct Window {
    title: String,
    ticks: f64,
    control: Cost,
    rows: Vec<Row>,
}

struct Row {
    design: Design,
    pods: usize,
    polls: f64,
    cost: Cost,
    /// Redis's memory at the end of the window.
    mib: f64,
    /// From each tick to its search, in ms.
    waits: Vec<f64>,
}

impl Window {
    fn ratio(&self, row: &Row) -> f64 {
        let is_peer = |other: &&Row| other.design == Design::Workhorse && other.pods == row.pods;
        let peer = self.rows.iter().find(is_peer);
        peer.map_or(f64::NAN, |peer| row.cost.cpu_millis / peer.cost.cpu_millis)
    }

    fn table(&self) -> Readings {
        let mut table = Readings::new(format!("{}, per second", self.title), "Design and pods");
        for row in &self.rows {
            let subject = format!("{}, {}", row.design, row.pods);
            table.record(&subject, &[("Polls", row.polls)]);
            table.record(&subject, &row.cost.figures());
            table.record(&subject, &[(RATIO, self.ratio(row)), (MEMORY, row.mib)]);
            for (figure, percent) in [
                ("Tick to search p50, ms", 50.0),
                ("p90, ms", 90.0),
                ("Longest, ms", 100.0),
            ] {
                if let Some(wait) = percentile(&row.waits, percent) {
                    table.record(&subject, &[(figure, wait)]);
                }
            }
        }
        let control = "No pods (subtracted above)";
        table.record(control, &[("Ticks", self.ticks)]);
        table.record(control, &self.control.figures());
        table
    }
}
