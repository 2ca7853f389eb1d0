//! `paddock-bench fanout`: what each way of watching keys costs Redis as pods are added.
//!
//! Every design and pod count runs at the same time, each on a Redis of its own, under the same
//! runners and the same ticks. One more Redis gets the ticks and has no pods. Its figures are
//! subtracted, which leaves what the polls cost.

mod cost;
mod replay;
mod site;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use futures_util::future::try_join_all;
use tokio::time::{interval, sleep};

use crate::measure::Setup;
use crate::process::{Program, raise_descriptor_limit};
use crate::report::{Line, Panel, Readings, number, plot};
use crate::rig::{Backend, Speed};
use crate::{Token, runner_tokens};
use cost::Cost;
use site::{Design, Site};

/// A whole number of Paddock's re-reads and pings, and more than one cycle of polls.
const WINDOW_SECONDS: u64 = 60;
/// How often a runner is ticked, on average, while there are ticks.
const SECONDS_BETWEEN_TICKS: u64 = 100;
const TICK_SEED: u64 = 1;
/// Long enough for the subscriptions that ticks end to balance those that polls begin.
const WARM_UP_WINDOWS: u32 = 6;

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Runners, each with a token of its own
    #[arg(long, default_value_t = 10_000, value_parser = RangedU64ValueParser::<usize>::from(1..=1_000_000))]
    runners: usize,
    /// The pod counts to try
    #[arg(long, value_delimiter = ',', default_value = "1,4,16,64", value_parser = RangedU64ValueParser::<usize>::from(1..=64))]
    pods: Vec<usize>,
    /// Plot Redis's CPU to this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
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
    let paddock = args.setup.paddock()?;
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
    let tick_rate = number(runners as f64 / SECONDS_BETWEEN_TICKS as f64);
    let warm_up = stage.window() * WARM_UP_WINDOWS;
    eprintln!("ticking for {warm_up:.0?} before the first measure");
    for _ in 0..WARM_UP_WINDOWS {
        stage.measure("Warming up", Stage::tick).await?;
    }
    let title = format!("With {tick_rate} ticks a second");
    let ticking = stage.measure(&title, Stage::tick).await?;
    tables.add(ticking.table());

    eprintln!("taking every runner round the pods");
    stage.rest().await?;
    for site in &stage.sites {
        site.visit_every_pod(&stage.tokens).await?;
    }
    stage.rest().await?;
    let steady = stage.measure("Steady re-polling", Stage::rest).await?;
    tables.add(steady.table());
    let onset = stage.measure("The first minute of ticks after that", Stage::tick);
    tables.add(onset.await?.table());

    if let Some(path) = args.plot {
        plot(&path, &[steady.panel(), ticking.panel()])?;
    }
    tables.finish()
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
        window: impl AsyncFnOnce(&mut Self) -> Result<()>,
    ) -> Result<Window> {
        let polls_before: Vec<_> = self.sites.iter().map(Site::polls).collect();
        let (before, started) = (self.costs().await?, Instant::now());
        window(self).await?;
        let (after, seconds) = (
            self.costs().await?,
            self.speed.true_seconds(started.elapsed()),
        );

        let rate = |index: usize| (after[index] - before[index]) / seconds;
        let mut rows = Vec::new();
        for (index, site) in self.sites.iter().enumerate() {
            site.check().await?;
            rows.push(Row {
                design: site.design,
                pods: site.pod_count(),
                polls: (site.polls() - polls_before[index]) as f64 / seconds,
                cost: rate(index + 1) - rate(0),
                mib: (after[index + 1] - after[0]).mib_in_use,
            });
        }
        Ok(Window {
            title: title.to_owned(),
            control: rate(0),
            rows,
        })
    }

    async fn rest(&mut self) -> Result<()> {
        sleep(self.window()).await;
        Ok(())
    }

    async fn tick(&mut self) -> Result<()> {
        let gap = self.speed.seconds(SECONDS_BETWEEN_TICKS) / self.tokens.len() as u32;
        let mut turns = interval(gap);
        for _ in 0..self.window().div_duration_f64(gap) as u64 {
            turns.tick().await;
            let token = [self.tokens[self.ticked.usize(..self.tokens.len())].clone()];
            try_join_all(self.backends().map(|backend| backend.gitlab.tick(&token))).await?;
        }
        Ok(())
    }
}

/// Its costs are per second.
struct Window {
    title: String,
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
}

impl Window {
    fn table(&self) -> Readings {
        let mut table = Readings::new(format!("{}, per second", self.title), "Design and pods");
        for row in &self.rows {
            let subject = format!("{}, {}", row.design, row.pods);
            table.record(&subject, &[("Polls", row.polls)]);
            table.record(&subject, &row.cost.figures());
            let today = |other: &&Row| other.design == Design::PerPoll && other.pods == row.pods;
            if let Some(today) = self.rows.iter().find(today) {
                let ratio = row.cost.cpu_millis / today.cost.cpu_millis;
                table.record(&subject, &[("CPU ÷ per-poll replay", ratio)]);
            }
            table.record(&subject, &[("MiB held in Redis", row.mib)]);
        }
        table.record("No pods (subtracted above)", &self.control.figures());
        table
    }

    fn panel(&self) -> Panel {
        let line = |design: Design| Line {
            name: design.to_string(),
            points: (self.rows.iter().filter(|row| row.design == design))
                .map(|row| (row.pods as f64, row.cost.cpu_millis))
                .collect(),
        };
        Panel {
            title: self.title.clone(),
            x_label: "Pods",
            y_label: "Redis CPU, ms per second",
            lines: Design::ALL.map(line).into(),
        }
    }
}
