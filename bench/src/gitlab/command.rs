//! `paddock-bench gitlab`: the simulated GitLab alone.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use humantime::parse_duration;

use super::{GitLab, Options, Store, Tag};
use crate::Token;
use crate::interrupt::interrupted;
use crate::net::{Address, LoopbackGuard};
use crate::process::raise_descriptor_limit;
use crate::workload::{Shape, register_runners};

const MOST_RUNNERS: usize = 1_000_000;
const LONGEST_LAG: Duration = Duration::from_hours(1);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// IP:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: Address,
    /// The Redis that the proxies watch: redis://[USER:PASSWORD@]HOST:PORT[/DB] or unix:///PATH
    #[arg(
        long,
        value_name = "URL",
        env = "PADDOCK_BENCH_REDIS",
        hide_env_values = true
    )]
    redis: String,
    /// How many simulated runners to know, for `paddock-bench load`
    #[arg(long, default_value_t = Shape::default().runners)]
    runners: usize,
    /// Also know a real gitlab-runner by this made-up token. Repeatable
    #[arg(long)]
    token: Vec<Token>,
    /// Serve under this path, such as /gitlab
    #[arg(long, value_name = "PATH")]
    relative_url_root: Option<String>,
    /// How long a search of the job queue takes
    #[arg(long, value_parser = parse_duration, default_value = "20ms", value_name = "DURATION")]
    query_latency: Duration,
    /// How far the database's replica is behind. Until it has a runner's tick, no job means 409
    #[arg(long, value_parser = parse_duration, default_value = "0s", value_name = "DURATION")]
    replica_lag: Duration,
    #[command(flatten)]
    guard: LoopbackGuard,
}

/// Serves until Ctrl-C or SIGTERM.
pub async fn run(args: Args) -> Result<ExitCode> {
    args.guard.check_listener(&args.listen)?;
    args.guard.check_redis(&args.redis)?;
    ensure!(
        args.runners <= MOST_RUNNERS,
        "--runners must be at most {MOST_RUNNERS}"
    );
    ensure!(
        args.replica_lag <= LONGEST_LAG,
        "--replica-lag must be at most 1h"
    );
    let root = args
        .relative_url_root
        .as_deref()
        .unwrap_or_default()
        .trim_end_matches('/');
    ensure!(
        root.is_empty() || root.starts_with('/'),
        "--relative-url-root must start with a slash"
    );
    raise_descriptor_limit()?;

    let gitlab = GitLab::new(
        Store::redis(&args.redis)?,
        Options {
            root: root.to_owned(),
            query_latency: args.query_latency,
            replica_lag: args.replica_lag,
            retry_latency: args.query_latency,
            ..Default::default()
        },
    );
    // Later GitLab bears with a missing Redis, so this is the moment to notice a wrong URL.
    gitlab
        .tick(&[Token::numbered(0)])
        .await
        .context("--redis: cannot write to this Redis")?;
    register_runners(&gitlab, args.runners);
    gitlab.register(args.token, Tag::default());

    let stop = interrupted()?;
    let endpoint = gitlab.listen(&args.listen)?;
    println!("Simulated GitLab at {}", endpoint.url());
    if let Address::Tcp(addr) = endpoint.address() {
        println!(
            "Queue a job for the --token runners: curl -d 'echo hello' http://{addr}{root}/-/sim/jobs"
        );
    }
    stop.await;
    println!("{}", serde_json::to_string(&gitlab.stats())?);
    Ok(ExitCode::SUCCESS)
}
