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

use crate::measure::{Backend, Line, Panel, Programs, Readings, Speed, number, plot};
use crate::process::{Program, raise_descriptor_limit};
use crate::{Token, runner_tokens};
use cost::Cost;
use site::{Design, Site};

/// A whole number of Paddock's re-reads and pings, and more than one cycle of polls.
const WINDOW_SECONDS: u64 = 60;
/// How often a runner is ticked, on average, in the second window.
const SECONDS_BETWEEN_TICKS: u64 = 100;
const TICK_SEED: u64 = 1;

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Runners, each with a token of its own
    #[arg(long, default_value_t = 10_000, value_parser = RangedU64ValueParser::<usize>::from(1..=1_000_000))]
    runners: usize,
    /// The pod counts to try
    #[arg(long, value_delimiter = ',', default_value = "1,4,16", value_parser = RangedU64ValueParser::<usize>::from(1..=64))]
    pods: Vec<usize>,
    /// Plot Redis's CPU to this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    speed: Speed,
    #[command(flatten)]
    programs: Programs,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    raise_descriptor_limit()?;
    let Args { runners, speed, .. } = args;
    println!("{}", args.programs.describe(&[Program::REDIS], &[])?);
    println!("{} runners, {speed}\n", number(runners as f64));

    let tokens: Vec<_> = runner_tokens(runners).collect();
    let control = Backend::start(Default::default()).await?;
    control.gitlab.tick(&tokens).await?;
    let paddock = args.programs.paddock()?;
    let mut sites = Vec::new();
    for design in Design::ALL {
        for &pods in &args.pods {
            sites.push(Site::start(design, pods, &tokens, &paddock, speed).await?);
        }
    }

    // Under round robin, subscriptions pile up until the first of them stop lingering.
    let window = speed.seconds(WINDOW_SECONDS);
    let warm_up = speed.linger() + window;
    eprintln!(
        "warming up for {warm_up:.0?}, then measuring for {:.0?}",
        window * 2
    );
    let warm = Instant::now() + warm_up;
    while Instant::now() < warm {
        sleep(window / 4).await;
        try_join_all(sites.iter_mut().map(Site::check)).await?;
    }

    let mut stage = Stage {
        control,
        sites,
        speed,
    };
    let steady = stage.measure("Steady re-polling", async |_| {
        sleep(window).await;
        Ok(())
    });
    let steady = steady.await?;
    let tick_rate = runners as f64 / SECONDS_BETWEEN_TICKS as f64;
    let title = format!("With {} ticks a second", number(tick_rate));
    let ticking = stage.measure(&title, async |stage| stage.tick(&tokens, window).await);
    let ticking = ticking.await?;

    println!("{}\n{}", steady.table(), ticking.table());
    if let Some(path) = args.plot {
        plot(&path, &[steady.panel(), ticking.panel()])?;
    }
    Ok(ExitCode::SUCCESS)
}

struct Stage {
    control: Backend,
    sites: Vec<Site>,
    speed: Speed,
}

impl Stage {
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
        window: impl AsyncFnOnce(&Self) -> Result<()>,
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
        for (index, site) in self.sites.iter_mut().enumerate() {
            site.check().await?;
            rows.push(Row {
                design: site.design,
                pods: site.pod_count(),
                polls: (site.polls() - polls_before[index]) as f64 / seconds,
                cost: rate(index + 1) - rate(0),
            });
        }
        Ok(Window {
            title: title.to_owned(),
            control: rate(0),
            rows,
        })
    }

    async fn tick(&self, tokens: &[Token], window: Duration) -> Result<()> {
        let gap = self.speed.seconds(SECONDS_BETWEEN_TICKS) / tokens.len() as u32;
        let (mut turns, mut rng) = (interval(gap), fastrand::Rng::with_seed(TICK_SEED));
        for _ in 0..window.div_duration_f64(gap) as u64 {
            turns.tick().await;
            let token = [tokens[rng.usize(..tokens.len())].clone()];
            try_join_all(self.backends().map(|backend| backend.gitlab.tick(&token))).await?;
        }
        Ok(())
    }
}

/// Everything in it is per second.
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
