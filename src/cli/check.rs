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

use crate::{
    Config,
    listing::{self, Listing},
    server::Prepared,
    upstream::Pools,
};

/// How far a check goes.
#[derive(Args)]
pub struct Options {
    /// Also try Redis, each upstream and the API token, or only a part of that
    #[arg(long, value_name = "WHAT", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "all")]
    connect: Option<Reach>,
    /// Fail on a warning too, such as a GitLab that answers polls with 500
    #[arg(long)]
    strict: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Reach {
    /// Redis, each upstream and the API token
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
    for doubt in config.doubts_about_rules() {
        report.warn("rules", doubt);
    }
    if prepared.redis.is_none() {
        report.warn("redis", "none is set, so polls are only forwarded");
    }
    if let Some(reach) = options.connect {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        match reach {
            Reach::Names => runtime.block_on(try_names(&prepared.pools, &mut report)),
            _ => runtime.block_on(try_servers(config, &prepared, reach, &mut report)),
        }
        if let (Reach::All, Some(token_file)) = (reach, &config.gitlab.api_token_file) {
            let (pool, root) = (&prepared.pools.jobs, &config.relative_url_root);
            match runtime.block_on(listing::in_time(listing::list(pool, root, token_file))) {
                Ok(listing) => describe(&listing, config, &mut report),
                Err(error) => report.fail("listing", error),
            }
        }
    }
    Ok(if report.has_failed {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn describe(listing: &Listing, config: &Config, report: &mut Report) {
    let (total, sets) = (listing.total, listing.sets());
    let alone = total - sets.values().sum::<usize>();
    let counts = format!("runners: {total}, sets: {}, alone: {alone}", sets.len());
    report.pass("listing", counts);
    for (name, size) in sets {
        report.pass(format_args!("set {name}"), format_args!("{size} runners"));
    }
    for (number, rule) in (1..).zip(&config.rules) {
        if let Some(tag) = rule.tag.as_ref().filter(|tag| !listing.has_tag(tag)) {
            let finding = format!("no runner has the tag {tag:?}");
            report.warn(format_args!("rule {number}"), finding);
        }
    }
    for (count, cause) in [
        (
            listing.ambiguous,
            "they share a short token; reset their tokens",
        ),
        (
            listing.of_hidden_groups,
            "the token's user cannot see their group",
        ),
    ] {
        if count > 0 {
            report.warn(
                "listing",
                format_args!("{count} of {total} runners stay alone because {cause}"),
            );
        }
    }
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
                Ok(None) => report.pass(subject, "reachable"),
                Ok(Some(ailment)) => report.warn(subject, ailment),
                Err(error) if is_enough => report.warn(subject, error),
                Err(error) => report.fail(subject, error),
            }
        }
    }
}
