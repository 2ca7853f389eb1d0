//! One report of two runs.

use super::conclusion::sentence;
use super::{Case, FORMAT_VERSION, Facts, Report, number};

/// The setting in which two runs are meant to differ. Any other changes the load.
pub const TARGET: &str = "target";

impl Report {
    /// Each report has one case. The result has no problems of its own: its findings name theirs.
    pub fn side_by_side(first: Self, second: Self) -> Self {
        let mut cases = [first.cases[0].clone(), second.cases[0].clone()];
        if cases[0].title == cases[1].title {
            cases[0].title += " (1)";
            cases[1].title += " (2)";
        }
        let [a, b] = cases.each_ref().map(|case| format!("“{}”", case.title));
        let verdict = match (first.problems.is_empty(), second.problems.is_empty()) {
            (true, true) => "Both runs passed.".to_owned(),
            (true, false) => format!("{a} passed, and {b} failed."),
            (false, true) => format!("{a} failed, and {b} passed."),
            (false, false) => "Both runs failed.".to_owned(),
        };
        let mut findings = vec![verdict];
        findings.extend(cases.iter().map(sentence));
        findings.extend(searches(&cases).map(|share| {
            let share = number((100.0 * share).round());
            format!("For each job, {b} cost Rails {share}% of the searches that {a} did.")
        }));
        findings.extend(unlike_loads(&first.settings, &second.settings));

        let mut notes = first.notes.clone();
        notes.extend(
            second
                .notes
                .into_iter()
                .filter(|it| !first.notes.contains(it)),
        );
        Self {
            format_version: FORMAT_VERSION,
            title: format!("{a} beside {b}"),
            settings: merged(&first.settings, &second.settings, &cases),
            environment: merged(&first.environment, &second.environment, &cases),
            cases: cases.into(),
            tables: Vec::new(),
            findings,
            notes,
            problems: Vec::new(),
        }
    }
}

fn searches([first, second]: &[Case; 2]) -> Option<f64> {
    let share = second.searches_for_each_job()? / first.searches_for_each_job()?;
    share.is_finite().then_some(share)
}

fn unlike_loads(first: &Facts, second: &Facts) -> Option<String> {
    let differences: Vec<_> = first
        .iter()
        .filter_map(|(name, ours)| {
            let theirs = second
                .get(name)
                .filter(|it| *it != ours && name != TARGET)?;
            Some(format!("{name} ({ours} and {theirs})"))
        })
        .collect();
    (!differences.is_empty()).then(|| {
        let differences = differences.join(", ");
        format!("The loads were not alike, so compare with care. They differ in {differences}.")
    })
}

fn merged(first: &Facts, second: &Facts, [a, b]: &[Case; 2]) -> Facts {
    let fact = |name: &String| {
        let text = match [first, second].map(|facts| facts.get(name).map_or("unknown", |it| it)) {
            [ours, theirs] if ours == theirs => ours.to_owned(),
            [ours, theirs] => format!("{}: {ours}\n{}: {theirs}", a.title, b.title),
        };
        (name.clone(), text)
    };
    first.keys().chain(second.keys()).map(fact).collect()
}
