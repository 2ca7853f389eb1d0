//! Reads the Prometheus text format, as Paddock and Workhorse serve it.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};

use crate::net;

/// The gauge whose state `watching` counts the parked polls, in Paddock and in Workhorse.
pub const PARKED: &str = "gitlab_workhorse_builds_register_handler_open";

/// One scrape.
#[derive(Clone, Debug, Default)]
pub struct Metrics(Vec<Series>);

#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub value: f64,
}

impl Metrics {
    pub async fn scrape(addr: SocketAddr) -> Result<Self> {
        let response = net::get(addr, "/metrics").await?;
        ensure!(
            response.status().is_success(),
            "{addr}/metrics answered {}",
            response.status()
        );
        str::from_utf8(response.body())?.parse()
    }

    pub fn series(&self) -> &[Series] {
        &self.0
    }

    /// The sum of the series called `name` that have all of `labels`, or 0 if there are none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.0
            .iter()
            .filter(|series| series.name == name)
            .filter(|series| {
                labels
                    .iter()
                    .all(|&(label, value)| series.labels.get(label).is_some_and(|v| v == value))
            })
            .fold(0.0, |sum, series| sum + series.value)
    }

    /// How many polls are parked.
    pub fn parked(&self) -> u64 {
        self.sum(PARKED, &[("state", "watching")]) as u64
    }

    /// How many polls have ended with `status`, such as `seen-change` or `timeout`.
    pub fn polls(&self, status: &str) -> u64 {
        self.sum(
            "gitlab_workhorse_builds_register_handler_requests",
            &[("status", status)],
        ) as u64
    }
}

impl FromStr for Metrics {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        text.lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(|line| series(line).with_context(|| format!("not a metric: {line:?}")))
            .collect::<Result<_>>()
            .map(Self)
    }
}

fn series(line: &str) -> Option<Series> {
    let (name, mut rest) = line.split_at(line.find(['{', ' '])?);
    let mut labels = BTreeMap::new();
    if let Some(mut list) = rest.strip_prefix('{') {
        while !list.starts_with('}') {
            let (label, quoted) = list.split_once("=\"")?;
            let (value, after) = unquote(quoted)?;
            labels.insert(label.to_owned(), value);
            list = after.strip_prefix(',').unwrap_or(after);
        }
        rest = &list[1..];
    }
    let value = rest.split_whitespace().next()?.parse().ok()?;
    Some(Series {
        name: name.to_owned(),
        labels,
        value,
    })
}

/// Splits `text` at its first unescaped quote.
fn unquote(text: &str) -> Option<(String, &str)> {
    let mut value = String::new();
    let mut chars = text.chars();
    loop {
        match chars.next()? {
            '"' => return Some((value, chars.as_str())),
            '\\' => value.push(chars.next().map(|c| if c == 'n' { '\n' } else { c })?),
            other => value.push(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn awkward_text(rng: &mut fastrand::Rng) -> String {
        let alphabet = ['a', '1', 'n', 'é', ' ', '"', '\\', '\n', '{', '}', ',', '='];
        (0..rng.usize(..12))
            .filter_map(|_| rng.choice(alphabet))
            .collect()
    }

    #[test]
    fn sums_the_series_that_match() {
        let metrics: Metrics = "# TYPE n counter\nn{a=\"x\",b=\"y\"} 2\nn{a=\"z\"} 1e1\nup 1\n"
            .parse()
            .unwrap();
        assert_eq!(metrics.sum("n", &[]), 12.0);
        assert_eq!(metrics.sum("n", &[("a", "x")]), 2.0);
        assert_eq!(metrics.sum("up", &[]), 1.0);
        assert_eq!(metrics.sum("absent", &[]), 0.0);
    }

    #[test]
    fn any_label_value_survives_and_any_truncation_is_refused() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let value = awkward_text(&mut rng);
            let escaped = value
                .replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace('\n', r"\n");
            let line = format!("m{{first=\"{escaped}\",last=\"x\"}} 7");
            let metrics: Metrics = line.parse().unwrap();
            assert_eq!(
                metrics.sum("m", &[("first", &value), ("last", "x")]),
                7.0,
                "{line}"
            );
            for (cut, _) in line.char_indices() {
                assert_eq!(series(&line[..cut]), None, "{line} cut at {cut}");
            }
        }
    }
}
