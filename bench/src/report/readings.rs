//! Collects readings over several rounds and sums them up in a table.

use std::collections::HashMap;

use super::table::{Cell, Row, Section, Table};

/// A row for each subject and a column for each figure, both in order of first mention.
#[derive(Debug)]
pub struct Readings {
    title: String,
    subject_heading: &'static str,
    with_ratios: bool,
    subjects: Vec<String>,
    figures: Vec<&'static str>,
    values: HashMap<(String, &'static str), Vec<f64>>,
}

impl Readings {
    pub fn new(title: impl Into<String>, subject_heading: &'static str) -> Self {
        Self {
            title: title.into(),
            subject_heading,
            with_ratios: false,
            subjects: Vec::new(),
            figures: Vec::new(),
            values: HashMap::new(),
        }
    }

    /// Follows each figure with the first row's median divided by this row's.
    pub fn with_ratios(mut self) -> Self {
        self.with_ratios = true;
        self
    }

    pub fn record(&mut self, subject: impl ToString, figures: &[(&'static str, f64)]) {
        let subject = subject.to_string();
        if !self.subjects.contains(&subject) {
            self.subjects.push(subject.clone());
        }
        for &(figure, value) in figures {
            if !self.figures.contains(&figure) {
                self.figures.push(figure);
            }
            let values = self.values.entry((subject.clone(), figure));
            values.or_default().push(value);
        }
    }

    fn values(&self, subject: &str, figure: &'static str) -> &[f64] {
        let values = self.values.get(&(subject.to_owned(), figure));
        values.map_or(&[], Vec::as_slice)
    }

    /// The median, and the range if the rounds disagree.
    fn summary(&self, subject: &str, figure: &'static str) -> Option<String> {
        let at = |percent| percentile(self.values(subject, figure), percent).map(number);
        let (least, median, most) = (at(0.0)?, at(50.0)?, at(100.0)?);
        Some(if least == most {
            median
        } else {
            format!("{median} ({least} to {most})")
        })
    }

    fn ratio(&self, subject: &str, figure: &'static str) -> Option<String> {
        let first = self.subjects.first().filter(|first| *first != subject)?;
        let median = |subject| percentile(self.values(subject, figure), 50.0);
        let ratio = median(first)? / median(subject)?;
        ratio.is_finite().then(|| number(ratio))
    }

    pub fn table(&self) -> Table {
        let with_ratios = self.with_ratios && self.subjects.len() > 1;
        let mut headings = vec![self.subject_heading.to_owned()];
        for figure in &self.figures {
            headings.push((*figure).to_owned());
            headings.extend(with_ratios.then(|| format!("{} ÷ this", self.subjects[0])));
        }
        let row = |subject: &String| {
            let mut texts = Vec::new();
            for figure in &self.figures {
                texts.push(self.summary(subject, figure));
                texts.extend(with_ratios.then(|| self.ratio(subject, figure)));
            }
            let cell = |text: Option<_>| Cell::plain(text.unwrap_or_default());
            Row {
                label: subject.clone(),
                cells: texts.into_iter().map(cell).collect(),
            }
        };
        Table {
            title: self.title.clone(),
            headings,
            sections: vec![Section {
                title: String::new(),
                rows: self.subjects.iter().map(row).collect(),
            }],
        }
    }
}

/// Every subject once a round. Each round starts one further on, so that none always goes first.
pub fn interleave<T>(subjects: &[T], rounds: usize) -> impl Iterator<Item = &T> {
    (0..rounds).flat_map(move |round| subjects.iter().cycle().skip(round).take(subjects.len()))
}

/// Interpolates between the two nearest values, so the median of an even count is unbiased.
pub fn percentile(values: &[f64], percent: f64) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank = sorted.len().checked_sub(1)? as f64 * percent / 100.0;
    let (below, above) = (sorted[rank.floor() as usize], sorted[rank.ceil() as usize]);
    Some(below + (above - below) * rank.fract())
}

/// Three significant digits, except that no digit of a whole number is dropped.
pub fn number(value: f64) -> String {
    let size = value.abs();
    if size < 100.0 && size.fract() != 0.0 {
        let decimals = (2.0 - size.log10().floor()).min(4.0) as usize;
        return format!("{value:.decimals$}");
    }
    let sign = if value < 0.0 { "-" } else { "" };
    format!("{sign}{}", indicatif::HumanCount(size.round() as u64))
}

/// Such as `1 pod` or `1,200 pods`.
pub fn count_of(count: f64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        number(count),
        if count == 1.0 { "" } else { "s" }
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_shows_median_range_and_ratio() {
        let mut readings = Readings::new("Memory", "Proxy").with_ratios();
        for (ours, theirs) in [(2.5, 10.0), (9.0, 10.0), (1.0, 10.0)] {
            readings.record("Ours", &[("KiB", ours)]);
            readings.record("Theirs", &[("KiB", theirs)]);
        }
        let expected = "### Memory\n\n\
            | Proxy | KiB | Ours ÷ this |\n\
            |---|--:|--:|\n\
            | Ours | 2.50 (1 to 9) |  |\n\
            | Theirs | 10 | 0.250 |\n";
        assert_eq!(readings.table().to_string(), expected);
    }

    #[test]
    fn rounds_take_turns_to_go_first() {
        let order: String = interleave(&['a', 'b', 'c'], 3).collect();
        assert_eq!(order, "abcbcacab");
    }

    #[test]
    fn percentiles_interpolate() {
        assert_eq!(percentile(&[4.0, 1.0], 50.0), Some(2.5));
        assert_eq!(percentile(&[4.0, 1.0, 2.0], 100.0), Some(4.0));
        assert_eq!(percentile(&[], 50.0), None);
    }

    #[test]
    fn a_count_is_never_rounded() {
        assert_eq!(number(199_999.0), "199,999");
        assert_eq!(number(0.012_345), "0.0123");
        assert_eq!(number(-41.26), "-41.3");
    }
}
