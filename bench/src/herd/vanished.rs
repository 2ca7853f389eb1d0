//! Queues a job for each of some runners that fell silent behind a balancer while parked.

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::args::{Args, Subject};
use crate::gitlab::Tag;
use crate::measure::UNTIL_WOKEN;
use crate::process::BalancerKind;
use crate::report::{Ledger, Readings};
use crate::rig::{Front, Mode, Plan};

const RUNNERS: usize = 100;

pub async fn run(args: &Args) -> Result<Readings> {
    let subjects = args.paddocks(&[Mode::Sharing, Mode::Release]);
    let rows: Vec<_> = (subjects.iter())
        .flat_map(|subject| BalancerKind::ALL.map(|kind| (subject, kind)))
        .collect();
    let ledgers = rows
        .iter()
        .map(|&(subject, kind)| vanish(args, subject, kind));
    let ledgers = try_join_all(ledgers).await?;

    let mut readings = Readings::new("Jobs for runners that vanished", "Proxy and balancer");
    for ((subject, kind), ledger) in rows.into_iter().zip(ledgers) {
        let name = format!("{subject}, behind {kind}");
        ensure!(
            ledger.assigned == 0,
            "{name}: {} jobs went to runners that had vanished",
            ledger.assigned
        );
        let figures = [
            ("Jobs", ledger.queued as f64),
            ("Stuck on such a runner", ledger.lost as f64),
        ];
        readings.record(name, &figures);
    }
    Ok(readings)
}

async fn vanish(args: &Args, subject: &Subject, kind: BalancerKind) -> Result<Ledger> {
    let plan = Plan {
        front: Front::Snippets(kind),
        ..args.plan(subject, UNTIL_WOKEN, "")?
    };
    let rig = plan.start().await?;
    let runners = args.scaled(RUNNERS);
    let fleet = rig.parked_fleet(&rig.register(runners, runners)).await?;
    fleet.vanish();
    for tag in (0..runners).map(Tag) {
        rig.gitlab().queue_job(tag).await;
    }
    rig.wait_for_parked(0).await?;
    sleep(args.speed.check_interval()).await;
    Ok(Ledger::of(&rig.gitlab().jobs(), &fleet.receipts()))
}
