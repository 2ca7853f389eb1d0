//! A table of figures, which every command's results come to.

use std::fmt;

use comfy_table::{CellAlignment, presets};
use indicatif::HumanCount;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub title: String,
    /// The first is that of the rows' labels.
    pub headings: Vec<String>,
    pub sections: Vec<Section>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Section {
    /// Empty in a table with only one.
    pub title: String,
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub label: String,
    pub cells: Vec<Cell>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cell {
    pub text: String,
    pub bad: bool,
}

impl Cell {
    pub(super) fn plain(text: impl ToString) -> Self {
        Self {
            text: text.to_string(),
            bad: false,
        }
    }

    pub(super) fn absent() -> Self {
        Self::plain("-")
    }

    pub(super) fn optional(value: Option<impl ToString>) -> Self {
        value.map_or_else(Self::absent, Self::plain)
    }

    pub(super) fn count(count: u64) -> Self {
        Self::plain(HumanCount(count))
    }

    /// A count that should be zero.
    pub(super) fn fault(count: u64) -> Self {
        Self {
            bad: count > 0,
            ..Self::count(count)
        }
    }
}

impl Row {
    fn texts(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.label).chain(self.cells.iter().map(|cell| &cell.text))
    }
}

impl Table {
    /// In aligned columns, which suits a table of short headings and figures.
    pub fn aligned(&self) -> String {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        table.add_row(self.headings.iter().map(|text| printable(text)));
        for section in &self.sections {
            table.add_row([printable(&section.title)]);
            for row in &section.rows {
                table.add_row(row.texts().map(|text| format!("  {}", printable(text))));
            }
        }
        for column in table.column_iter_mut().skip(1) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        table.trim_fmt() + "\n"
    }
}

/// As Markdown.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn line<'a>(texts: impl Iterator<Item = &'a String>) -> String {
            let texts: Vec<_> = texts.map(|text| printable(text)).collect();
            format!("| {} |", texts.join(" | "))
        }
        writeln!(f, "### {}\n", printable(&self.title))?;
        writeln!(f, "{}", line(self.headings.iter()))?;
        writeln!(
            f,
            "|---|{}",
            "--:|".repeat(self.headings.len().saturating_sub(1))
        )?;
        let mut rows = self.sections.iter().flat_map(|section| &section.rows);
        rows.try_for_each(|row| writeln!(f, "{}", line(row.texts())))
    }
}

/// Text from a results file must not drive the terminal.
pub(super) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
