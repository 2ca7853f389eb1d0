//! `paddock check`: finds before a deploy what would go wrong after it.

use std::{
    fmt::Display,
    io::{self, Write},
    process::ExitCode,
};

use tokio::runtime::Builder;

use crate::{Config, server::Parts, upstream::Pool, watch::Redis};

#[derive(Default)]
struct Report {
    has_failed: bool,
}

impl Report {
    fn pass(&self, subject: impl Display, finding: impl Display) {
        say("ok", subject, finding);
    }

    fn warn(&self, subject: impl Display, finding: impl Display) {
        say("warning", subject, finding);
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

pub fn run(config: &Config, connect: bool) -> anyhow::Result<ExitCode> {
    let parts = Parts::new(config)?;
    let mut report = Report::default();
    report.pass("settings", "valid");
    if parts.redis.is_none() {
        report.warn("redis", "none is set, so polls are only forwarded");
    }
    if connect {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            if let Some(redis) = &parts.redis {
                try_redis(redis, &mut report).await;
            }
            for pool in parts.pools() {
                try_pool(pool, &mut report).await;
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

async fn try_pool(pool: &Pool, report: &mut Report) {
    for trial in pool.survey().await {
        let subject = format!("{} pool, {}", pool.name(), trial.address);
        match trial.result {
            Ok(()) => report.pass(subject, "reachable"),
            Err(error) => report.fail(subject, error),
        }
    }
}
