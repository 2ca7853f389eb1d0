//! The report as one self-contained page.

use std::fmt::{self, Write};

use anyhow::Result;
use indicatif::HumanCount;

use super::timeline;
use crate::report::{Case, Facts, Report, Table, cases};

const STYLE: &str = include_str!("style.css");

pub(super) fn page(report: &Report) -> Result<String> {
    let title = Escaped(&report.title);
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n\
         <title>{title}</title>\n<style>\n{STYLE}</style>\n<h1>{title}</h1>\n"
    );
    conclusion(&mut page, report)?;
    if report.cases.len() > 1 {
        overview(&mut page, &report.cases)?;
    }
    for (index, case) in report.cases.iter().enumerate() {
        writeln!(
            page,
            "<section id=\"case{index}\">\n{}",
            timeline::svg(&[case])?
        )?;
        writeln!(page, "<p>{}</p>\n</section>", Escaped(&case.description))?;
    }
    for figures in &report.tables {
        table(&mut page, figures)?;
    }
    if !report.cases.is_empty() {
        table(
            &mut page,
            &cases::compare(&report.cases, |case| &case.title),
        )?;
    }
    facts(&mut page, "Settings", &report.settings)?;
    facts(&mut page, "Environment", &report.environment)?;
    Ok(page + "</html>\n")
}

fn conclusion(page: &mut String, report: &Report) -> fmt::Result {
    let class = if report.problems.is_empty() {
        "good"
    } else {
        "bad"
    };
    writeln!(page, "<div class=\"verdict {class}\">")?;
    for sentence in report.conclusion() {
        writeln!(page, "<p>{}</p>", Escaped(&sentence))?;
    }
    writeln!(page, "</div>")
}

/// A card for each case, which links to its timeline.
fn overview(page: &mut String, cases: &[Case]) -> fmt::Result {
    writeln!(page, "<nav>")?;
    for (index, case) in cases.iter().enumerate() {
        let failed = case.observed.requests().failed();
        let class = if failed > 0 { "bad" } else { "good" };
        write!(
            page,
            "<a href=\"#case{index}\" class=\"{class}\"><b>{}</b><strong>{}</strong>failed requests",
            Escaped(&case.title),
            HumanCount(failed)
        )?;
        if let (Some(rollout), Some(exits)) = (case.rollout, case.exits()) {
            write!(
                page,
                "<small>rollout {rollout}<br>slowest exit {}</small>",
                exits.max
            )?;
        }
        writeln!(page, "</a>")?;
    }
    writeln!(page, "</nav>")
}

fn table(page: &mut String, table: &Table) -> fmt::Result {
    writeln!(page, "<h2>{}</h2>", Escaped(&table.title))?;
    write!(page, "<div class=\"wide\"><table>\n<thead><tr>")?;
    for heading in &table.headings {
        write!(page, "<th scope=\"col\">{}</th>", Escaped(heading))?;
    }
    writeln!(page, "</tr></thead>")?;
    for section in &table.sections {
        writeln!(page, "<tbody>")?;
        if !section.title.is_empty() {
            let (columns, title) = (table.headings.len(), Escaped(&section.title));
            writeln!(
                page,
                "<tr><th scope=\"rowgroup\" colspan=\"{columns}\">{title}</th></tr>"
            )?;
        }
        for row in &section.rows {
            write!(page, "<tr><th scope=\"row\">{}</th>", Escaped(&row.label))?;
            for cell in &row.cells {
                let class = if cell.bad { " class=\"bad\"" } else { "" };
                write!(page, "<td{class}>{}</td>", Escaped(&cell.text))?;
            }
            writeln!(page, "</tr>")?;
        }
        writeln!(page, "</tbody>")?;
    }
    writeln!(page, "</table></div>")
}

fn facts(page: &mut String, heading: &str, facts: &Facts) -> fmt::Result {
    if facts.is_empty() {
        return Ok(());
    }
    writeln!(page, "<h2>{heading}</h2>\n<dl>")?;
    for (name, value) in facts {
        writeln!(
            page,
            "<dt>{}</dt><dd>{}</dd>",
            Escaped(name),
            Escaped(value)
        )?;
    }
    writeln!(page, "</dl>")
}

struct Escaped<'a>(&'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            _ => f.write_char(c),
        })
    }
}
