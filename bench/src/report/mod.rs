//! The results of any command: saved as JSON, and shown as tables, a page and charts.

mod cases;
mod conclusion;
mod environment;
mod marks;
mod progress;
mod readings;
#[cfg(feature = "commands")]
mod render;
mod results;
mod side_by_side;
mod table;

pub use environment::environment;
pub use marks::{Event, Mark};
pub use progress::{announce, progress};
pub use readings::{Readings, count_of, interleave, number, percentile};
pub use results::{
    Case, Ending, Ledger, Observed, Percentiles, Replacement, Sample, Searches, Seconds,
};
pub use side_by_side::TARGET;
pub use table::{Cell, Row, Section, Table};

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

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
    /// Figures that belong to no case.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<Table>,
    /// What the figures come to, where that is more than whether a run passed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<String>,
    /// What a reader must know to judge the figures.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Why the run failed. It passed if there is none.
    pub problems: Vec<String>,
}

impl Report {
    /// An empty report, of this machine as it is now.
    pub fn new(title: impl Into<String>) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            title: title.into(),
            settings: Facts::new(),
            environment: environment(),
            cases: Vec::new(),
            tables: Vec::new(),
            findings: Vec::new(),
            notes: Vec::new(),
            problems: Vec::new(),
        }
    }

    pub fn open(path: &Path) -> Result<Self> {
        let read = || Self::from_json(&fs::read_to_string(path)?);
        read().with_context(|| format!("cannot read the results in {}", path.display()))
    }

    pub fn from_json(json: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format_version: u32,
        }
        let json = json.trim_start_matches('\u{feff}');
        let Versioned { format_version } = serde_json::from_str(json)?;
        ensure!(
            format_version == FORMAT_VERSION,
            "they have format version {format_version}, and this paddock-bench reads version {FORMAT_VERSION}"
        );
        Ok(serde_json::from_str(json)?)
    }

    /// Every figure, for a terminal.
    pub fn table(&self) -> String {
        let have_one_id = self.cases.iter().all(|case| case.id == self.cases[0].id);
        let heading: fn(&Case) -> &String = match have_one_id {
            true => |case| &case.title,
            false => |case| &case.id,
        };
        let cases = (!self.cases.is_empty()).then(|| cases::compare(&self.cases, heading));
        let events = self.cases.iter().filter_map(Case::events);
        let others = events.chain(self.tables.clone()).map(|it| it.to_string());
        let tables: Vec<_> = cases.iter().map(Table::aligned).chain(others).collect();
        tables.join("\n")
    }
}

/// Creates the directory before a run, so that a bad path does not cost its results.
pub fn prepare_directory(dir: &Path) -> Result<()> {
    fs::create_dir_all(dir).with_context(|| format!("--out: cannot create {}", dir.display()))
}
