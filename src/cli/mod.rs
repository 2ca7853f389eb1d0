//! The command line.

mod check;
mod serve;

use std::process::ExitCode;

use clap::Parser;

use crate::config::Flags;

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
        Command::Serve(flags) => serve::run(flags.load()?),
        Command::Check { flags, connect } => check::run(&flags.load()?, connect),
    }
}
