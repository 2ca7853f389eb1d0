//! Results that users have saved keep opening. Never regenerate the sample: add one beside it.

use anyhow::Result;
use paddock_bench::report::Report;
use serde_json::Value;

const VERSION_1: &str = include_str!("data/results-v1.json");

#[test]
fn version_1_opens_and_loses_nothing() -> Result<()> {
    let report = Report::from_json(VERSION_1)?;
    assert_eq!(
        serde_json::to_value(&report)?,
        serde_json::from_str::<Value>(VERSION_1)?
    );

    let bad_gateways = report.cases[0].observed.requests().status(502).to_string();
    let table = report.table();
    assert!(
        table
            .lines()
            .any(|row| row.split_whitespace().take(2).eq(["502", &bad_gateways])),
        "{table}"
    );
    assert_eq!(report.html()?.matches("<svg").count(), report.cases.len());
    Ok(())
}

#[test]
fn the_page_opens_with_its_conclusion() -> Result<()> {
    let mut report = Report::from_json(VERSION_1)?;
    let opening = |report: &Report| {
        let page = report.html().unwrap();
        page[page.find("</h1>").unwrap()..page.find("<nav>").unwrap()].to_owned()
    };
    let passed = opening(&report);
    assert!(
        passed.contains("The run passed.</p>\n<p>Paddock: none of "),
        "{passed}"
    );
    let mut harmed = Report::from_json(VERSION_1)?;
    harmed.cases.retain(|case| case.id == "incident");
    assert!(harmed.conclusion()[0].contains("explains each failure"));
    harmed.cases.clear();
    assert!(harmed.conclusion()[0].contains("not a verdict"));
    report.problems.push("the sky fell".to_owned());
    assert!(opening(&report).contains("The run failed: the sky fell."));
    Ok(())
}

#[test]
fn a_later_version_is_refused_by_number() {
    let refusal = Report::from_json(r#"{"format_version": 2}"#)
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("format version 2"), "{refusal}");
}

#[test]
fn saved_text_stays_text() -> Result<()> {
    let markup = "<script>\u{1b}[2J".to_owned();
    let mut report = Report::from_json(VERSION_1)?;
    report.settings.insert(markup.clone(), markup.clone());
    report.problems.push(markup.clone());
    let case = &mut report.cases[0];
    for text in [
        &mut report.title,
        &mut case.id,
        &mut case.title,
        &mut case.description,
    ] {
        text.clone_from(&markup);
    }
    assert!(!report.html()?.contains("<script"));
    assert!(!report.table().contains('\u{1b}'));
    Ok(())
}

#[test]
fn any_numbers_that_open_can_be_shown() {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut shown = 0;
    for _ in 0..60 {
        let mut json = VERSION_1.to_owned();
        for _ in 0..3 {
            let digits: Vec<_> = json
                .match_indices(|c: char| c.is_ascii_digit())
                .map(|(at, _)| at)
                .collect();
            let at = rng.choice(digits).unwrap();
            json.replace_range(
                at..=at,
                rng.choice(["0", "-1", "999999999999", "1e300"]).unwrap(),
            );
        }
        if let Ok(report) = Report::from_json(&json) {
            assert!(
                report.table().contains("Responses")
                    && report.html().unwrap().ends_with("</html>\n")
            );
            shown += 1;
        }
    }
    assert!(shown > 0);
}
