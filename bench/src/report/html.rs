//! The report as one self-contained page.

use std::fmt::{self, Write};

use anyhow::Result;

use super::table::Table;
use super::{Facts, Report, chart};

const STYLE: &str = include_str!("style.css");

pub(super) fn page(report: &Report) -> Result<String> {
    let title = Escaped(&report.title);
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n\
         <title>{title}</title>\n<style>\n{STYLE}</style>\n<h1>{title}</h1>\n"
    );
    if report.problems.is_empty() {
        writeln!(page, "<p class=\"verdict\">Passed.</p>")?;
    }
    for problem in &report.problems {
        writeln!(
            page,
            "<p class=\"verdict bad\">Failed: {}</p>",
            Escaped(problem)
        )?;
    }
    comparison(&mut page, &Table::of(&report.cases))?;
    for case in &report.cases {
        writeln!(page, "<section>\n{}", chart::svg(&[case])?)?;
        writeln!(page, "<p>{}</p>", Escaped(&case.description))?;
        let (polls, others) = (&case.observed.polls, &case.observed.other_requests);
        writeln!(
            page,
            "<p class=\"note\">Polls: {polls}. Other requests: {others}.</p>\n</section>"
        )?;
    }
    facts(&mut page, "Settings", &report.settings)?;
    facts(&mut page, "Environment", &report.environment)?;
    Ok(page + "</html>\n")
}

fn comparison(page: &mut String, table: &Table) -> fmt::Result {
    write!(page, "<div class=\"wide\"><table>\n<thead><tr><td></td>")?;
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
