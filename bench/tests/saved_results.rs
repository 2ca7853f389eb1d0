//! Results that users have saved keep opening. Never regenerate the sample: add one beside it.

mod support;

use std::fs;

use anyhow::Result;
use paddock_bench::report::Report;
use serde_json::Value;
use support::{bench, expect_exit, start, text_after};

const VERSION_1: &str = include_str!("data/results-v1.json");
const RELEASED_LOAD: &str = include_str!("data/results-0.1.0-load.json");
const RELEASED_HERD: &str = include_str!("data/results-0.1.0-herd.json");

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
fn what_the_first_release_saved_opens_and_loses_nothing() -> Result<()> {
    for (json, shown) in [
        (RELEASED_LOAD, "none of 634 requests failed"),
        (RELEASED_HERD, "1,550 (1,458 to 1,648)"),
    ] {
        let report = Report::from_json(json)?;
        assert_eq!(serde_json::to_value(&report)?, json.parse::<Value>()?);
        assert!(report.html()?.contains(shown), "{shown}");
        assert_eq!(Report::from_json(&format!("\u{feff}{json}\r\n"))?, report);
    }
    Ok(())
}

#[tokio::test]
async fn two_runs_with_no_names_go_side_by_side_and_neither_is_overwritten() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let path = |name: &str| dir.path().join(name).display().to_string();
    fs::create_dir(path("before"))?;
    fs::write(path("before/results.json"), RELEASED_LOAD)?;
    let larger = RELEASED_LOAD.replace(r#""runners":"20""#, r#""runners":"30""#);
    fs::write(path("after.json"), larger)?;
    fs::write(path("herd.json"), RELEASED_HERD)?;
    let render = |second, out| {
        let (first, second, out) = (path("before"), path(second), path(out));
        start(bench(["load", "--render", &first, &second, "--out", &out]))
    };

    let both = render("after.json", "both")?;
    expect_exit(&both, 0).await?;
    let differences = text_after(&both, "They differ in ").await?;
    assert_eq!(differences, "runners (20 and 30).");
    let report = Report::open(path("both/results.json").as_ref())?;
    assert_eq!(report.title, "“before” beside “after”");

    for (second, out, reason) in [
        ("after.json", "before", "would replace"),
        ("herd.json", "both", "not the result of one run of `load`"),
        ("absent", "both", "cannot read the results"),
    ] {
        let refused = render(second, out)?;
        expect_exit(&refused, 2).await?;
        assert!(refused.log().contains(reason), "{}", refused.log());
    }
    let kept = fs::read_to_string(path("before/results.json"))?;
    assert_eq!(kept, RELEASED_LOAD);
    Ok(())
}

#[test]
fn the_page_opens_with_its_conclusion() -> Result<()> {
    let mut report = Report::from_json(VERSION_1)?;
    let opening = |report: &Report| {
        let page = report.html().unwrap();
        page[page.find("</h1>").unwrap()..page.find("<table>").unwrap()].to_owned()
    };
    let passed = opening(&report);
    assert!(
        passed.contains("The run passed.</p><p>Paddock: none of "),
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
    report.notes.push(markup.clone());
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
