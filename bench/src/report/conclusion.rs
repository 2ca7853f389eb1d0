//! What a run comes to, in plain words.

use indicatif::HumanCount;

use super::{Case, Report, count_of};

impl Report {
    /// Its findings, or else the verdict and then a sentence on each case: the unharmed ones first if the run passed.
    pub fn conclusion(&self) -> Vec<String> {
        if !self.findings.is_empty() {
            return self.findings.clone();
        }
        let is_harmed = |case: &Case| !case.observed.faults().is_empty();
        let verdict = match self.problems.as_slice() {
            [] if self.cases.is_empty() => {
                "Every measure was taken. The tables give figures, not a verdict.".to_owned()
            }
            [] if self.cases.iter().all(is_harmed) => {
                "The run passed: a fault that it set off explains each failure.".to_owned()
            }
            [] => "The run passed.".to_owned(),
            problems => format!("The run failed: {}.", problems.join("; ")),
        };
        let mut cases: Vec<_> = self.cases.iter().collect();
        if self.problems.is_empty() {
            cases.sort_by_key(|case| (case.id != "paddock", is_harmed(case)));
        }
        let sentences = cases.into_iter().map(sentence);
        [verdict].into_iter().chain(sentences).collect()
    }
}

pub(super) fn sentence(case: &Case) -> String {
    let (requests, jobs) = (case.observed.requests(), case.observed.jobs);
    let some = |count| match count {
        0 => "none".to_owned(),
        count => HumanCount(count).to_string(),
    };
    let mut sentence = format!(
        "{}: {} of {} requests failed",
        case.title,
        some(requests.failed()),
        HumanCount(requests.total())
    );
    if case.restarts() > 0 {
        sentence += &format!(" in {}", count_of(case.restarts() as f64, "restart"));
    }
    let (lost, queued) = (some(jobs.lost), HumanCount(jobs.queued));
    sentence += &format!(", and {lost} of {queued} jobs got lost");
    if jobs.duplicated > 0 {
        sentence += &format!(", but {} ran twice", HumanCount(jobs.duplicated));
    }
    match jobs.queued.saturating_sub(jobs.assigned) {
        0 => sentence + ".",
        waiting => format!(
            "{sentence}. {} never started.",
            count_of(waiting as f64, "job")
        ),
    }
}
