//! `paddock check`: finds before a deploy what would go wrong after it.

use std::{
    fmt::Display,
    io::{self, Write},
    process::ExitCode,
    sync::Arc,
};

use clap::{Args, ValueEnum};
use futures_util::future::{OptionFuture, join_all};
use tokio::{join, runtime::Builder};

use crate::{Config, server::Prepared, upstream::Pools};

/// How far a check goes.
#[derive(Args)]
pub struct Options {
    /// Also try Redis and each upstream, or only a part of that
    #[arg(long, value_name = "WHAT", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "all")]
    connect: Option<Reach>,
    /// Fail on a warning too, such as a Redis that holds no runner keys
    #[arg(long)]
    strict: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Reach {
    /// Redis and each upstream
    All,
    /// Only whether some endpoint takes polls, as a start-up probe should
    JobsPool,
    /// Only look up the pools' names, as a reload does
    Names,
}

struct Report {
    is_strict: bool,
    has_failed: bool,
}

impl Report {
    fn pass(&self, subject: impl Display, finding: impl Display) {
        say("ok", subject, finding);
    }

    fn warn(&mut self, subject: impl Display, finding: impl Display) {
        say("warning", subject, finding);
        self.has_failed |= self.is_strict;
    }

    fn fail(&mut self, subject: impl Display, finding: impl Display) {
        say("failed", subject, finding);
        self.has_failed = true;
    }
}

fn say(verdict: &str, subject: impl Display, finding: impl Display) {
    // A reader such as `head` may leave early, and the exit status still has the verdict.
    let _ = writeln!(io::stdout(), "{verdict:8} {subject}: {finding}");
}

pub fn run(config: &Config, options: Options) -> anyhow::Result<ExitCode> {
    let prepared = Prepared::new(config)?;
    let mut report = Report {
        is_strict: options.strict,
        has_failed: false,
    };
    report.pass("settings", "valid");
    if prepared.redis.is_none() {
        report.warn("redis", "none is set, so polls are only forwarded");
    }
    if let Some(reach) = options.connect {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        match reach {
            Reach::Names => runtime.block_on(try_names(&prepared.pools, &mut report)),
            _ => runtime.block_on(try_servers(config, &prepared, reach, &mut report)),
        }
    }
    Ok(if report.has_failed {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

async fn try_names(pools: &Pools, report: &mut Report) {
    match pools.find_endpoints().await {
        Ok(()) => report.pass("names", "each pool has an address"),
        Err(error) => report.fail("names", error),
    }
}

/// All at once, since each may wait for a slow name server.
async fn try_servers(config: &Config, prepared: &Prepared, reach: Reach, report: &mut Report) {
    let takes_polls = |pool| Arc::ptr_eq(pool, &prepared.pools.jobs);
    let redis = prepared.redis.as_ref().filter(|_| reach == Reach::All);
    let redis = OptionFuture::from(redis.map(|redis| redis.survey()));
    let pools = prepared.pools.iter();
    let pools = pools.filter(|pool| reach == Reach::All || takes_polls(pool));
    let pools = pools.map(|pool| async move {
        let poll_root = takes_polls(pool).then(|| config.relative_url_root.as_str());
        (pool.name(), pool.survey(poll_root).await)
    });
    let (redis, pools) = join!(redis, join_all(pools));
    match redis {
        Some(Ok(doubts)) => {
            report.pass("redis", "logs in, reads and subscribes");
            doubts.iter().for_each(|doubt| report.warn("redis", doubt));
        }
        Some(Err(fault)) => report.fail("redis", fault),
        None => {}
    }
    for (pool, findings) in pools {
        // One Puma that hangs must not keep new pods from starting.
        let is_enough = reach == Reach::JobsPool && findings.iter().any(|one| one.result.is_ok());
        for finding in findings {
            let subject = format!("{pool} pool, {}", finding.address);
            match finding.result {
                Ok(()) => report.pass(subject, "reachable"),
                Err(error) if is_enough => report.warn(subject, error),
                Err(error) => report.fail(subject, error),
            }
        }
    }
}
