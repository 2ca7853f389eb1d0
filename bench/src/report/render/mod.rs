//! A report as files: JSON, a page and charts.

mod html;
mod timeline;

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::Report;
use super::table::printable;
use timeline::Scale;

impl Report {
    /// One page that needs no other file and runs no script.
    pub fn html(&self) -> Result<String> {
        html::page(self)
    }

    /// Prints the tables and the verdict, writes the files to `dir`, and gives the exit status.
    ///
    /// `timeline.svg` shows the cases whose `id` is in `headline`, on common axes.
    pub fn publish(&self, dir: &Path, headline: &[&str]) -> Result<ExitCode> {
        println!("\n{}", self.table());
        for finding in &self.findings {
            println!("{}", printable(finding));
        }
        self.save(dir, headline)?;
        for problem in &self.problems {
            println!("FAILED: {}", printable(problem));
        }
        Ok(if self.problems.is_empty() {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }

    pub(crate) fn save(&self, dir: &Path, headline: &[&str]) -> Result<()> {
        let write = |name, contents: String| {
            fs::write(dir.join(name), contents)
                .with_context(|| format!("cannot write {name} in {}", dir.display()))
        };
        write("results.json", serde_json::to_string(self)? + "\n")?;
        write("report.html", self.html()?)?;
        let cases = self.cases.iter();
        let headline: Vec<_> = cases
            .filter(|case| headline.contains(&case.id.as_str()))
            .collect();
        if !headline.is_empty() {
            write(
                "timeline.svg",
                timeline::svg(&headline, Scale::fitting(&headline))?,
            )?;
        }
        println!("Report: {}", dir.join("report.html").display());
        Ok(())
    }
}
