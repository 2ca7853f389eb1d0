//! `paddock workhorse`: `serve`, with the settings in Workhorse's language.

use std::process::ExitCode;

use tracing::info;

use super::serve;
use crate::{config::WorkhorseFlags, telemetry::log};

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
    let mut flags = WorkhorseFlags::parse(args)?;
    if flags.switch("h") || flags.switch("help") {
        print!("{HELP}");
        return Ok(ExitCode::SUCCESS);
    }
    if flags.switch("version") {
        println!("paddock {}", env!("CARGO_PKG_VERSION"));
        return Ok(ExitCode::SUCCESS);
    }
    let only_print = flags.switch("print-config");
    let translation = flags.translate()?;
    let unused = translation.unused.join(", ");
    if only_print {
        if !unused.is_empty() {
            println!("# These settings of Workhorse have no effect on Paddock: {unused}");
        }
        print!("{}", translation.file);
        return Ok(ExitCode::SUCCESS);
    }
    log::start(&translation.config.log)?;
    if !unused.is_empty() {
        info!(
            settings = unused,
            "these settings of Workhorse have no effect on Paddock"
        );
    }
    serve::run(translation.config)
}
