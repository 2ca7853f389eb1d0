//! `paddock workhorse`: `serve`, with the settings in Workhorse's language.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::anyhow;
use tracing::{info, warn};

use super::serve;
use crate::{
    config::{Translation, WorkhorseFlags, in_workhorses_words},
    telemetry::log,
};

const UNUSED: &str = "Workhorse settings that have no effect on Paddock";

pub const HELP: &str = "\
Serve the polls alone, from Workhorse's own flags and config.toml.
Git, uploads, downloads and every other route get 404, so keep Workhorse running for those.

Usage: paddock workhorse [FLAGS]

Flags, in Go's syntax:
  -config FILE                        Workhorse's config.toml, which says where Redis is
  -authBackend URL                    Puma, with GitLab's relative URL root [default: http://localhost:8080]
  -authSocket PATH                    Puma's Unix socket, in place of that URL's host
  -listenAddr ADDR                    Where runners connect [default: 127.0.0.1:8282]
  -listenNetwork NETWORK              tcp, tcp4, tcp6 or unix [default: tcp]
  -listenUmask N                      The umask of a Unix socket
  -prometheusListenAddr ADDR          Where /metrics and /readiness are served [default: 127.0.0.1:9292]
  -apiCiLongPollingDuration DURATION  How long a poll is held [default: 50s]
  -apiLimit N                         The most polls in flight to Puma; 0 for no bound [default: 64]
  -apiQueueLimit N                    How many more may wait [default: 10000]
  -apiQueueDuration DURATION          How long they may wait [default: 10s]
  -proxyHeadersTimeout DURATION       How long Puma may take to answer [default: 5m]
  -logFormat FORMAT                   json, text, structured or none
  --print-config                      Print the equivalent Paddock file, without passwords, and exit
  -version, -help

Workhorse's other flags are accepted and have no effect.
";

pub fn run(args: Vec<String>) -> anyhow::Result<ExitCode> {
    start(args).map_err(|error| anyhow!(in_workhorses_words(&error.to_string())))
}

fn start(args: Vec<String>) -> anyhow::Result<ExitCode> {
    let mut flags = WorkhorseFlags::parse(args)?;
    if flags.switch("h") || flags.switch("help") {
        return print(HELP);
    }
    if flags.switch("version") {
        return print(concat!("paddock ", env!("CARGO_PKG_VERSION"), "\n"));
    }
    let only_print = flags.switch("print-config");
    let source = flags.source();
    let translation = flags.translate()?;
    if only_print {
        return print(&(remarks(&translation) + &translation.file));
    }
    log::start(&translation.config.log)?;
    if !translation.unused.is_empty() {
        info!(settings = translation.unused.join(", "), "{UNUSED}");
    }
    for warning in translation.warnings() {
        warn!("{warning}");
    }
    serve::run(translation.config, source)
}

/// What a start would log, as comments.
fn remarks(translation: &Translation) -> String {
    let mut remarks = String::new();
    for warning in translation.warnings() {
        remarks += &format!("# Warning: {warning}.\n");
    }
    if !translation.unused.is_empty() {
        remarks += &format!("# {UNUSED}: {}\n", translation.unused.join(", "));
    }
    remarks
}

fn print(text: &str) -> anyhow::Result<ExitCode> {
    match io::stdout().write_all(text.as_bytes()) {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(error) => Err(anyhow!("cannot write to standard output: {error}")),
    }
}
