//! Many managers on one token: what their searches cost GitLab, and how soon their jobs start.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::{join_all, try_join_all};
use tokio::time::{interval, sleep};

use super::args::{Args, Subject, count_of_pods};
use crate::fleet::Fleet;
use crate::gitlab::Tag;
use crate::report::{Ledger, Readings, percentile};
use crate::rig::{Mode, Rig};

const MANAGERS: usize = 200;
const JOBS: usize = 50;
const TRICKLE_SECONDS: u64 = 25;
const BURSTS: usize = 3;
const SEARCH_TIME: Duration = Duration::from_millis(20);

struct Row {
    subject: Subject,
    pods: usize,
}

impl Row {
    fn all(args: &Args) -> Vec<Self> {
        let subjects = args.lineup(&[Mode::Release, Mode::Recall, Mode::Sharing]);
        let with = |pods| {
            subjects
                .iter()
                .cloned()
                .map(move |subject| Self { subject, pods })
        };
        args.pod_counts(&[1, 4])
            .into_iter()
            .flat_map(with)
            .collect()
    }

    fn name(&self) -> String {
        format!("{}; {}", self.subject, count_of_pods(self.pods))
    }

    async fn start(&self, args: &Args) -> Result<(Rig, Fleet)> {
        let mut plan = args.plan(&self.subject, args.speed.poll_duration(), "")?;
        plan.pods = self.pods;
        plan.layout.search_time = args.speed.scale(SEARCH_TIME);
        let rig = plan.start().await?;
        let token = rig.register(1, 1).remove(0);
        let fleet = rig.fleet(&vec![token; args.scaled(MANAGERS)], Default::default());
        settle(&rig, &fleet).await.with_context(|| self.name())?;
        Ok((rig, fleet))
    }
}

/// Waits for the fleet to park, and gives its token a whole minute's polls to spend.
async fn settle(rig: &Rig, fleet: &Fleet) -> Result<()> {
    rig.wait_for_parked(fleet.managers().len()).await?;
    rig.gitlab().forget_poll_counts();
    Ok(())
}

/// The rows run side by side, since it is counts that they are for.
pub async fn searches(args: &Args) -> Result<Readings> {
    let rows = Row::all(args);
    let trickles = try_join_all(rows.iter().map(|row| trickle(args, row))).await?;
    let title = format!(
        "{} managers on one token, {} jobs over {TRICKLE_SECONDS} s, {}",
        args.scaled(MANAGERS),
        args.scaled(JOBS),
        args.speed
    );
    let mut readings = Readings::new(title, "Proxy");
    for (row, trickle) in rows.iter().zip(&trickles) {
        readings.record(row.name(), &[("Searches", trickle.searches)]);
        let is_today = |other: &Row| {
            other.pods == row.pods && other.subject == Subject::Paddock(Mode::Release)
        };
        if let Some(today) = rows.iter().position(is_today) {
            let ratio = trickle.searches / trickles[today].searches;
            readings.record(row.name(), &[("÷ release", ratio)]);
        }
        readings.record(row.name(), &trickle.figures);
    }
    Ok(readings)
}

struct Trickle {
    searches: f64,
    figures: Vec<(&'static str, f64)>,
}

async fn trickle(args: &Args, row: &Row) -> Result<Trickle> {
    let (rig, fleet) = row.start(args).await?;
    let (gitlab, speed) = (rig.gitlab(), args.speed);
    let spared = async || {
        let sum = |name| rig.pods.census.sum(name);
        sum("paddock_searches_spared_total").await + sum("paddock_searches_sparable_total").await
    };
    let (before, spared_before) = (gitlab.stats(), spared().await);
    let jobs = args.scaled(JOBS);
    let mut arrivals = interval(speed.seconds(TRICKLE_SECONDS) / jobs as u32);
    for _ in 0..jobs {
        arrivals.tick().await;
        gitlab.queue_job(Tag::default()).await;
    }
    // By then every manager has been back since the last tick.
    sleep(2 * speed.check_interval()).await;

    let (after, ledger) = (
        gitlab.stats(),
        Ledger::of(&gitlab.jobs(), &fleet.receipts()),
    );
    ensure!(ledger.duplicated == 0, "{}: a job ran twice", row.name());
    let mut figures = vec![
        ("Spared, or sparable", spared().await - spared_before),
        ("409s", (after.conflicts - before.conflicts) as f64),
        ("429s", (after.rate_limited - before.rate_limited) as f64),
        (
            "Jobs left waiting",
            (ledger.queued - ledger.received) as f64,
        ),
    ];
    if let Some(pick_up) = ledger.pick_up {
        let millis = |seconds| speed.true_seconds(Duration::from_secs_f64(seconds)) * 1e3;
        figures.push(("Median pick-up, ms", millis(pick_up.p50.0)));
        figures.push(("Slowest, ms", millis(pick_up.max.0)));
    }
    Ok(Trickle {
        searches: (after.queue_queries - before.queue_queries) as f64,
        figures,
    })
}

/// The rows wait side by side, and take turns to have their bursts.
pub async fn burst(args: &Args) -> Result<Readings> {
    let rows = Row::all(args);
    let sites = try_join_all(rows.iter().map(|row| row.start(args))).await?;
    let (jobs, speed) = (args.scaled(JOBS), args.speed);
    let title = format!(
        "{} managers on one token, {BURSTS} bursts of {jobs} jobs, {speed}",
        args.scaled(MANAGERS)
    );
    let mut readings = Readings::new(title, "Proxy");
    for _ in 0..BURSTS {
        for (row, (rig, fleet)) in rows.iter().zip(&sites) {
            let before = rig.gitlab().stats().queue_queries;
            let queued = join_all((0..jobs).map(|_| rig.gitlab().queue_job(Tag::default()))).await;
            let waits = rig
                .time_in_queue(&queued)
                .await
                .with_context(|| row.name())?;
            settle(rig, fleet).await.with_context(|| row.name())?;

            let millis = |wait| speed.true_seconds(wait) * 1e3;
            let waits: Vec<_> = waits.into_iter().map(millis).collect();
            let at = |percent| percentile(&waits, percent).unwrap_or_default();
            let searches = rig.gitlab().stats().queue_queries - before;
            let figures = [
                ("Median job, ms", at(50.0)),
                ("Last job, ms", at(100.0)),
                ("Searches", searches as f64),
            ];
            readings.record(row.name(), &figures);
        }
    }
    Ok(readings)
}
