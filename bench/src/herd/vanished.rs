//! Queues a job for each of some runners that fell silent behind a balancer while parked.

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::args::Args;
use super::comparison::{Comparison, Measured, row};
use super::pacing::side_by_side;
use super::pickup::Way;
use crate::gitlab::Tag;
use crate::report::{Ledger, Readings};

const RUNNERS: usize = 100;

pub async fn run(args: &Args) -> Result<Readings> {
    let ways = Way::balanced(args);
    let rows = side_by_side(ways.iter().map(|way| row(&way.name, vanish(args, way)))).await?;
    Ok(Comparison::new(args, "Jobs for runners that vanished", "Proxy and balancer").with(rows))
}

async fn vanish(args: &Args, way: &Way) -> Result<Measured> {
    let (rig, runners) = (way.start(args).await?, args.scaled(RUNNERS));
    let fleet = rig.parked_fleet(&rig.register(runners, runners)).await?;
    let before = rig.searches_once_current(runners).await?;
    fleet.vanish();
    for tag in (0..runners).map(Tag) {
        rig.gitlab().queue_job(tag).await;
    }
    rig.wait_for_parked(0).await?;
    sleep(args.speed.check_interval()).await;

    let Ledger { queued, lost, .. } = Ledger::of(&rig.gitlab().jobs(), &fleet.receipts());
    ensure!(lost == 0, "{lost} jobs went to runners that had vanished");
    Ok(Measured {
        searches: rig.gitlab().stats().queue_queries - before,
        figures: vec![
            ("Jobs", queued as f64),
            ("Stuck on such a runner", lost as f64),
        ],
    })
}
