//! The frame of a command that measures: which Paddock, on what, and where its tables go.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

use crate::process::{Program, paddock_binary, version_of};
use crate::report::{self, Readings, Report};

#[derive(Clone, Debug, clap::Args)]
pub struct Setup {
    /// The paddock to measure [default: the one beside this program]
    #[arg(long, value_name = "PATH")]
    paddock_bin: Option<PathBuf>,
    /// Also write results.json and report.html there
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Setup {
    pub fn paddock(&self) -> Result<PathBuf> {
        self.paddock_bin.clone().map_or_else(paddock_binary, Ok)
    }

    /// Prints the machine and every version, without which a figure cannot be repeated.
    pub fn begin(&self, title: &str, system: &[Program], supplied: &[&Path]) -> Result<Tables> {
        self.out
            .as_deref()
            .map(report::prepare_directory)
            .transpose()?;
        let mut report = Report::new(title);
        for binary in [self.paddock()?.as_path()].iter().chain(supplied) {
            let name = binary.file_name().unwrap_or_default().display();
            report
                .environment
                .insert(name.to_string(), version_of(binary)?);
        }
        for program in system {
            report
                .environment
                .insert(program.name.to_owned(), program.version()?);
        }
        let facts = report.environment.iter();
        let facts: Vec<_> = facts
            .map(|(name, fact)| format!("{name}: {fact}"))
            .collect();
        println!("{}\n", facts.join("; "));
        Ok(Tables {
            report,
            out: self.out.clone(),
        })
    }
}

/// A report that is printed table by table, as each is measured.
pub struct Tables {
    report: Report,
    out: Option<PathBuf>,
}

impl Tables {
    pub fn add(&mut self, readings: Readings) {
        println!("{}", self.report.tables.push_mut(readings.table()));
    }

    pub fn conclude(&mut self, findings: Vec<String>, notes: Vec<String>) {
        println!("{}\n\n{}", findings.join("\n"), notes.join("\n"));
        (self.report.findings, self.report.notes) = (findings, notes);
    }

    pub fn finish(self) -> Result<ExitCode> {
        self.out
            .map(|dir| self.report.save(&dir, &[]))
            .transpose()?;
        Ok(ExitCode::SUCCESS)
    }
}
