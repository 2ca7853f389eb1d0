//! Which proxies are measured, and on what.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{Program, paddock_binary};
use crate::report::environment;

#[derive(Clone, Debug, clap::Args)]
pub struct Programs {
    /// The paddock to measure [default: the one beside this program]
    #[arg(long, value_name = "PATH")]
    paddock_bin: Option<PathBuf>,
}

impl Programs {
    pub fn paddock(&self) -> Result<PathBuf> {
        self.paddock_bin.clone().map_or_else(paddock_binary, Ok)
    }

    /// One line on the machine and every version, without which a figure cannot be repeated.
    pub fn describe(&self, system: &[Program], supplied: &[&Path]) -> Result<String> {
        let facts = environment().into_iter();
        let mut parts: Vec<_> = facts
            .map(|(name, fact)| format!("{name}: {fact}"))
            .collect();
        parts.push(version(&self.paddock()?)?);
        for program in system {
            parts.push(format!("{}: {}", program.name, program.version()?));
        }
        for binary in supplied {
            parts.push(version(binary)?);
        }
        Ok(parts.join("; "))
    }
}

/// The program's file name, and the last word of the first line that `--version` prints.
fn version(binary: &Path) -> Result<String> {
    let output = Command::new(binary).arg("--version").output();
    let output = output.with_context(|| format!("cannot run {}", binary.display()))?;
    let text = String::from_utf8_lossy(&output.stdout);
    let version = text
        .lines()
        .next()
        .and_then(|line| line.split_whitespace().last())
        .with_context(|| format!("{} --version printed nothing", binary.display()))?;
    let name = binary.file_name().unwrap_or_default().display();
    Ok(format!("{name}: {version}"))
}
