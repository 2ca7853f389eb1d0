//! `paddock check`: finds before a deploy what would go wrong after it.

use std::{
    fmt::Display,
    io::{self, Write},
    process::ExitCode,
    sync::Arc,
};

use clap::Args;
use tokio::runtime::Builder;

use crate::{Config, server::Prepared, upstream::Pool, watch::Redis};

/// How far a check goes.
#[derive(Args)]
pub struct Options {
    /// Also try Redis and each upstream
    #[arg(long)]
    connect: bool,
    /// Fail on a warning too, such as a Redis that holds no runner keys
    #[arg(long)]
    strict: bool,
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
    if options.connect {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            if let Some(redis) = &prepared.redis {
                try_redis(redis, &mut report).await;
            }
            for pool in prepared.pools.iter() {
                let takes_polls = Arc::ptr_eq(pool, &prepared.pools.jobs);
                let poll_root = takes_polls.then(|| config.relative_url_root.as_str());
                try_pool(pool, poll_root, &mut report).await;
            }
        });
        runtime.shutdown_background();
    }
    Ok(if report.has_failed {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

async fn try_redis(redis: &Redis, report: &mut Report) {
    match redis.survey().await {
        Ok(doubts) => {
            report.pass("redis", "logs in, reads and subscribes");
            doubts.iter().for_each(|doubt| report.warn("redis", doubt));
        }
        Err(fault) => report.fail("redis", fault),
    }
}

async fn try_pool(pool: &Pool, poll_root: Option<&str>, report: &mut Report) {
    for trial in pool.survey(poll_root).await {
        let subject = format!("{} pool, {}", pool.name(), trial.address);
        match trial.result {
            Ok(()) => report.pass(subject, "reachable"),
            Err(error) => report.fail(subject, error),
        }
    }
}
