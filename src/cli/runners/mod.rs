//! `paddock runners`: asks each pod what it has seen, and shows the answers as one.

mod ask;
mod text;

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::anyhow;
use clap::Args;
use serde::Serialize;
use tokio::runtime::Builder;

use self::ask::Silent;
use crate::{
    config::{Service, read_secret},
    telemetry::runners::{Query, Report},
};

#[derive(Args)]
pub struct Options {
    /// A runner's short token, a system id or a client's address [default: the busiest runners]
    #[arg(value_name = "SHORT", allow_hyphen_values = true)]
    runner: Option<String>,

    /// What became of this job
    #[arg(long, value_name = "ID", conflicts_with = "runner")]
    job: Option<u64>,

    /// A pod's admin listener: host:port, unix:/path or an https:// URL. Each address of a name is asked
    #[arg(
        long,
        value_name = "ADDR",
        value_delimiter = ',',
        default_value = "127.0.0.1:9292"
    )]
    admin: Vec<String>,

    /// The pods' admin_token_file, for asking from another host
    #[arg(long, env = "PADDOCK_ADMIN_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Merged {
    #[serde(flatten)]
    report: Report,
    pods_answered: usize,
    pods_silent: Vec<Silent>,
}

pub fn run(options: Options) -> anyhow::Result<ExitCode> {
    let query = match (&options.runner, options.job) {
        (Some(runner), _) => Query::runner(runner),
        (_, Some(job)) => Query::Job(job),
        _ => Query::Busiest,
    };
    let services = options.admin.iter().map(|addr| service(addr.trim()));
    let services = services.collect::<anyhow::Result<Vec<_>>>()?;
    let token = options.token_file.as_deref().map(read_secret).transpose();
    let token = token
        .map_err(|error| anyhow!("--token-file: {error}"))?
        .flatten();

    let runtime = Builder::new_current_thread().enable_all().build()?;
    let answers = runtime.block_on(ask::all(&services, &query, token.as_ref()));
    runtime.shutdown_background();
    let mut merged = Merged::default();
    for answer in answers {
        match answer {
            Ok(report) => {
                merged.report.absorb(report);
                merged.pods_answered += 1;
            }
            Err(silent) => merged.pods_silent.push(silent),
        }
    }

    let output = match options.json {
        true => serde_json::to_string_pretty(&merged)? + "\n",
        false if merged.pods_answered == 0 => String::new(),
        false => text::render(&merged.report, &query),
    };
    // A reader such as `head` may leave early.
    let _ = io::stdout().write_all(output.as_bytes());
    for Silent { pod, error } in &merged.pods_silent {
        eprintln!("paddock: {pod} did not answer: {}", error.escape_debug());
    }
    Ok(ExitCode::from(u8::from(!merged.pods_silent.is_empty())))
}

fn service(addr: &str) -> anyhow::Result<Service> {
    let has_port = addr
        .rsplit_once(':')
        .is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let url = match addr {
        _ if addr.contains("://") || addr.starts_with("unix:") => addr.into(),
        _ if has_port => format!("http://{addr}"),
        _ => format!("http://{addr}:9292"),
    };
    Service::from_upstream_url(&url)
        .map_err(|_| anyhow!("--admin: write host:port, unix:/path or https://host:port"))
}
