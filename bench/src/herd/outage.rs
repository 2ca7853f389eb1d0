//! Kills Redis under a parked fleet, and counts the polls that reach GitLab each second.

use std::ops::Range;

use anyhow::{Result, ensure};
use tokio::time::{Instant, sleep_until};

use super::args::{Args, Subject};
use super::comparison::{Comparison, Measured};
use super::pacing::side_by_side;
use crate::report::{Line, Panel, Readings, number, plot};
use crate::rig::Mode;

const RUNNERS: usize = 2_000;
/// Seconds since the fleet parked. The outage outlasts a poll, because some proxies notice
/// nothing until their polls expire.
const OUTAGE: Range<usize> = 5..85;
const LATE_OUTAGE: Range<usize> = 65..OUTAGE.end;
const RECOVERY: Range<usize> = OUTAGE.end..110;

struct Trace {
    searches: u64,
    polls_each_second: Vec<f64>,
    /// Rails cannot answer a poll without its Redis, whatever is in front of it.
    gitlabs_errors: u64,
    errors: u64,
}

pub async fn run(args: &Args) -> Result<Readings> {
    let runners = args.scaled(RUNNERS);
    let title = format!(
        "{} runners, Redis away for {} s",
        number(runners as f64),
        OUTAGE.len()
    );
    let proxies = args.lineup(&[Mode::Sharing]);
    let traces = side_by_side(proxies.iter().map(|proxy| trace(args, proxy, runners))).await?;

    let heading = format!("Polls a second at GitLab: {title}, {}", args.speed);
    let (mut rows, mut lines) = (Vec::new(), Vec::new());
    for (proxy, trace) in proxies.iter().zip(traces) {
        let rates = trace.polls_each_second;
        let peak = |span: Range<usize>| rates[span].iter().copied().fold(0.0, f64::max);
        let late = rates[LATE_OUTAGE].iter().sum::<f64>() / LATE_OUTAGE.len() as f64;
        let figures = vec![
            ("Peak in the outage", peak(OUTAGE)),
            ("Mean of its last 20 s", late),
            ("Peak once Redis is back", peak(RECOVERY)),
            ("GitLab's 500s", trace.gitlabs_errors as f64),
            ("Errors", trace.errors as f64),
        ];
        let searches = trace.searches;
        rows.push((proxy.to_string(), Measured { searches, figures }));
        lines.push(Line {
            name: proxy.to_string(),
            points: (1..).map(f64::from).zip(rates).collect(),
        });
    }
    if let Some(path) = &args.plot {
        let panel = Panel {
            title,
            x_label: "Seconds (Redis is away from 5 to 85)",
            y_label: "Polls a second at GitLab",
            lines,
        };
        plot(path, &[panel])?;
    }
    Ok(Comparison::new(args, heading, "Proxy").with(rows))
}

async fn trace(args: &Args, proxy: &Subject, runners: usize) -> Result<Trace> {
    let speed = args.speed;
    let mut rig = args.plan(proxy, speed.poll_duration(), "")?.start().await?;
    let fleet = rig.parked_fleet(&rig.register(runners, 1)).await?;
    let searches_before = rig.searches_once_current(runners).await?;

    let started = Instant::now();
    let mut polls_each_second = Vec::new();
    let mut seen = rig.gitlab().stats().polls;
    for second in 0..RECOVERY.end {
        if second == OUTAGE.start {
            rig.backend.redis.stop().await?;
        } else if second == OUTAGE.end {
            rig.backend.redis.restart().await?;
        }
        sleep_until(started + speed.seconds(second as u64 + 1)).await;
        let polls = rig.gitlab().stats().polls;
        polls_each_second.push((polls - seen) as f64);
        seen = polls;
    }

    let polls = fleet.tally().polls;
    let gitlabs_errors = polls.status(500);
    let errors = polls.failed() - gitlabs_errors;
    if proxy.is_paddock() {
        ensure!(errors == 0, "{proxy}: polls got {polls}");
        rig.wait_for_parked(runners).await?;
    }
    Ok(Trace {
        searches: rig.searches_once_current(runners).await? - searches_before,
        polls_each_second,
        gitlabs_errors,
        errors,
    })
}
