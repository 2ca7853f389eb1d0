//! The report as one self-contained page: the conclusion first, and then what it rests on.

use anyhow::Result;
use indicatif::HumanCount;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::timeline::{self, Scale};
use crate::report::{Case, Facts, Report, Table, cases};

const STYLE: &str = include_str!("style.css");

pub(super) fn page(report: &Report) -> Result<String> {
    let all: Vec<_> = report.cases.iter().collect();
    let is_few = all.len() <= 2;
    let mut timelines = Vec::new();
    for case in &all {
        let scale = Scale::fitting(if is_few {
            &all
        } else {
            std::slice::from_ref(case)
        });
        timelines.push((case, timeline::svg(&[case], scale)?));
    }
    let mood = match (report.findings.is_empty(), report.problems.is_empty()) {
        (false, _) => "plain",
        (true, true) => "good",
        (true, false) => "bad",
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width";
            title { (report.title) }
            style { (PreEscaped(STYLE)) }
            h1 { (report.title) }
            div.verdict.(mood) {
                @for sentence in report.conclusion() { p { (sentence) } }
            }
            @if !is_few {
                (overview(&report.cases))
            } @else if !all.is_empty() {
                div.summary { (figures(&cases::summary(&report.cases))) }
            }
            @for (index, (case, svg)) in timelines.iter().enumerate() {
                section id={ "case" (index) } {
                    // Plotters has escaped its text.
                    (PreEscaped(svg))
                    p { (case.description) }
                    @if let Some(events) = case.events() { div.events { (figures(&events)) } }
                }
            }
            @for table in &report.tables { h2 { (table.title) } (figures(table)) }
            @if !report.notes.is_empty() {
                h2 { "How to read this" }
                ul { @for note in &report.notes { li { (note) } } }
            }
            @if !all.is_empty() {
                h2 { "All figures" }
                (figures(&cases::compare(&report.cases, |case| &case.title)))
            }
            (facts("Settings", &report.settings))
            (facts("Environment", &report.environment))
        }
    };
    Ok(page.into_string() + "\n")
}

/// A card for each case, which links to its timeline.
fn overview(cases: &[Case]) -> Markup {
    html! {
        nav {
            @for (index, case) in cases.iter().enumerate() {
                @let failed = case.observed.requests().failed();
                a.bad[failed > 0].good[failed == 0] href={ "#case" (index) } {
                    b { (case.title) }
                    strong { (HumanCount(failed)) }
                    "failed requests"
                    @if let (Some(rollout), Some(exits)) = (case.rollout, case.exits()) {
                        small { "rollout " (rollout) br; "slowest exit " (exits.max) }
                    }
                }
            }
        }
    }
}

fn figures(table: &Table) -> Markup {
    html! {
        div.wide { table {
            thead { tr { @for heading in &table.headings { th scope="col" { (heading) } } } }
            @for section in &table.sections {
                tbody {
                    @if !section.title.is_empty() {
                        tr { th scope="rowgroup" colspan=(table.headings.len()) { (section.title) } }
                    }
                    @for row in &section.rows {
                        tr {
                            th scope="row" { (row.label) }
                            @for cell in &row.cells {
                                td class=[cell.bad.then_some("bad")] { (cell.text) }
                            }
                        }
                    }
                }
            }
        } }
    }
}

fn facts(heading: &str, facts: &Facts) -> Markup {
    html! {
        @if !facts.is_empty() {
            h2 { (heading) }
            dl { @for (name, value) in facts { dt { (name) } dd { (value) } } }
        }
    }
}
