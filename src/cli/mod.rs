//! The command line.

mod allocator;
mod check;
mod pods;
mod runners;
mod serve;
mod status;
mod terminal;
mod workhorse;

use std::{env, process::ExitCode};

use clap::{
    Parser,
    error::{ContextKind, ContextValue},
};
use tracing::warn;

use crate::{
    config::Flags,
    telemetry::{log, mask_logins},
};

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
        #[command(flatten)]
        options: check::Options,
    },
    /// Show how all pods, Redis, Rails and the runner sets are doing
    Status(status::Options),
    /// Show what running pods have seen of a runner or a job, or who loads GitLab most
    Runners(runners::Options),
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
    let command = match Command::try_parse().map_err(name_the_variable) {
        Ok(command) => command,
        // clap quotes what it refuses, which may be a URL with a password.
        Err(error) if error.use_stderr() => {
            let message = error.to_string();
            let words = message.split_inclusive(' ').map(mask_logins);
            eprint!("{}", words.collect::<String>());
            return ExitCode::from(BAD_SETTINGS);
        }
        Err(help) => help.exit(),
    };
    run(command).unwrap_or_else(|error| {
        eprintln!("paddock: {error}");
        ExitCode::from(BAD_SETTINGS)
    })
}

/// clap blames the flag even for a value that came from the environment.
fn name_the_variable(mut error: clap::Error) -> clap::Error {
    if let Some(ContextValue::String(usage)) = error.get(ContextKind::InvalidArg)
        && let Some((flag, _)) = usage.trim_start_matches('-').split_once(' ')
        && let variable = format!("PADDOCK_{}", flag.replace('-', "_").to_uppercase())
        && env::var_os(&variable).is_some()
    {
        let tip = format!("{variable} is set, and stands in for --{flag}");
        error.insert(
            ContextKind::Suggested,
            ContextValue::StyledStrs(vec![tip.into()]),
        );
    }
    error
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve(flags) => {
            let source = flags.source();
            let config = flags.load()?;
            log::start(&config.log)?;
            if config.redis.target().is_none() {
                warn!("no Redis is set (--redis), so polls are only forwarded, never held");
            }
            serve::run(config, source)
        }
        Command::Check { flags, options } => check::run(&flags.load()?, options),
        Command::Status(options) => status::run(options),
        Command::Runners(options) => runners::run(options),
        Command::Workhorse { flags } => workhorse::run(flags),
    }
}
