//! The report as one self-contained page.

use std::fmt::{self, Write};

use anyhow::Result;
use indicatif::HumanCount;

use super::table::Table;
use super::{Case, Facts, Report, chart};

const STYLE: &str = include_str!("style.css");

pub(super) fn page(report: &Report) -> Result<String> {
    let title = Escaped(&report.title);
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n\
         <title>{title}</title>\n<style>\n{STYLE}</style>\n<h1>{title}</h1>\n"
    );
    if report.problems.is_empty() {
        writeln!(page, "<p class=\"verdict good\">Passed.</p>")?;
    }
    for problem in &report.problems {
        writeln!(
            page,
            "<p class=\"verdict bad\">Failed: {}</p>",
            Escaped(problem)
        )?;
    }
    overview(&mut page, &report.cases)?;
    for (index, case) in report.cases.iter().enumerate() {
        writeln!(
            page,
            "<section id=\"case{index}\">\n{}",
            chart::svg(&[case])?
        )?;
        writeln!(page, "<p>{}</p>\n</section>", Escaped(&case.description))?;
    }
    comparison(&mut page, &Table::of(&report.cases))?;
    facts(&mut page, "Settings", &report.settings)?;
    facts(&mut page, "Environment", &report.environment)?;
    Ok(page + "</html>\n")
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

fn comparison(page: &mut String, table: &Table) -> fmt::Result {
    write!(
        page,
        "<h2>Figures</h2>\n<div class=\"wide\"><table>\n<thead><tr><td></td>"
    )?;
    for case in table.cases {
        write!(page, "<th scope=\"col\">{}</th>", Escaped(&case.title))?;
    }
    writeln!(page, "</tr></thead>")?;
    for section in &table.sections {
        let columns = table.cases.len() + 1;
        writeln!(
            page,
            "<tbody><tr><th scope=\"rowgroup\" colspan=\"{columns}\">{}</th></tr>",
            section.title
        )?;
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
