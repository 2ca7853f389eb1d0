//! The command line.

mod check;
mod serve;
mod workhorse;

use std::process::ExitCode;

use clap::Parser;

use crate::{config::Flags, telemetry::log};

/// The status for settings that cannot be used, which is also clap's.
const BAD_SETTINGS: u8 = 2;

/// A graceful long-poll reverse proxy for GitLab runner traffic
#[derive(Parser)]
#[command(name = "paddock", version)]
enum Command {
    /// Hold runners' polls, and forward everything else
    Serve(Flags),
    /// Check the settings, and the files that they name
    Check {
        #[command(flatten)]
        flags: Flags,
        /// Also try Redis and each upstream
        #[arg(long)]
        connect: bool,
    },
    /// Serve the polls alone, from Workhorse's own flags and config.toml
    #[command(disable_help_flag = true, override_help = workhorse::HELP)]
    Workhorse {
        /// In Go's syntax, which clap cannot parse
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        flags: Vec<String>,
    },
}

/// The whole of the `paddock` command.
pub fn main() -> ExitCode {
    run(Command::parse()).unwrap_or_else(|error| {
        eprintln!("paddock: {error}");
        ExitCode::from(BAD_SETTINGS)
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve(flags) => {
            let config = flags.load()?;
            log::start(&config.log)?;
            serve::run(config)
        }
        Command::Check { flags, connect } => check::run(&flags.load()?, connect),
        Command::Workhorse { flags } => workhorse::run(flags),
    }
}
