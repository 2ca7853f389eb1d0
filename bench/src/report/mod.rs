//! The results of `storm` and `load`: saved as JSON, and shown as a table, a page and a chart.

mod chart;
mod environment;
mod html;
mod progress;
mod results;
mod table;

pub use environment::environment;
pub use progress::progress;
pub use results::{Case, Ending, Ledger, Observed, Percentiles, Replacement, Sample, Seconds};

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// Changes when a field is removed or changes its meaning. New fields leave it alone.
pub const FORMAT_VERSION: u32 = 1;

/// Named values, for a reader rather than for a program.
pub type Facts = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub format_version: u32,
    pub title: String,
    pub settings: Facts,
    pub environment: Facts,
    pub cases: Vec<Case>,
    /// Why the run failed. It passed if there is none.
    pub problems: Vec<String>,
}

impl Report {
    pub fn open(path: &Path) -> Result<Self> {
        let read = || Self::from_json(&fs::read_to_string(path)?);
        read().with_context(|| format!("cannot read the results in {}", path.display()))
    }

    pub fn from_json(json: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format_version: u32,
        }
        let Versioned { format_version } = serde_json::from_str(json)?;
        ensure!(
            format_version == FORMAT_VERSION,
            "they have format version {format_version}, and this paddock-bench reads version {FORMAT_VERSION}"
        );
        Ok(serde_json::from_str(json)?)
    }

    pub fn table(&self) -> String {
        table::Table::of(&self.cases).to_string()
    }

    /// One page that needs no other file and runs no script.
    pub fn html(&self) -> Result<String> {
        html::page(self)
    }

    /// Prints the table and the verdict, writes the files to `dir`, and gives the exit status.
    ///
    /// `timeline.svg` shows the cases whose `id` is in `headline`, on common axes.
    pub fn publish(&self, dir: &Path, headline: &[&str]) -> Result<ExitCode> {
        println!("\n{}", self.table());
        let headline: Vec<_> = self
            .cases
            .iter()
            .filter(|case| headline.contains(&case.id.as_str()))
            .collect();
        let write = |name, contents: String| {
            fs::write(dir.join(name), contents)
                .with_context(|| format!("cannot write {name} in {}", dir.display()))
        };
        write("results.json", serde_json::to_string(self)? + "\n")?;
        write("report.html", self.html()?)?;
        if !headline.is_empty() {
            write("timeline.svg", chart::svg(&headline)?)?;
        }

        println!("Report: {}", dir.join("report.html").display());
        for problem in &self.problems {
            println!("FAILED: {}", table::printable(problem));
        }
        Ok(if self.problems.is_empty() {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}

/// Creates the directory before a run, so that a bad path does not cost its results.
pub fn prepare_directory(dir: &Path) -> Result<()> {
    fs::create_dir_all(dir).with_context(|| format!("--out: cannot create {}", dir.display()))
}
