//! Runners with one worker and two entries, one of them on a busy shared token. A poll that is
//! spared its search still occupies the worker, which the other entry's jobs have to wait for.

use std::num::NonZeroUsize;

use anyhow::Result;

use super::args::{Args, Subject};
use super::comparison::{Comparison, Measured, pick_up, row};
use super::pacing::{Arrivals, side_by_side};
use super::steady::{SEARCH_TIME, feed};
use crate::fleet::Habits;
use crate::gitlab::Tag;
use crate::report::Readings;
use crate::rig::Mode;
use crate::{Token, wait};

const RUNNERS: usize = 20;
/// They poll only the shared token, so that a poll on it is seldom the one that is recalled.
const OTHER_MANAGERS: usize = 100;
const ROUND_SECONDS: u64 = 13;
const ENTRIES: NonZeroUsize = NonZeroUsize::new(2).unwrap();

pub async fn run(args: &Args) -> Result<Readings> {
    let subjects = args.lineup(&[Mode::Sharing]);
    let rows = subjects
        .iter()
        .map(|subject| row(subject, measure(args, subject)));
    let title = format!(
        "The own jobs of {} runners whose only worker also polls a busy token, {}",
        args.scaled(RUNNERS),
        args.speed
    );
    Ok(Comparison::new(args, title, "Proxy").with(side_by_side(rows).await?))
}

async fn measure(args: &Args, subject: &Subject) -> Result<Measured> {
    let (runners, speed) = (args.scaled(RUNNERS), args.speed);
    let mut plan = args.plan(subject, speed.poll_duration(), "")?;
    plan.layout.search_time = speed.scale(SEARCH_TIME);
    let rig = plan.start().await?;
    let gitlab = rig.gitlab();
    let tokens = rig.register(1 + runners, 1 + runners);
    let (shared, own) = (&tokens[0], &tokens[1..]);
    let entries: Vec<Token> = own
        .iter()
        .flat_map(|own| [shared.clone(), own.clone()])
        .collect();
    let habits = Habits {
        entries: ENTRIES,
        concurrent: 1,
        ..Default::default()
    };
    let others = args.scaled(OTHER_MANAGERS);
    let _fleets = [
        rig.fleet(&entries, habits),
        rig.fleet(&vec![shared.clone(); others], Habits::default()),
    ];
    let have_polled = async || gitlab.last_updates_told().len() == entries.len() + others;
    wait::until("every entry's first poll", have_polled).await?;

    let before = gitlab.stats().queue_queries;
    let own_jobs = async {
        let mut arrivals = Arrivals::every(speed.seconds(ROUND_SECONDS) / runners as u32);
        let mut jobs = Vec::new();
        let rounds = args.seconds.div_ceil(ROUND_SECONDS) as usize;
        for tag in (1..=runners).map(Tag).cycle().take(rounds * runners) {
            arrivals.next().await?;
            jobs.push(gitlab.queue_job(tag).await);
        }
        let searches = gitlab.stats().queue_queries - before;
        let figures = pick_up(&rig.time_in_queue(&jobs).await?, speed);
        Ok(Measured { searches, figures })
    };
    tokio::select! {
        measured = own_jobs => measured,
        Err(late) = feed(gitlab, speed) => Err(late),
    }
}
